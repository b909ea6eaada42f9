/* Pack files: naming them, appending to them, and remembering which are damaged. */
#ifndef SV_STORE_PACK_H
#define SV_STORE_PACK_H

#include "store/twins.h"

#define SV_PACK_SUFFIX ".pack"

sv_file_name sv_pack_name(const sv_nonce *pack);
bool sv_pack_name_parse(const char *name, sv_nonce *pack);
/* The name of a file that belongs to the pack. */
sv_file_name sv_pack_file_name(const sv_nonce *pack, const char *suffix);

/* Tells later saves, in this process and if the store is writable in others, not to reuse it. */
void sv_pack_mark_damaged(sv_store *store, const sv_nonce *pack);
/* Learns the marks that other processes left. */
sv_status sv_packs_read_marks(sv_store *store);
sv_status sv_pack_clear_mark(sv_store *store, const sv_nonce *pack);
bool sv_pack_is_marked(sv_store *store, const sv_nonce *pack);

typedef struct sv_new_pack {
    sv_nonce name;
    sv_file *file; /* NULL once sealed */
    uint64_t size, size_bound;
} sv_new_pack;

/* The packs of one rank's save. Start it as {.store = s}. For one thread at a time. */
typedef struct sv_pack_writer {
    sv_store *store;
    /* At least what is still to come, padding included. It sizes new packs. */
    uint64_t expected_bytes;
    SV_ARRAY(sv_new_pack) packs;
} sv_pack_writer;

/* Finds room for `size` bytes, and fills in the transfer's file, offset and padded size. */
sv_status sv_pack_writer_place(sv_pack_writer *writer, size_t size, sv_nonce *name,
                               sv_transfer *transfer);
/* Makes the packs durable, once their transfers have ended, and adds their sizes to `*bytes`. */
sv_status sv_pack_writer_seal(sv_pack_writer *writer, uint64_t *bytes);
/* Removes the packs that were not sealed, and with `discard` all of them. */
void sv_pack_writer_free(sv_pack_writer *writer, bool discard);

#endif
