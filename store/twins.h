/* Metadata files. Each is stored twice, and either copy will do. */
#ifndef SV_STORE_TWINS_H
#define SV_STORE_TWINS_H

#include "store/handle.h"

#define SV_TWIN_SUFFIX ".copy"
#define SV_ROOT_SUFFIX ".root"
#define SV_PART_SUFFIX ".part"

typedef struct sv_file_name {
    char text[96];
} sv_file_name;

sv_file_name sv_manifest_name(const sv_digest *id, const char *suffix);
sv_file_name sv_twin_name(const char *name);

/* Without a watcher, a bad copy that was met on the way is a warning. With one that has a callback,
 * both copies are checked and it hears of each bad one, whose cause is the thread's message. */
typedef struct sv_watcher {
    void (*bad_copy)(void *context, const char *file, sv_status status, bool other_is_good);
    void *context;
} sv_watcher;

typedef struct sv_twins {
    const char *name;
    size_t most_bytes;
    sv_status (*check)(void *context, sv_view bytes);
    void *context;
} sv_twins;

/* Whether either copy is there. */
sv_status sv_twins_exist(sv_store *store, const char *name, bool *exists);
/* Reads a copy that passes the check. Two missing copies are damage, too. */
sv_status sv_twins_read(sv_store *store, const sv_twins *twins, const sv_watcher *watcher,
                        sv_buffer *bytes);
sv_status sv_twins_write(sv_store *store, const char *name, sv_view bytes, sv_put_mode mode);

sv_status sv_manifest_file_read(sv_store *store, const sv_digest *id, const char *suffix,
                                const sv_watcher *watcher, sv_buffer *bytes);
/* Names the file by its hash, and leaves nothing behind if it fails. */
sv_status sv_manifest_file_write(sv_store *store, sv_view bytes, const char *suffix, sv_digest *id);

/* These tidy up after a failure, so they keep its message, and their own failures do not matter. */
void sv_file_discard(sv_store *store, const char *name);
void sv_manifest_file_discard(sv_store *store, const sv_digest *id, const char *suffix);

#endif
