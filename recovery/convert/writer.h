/* Writes new files from start to end. One window is filled while the one before goes to the disk.
 */
#ifndef SV_RECOVERY_CONVERT_WRITER_H
#define SV_RECOVERY_CONVERT_WRITER_H

#include "store/io/backend.h"

typedef struct sv_writer sv_writer;

/* No file will have more than `size_bound` bytes. */
sv_status sv_writer_new(const char *folder, uint64_t size_bound, sv_writer **writer);
/* Also removes a file that was begun and not finished. */
void sv_writer_free(sv_writer *writer);

sv_status sv_writer_begin(sv_writer *writer, const char *name, uint64_t size);
/* Room for the file's next bytes. Its capacity is a multiple of SV_IO_ALIGNMENT. */
sv_status sv_writer_window(sv_writer *writer, uint8_t **window, size_t *capacity);
/* Starts writing the window's first `size` bytes: a multiple of SV_IO_ALIGNMENT, but at the end. */
sv_status sv_writer_submit(sv_writer *writer, size_t size);
/* Copies and submits, under the same rule. */
sv_status sv_writer_append(sv_writer *writer, sv_view bytes);
/* The file is durable on return. */
sv_status sv_writer_finish(sv_writer *writer);

#endif
