/* Shorthand for tests of back ends. */
#ifndef SV_TESTS_BACKENDS_H
#define SV_TESTS_BACKENDS_H

#include "store/io/backend.h"

#define BLOCK ((size_t)SV_IO_ALIGNMENT)

sv_object text_object(const char *name, const char *text);
sv_status put_text(sv_backend *backend, const char *name, const char *text, sv_put_mode mode);
void assert_text(sv_backend *backend, const char *name, const char *text);
/* `names` are joined by spaces. */
void assert_listing(sv_backend *backend, const char *folder, const char *names);

/* Aligned, and padded to whole blocks. The caller frees it. */
uint8_t *random_blocks(uint64_t seed, size_t size);
/* Moves the first `size` bytes of the file, padded, `step` at a time with up to 8 under way. */
sv_status move_blocks(sv_backend *backend, sv_file *file, bool write, uint8_t *data, size_t size,
                      size_t step);
sv_status write_large(sv_backend *backend, const char *name, uint8_t *data, size_t size,
                      size_t step);
/* Fails the test if the read succeeds with other bytes. */
sv_status read_and_compare(sv_backend *backend, const char *name, const uint8_t *data, size_t size,
                           size_t step);

#endif
