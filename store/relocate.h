/* Moving chunks into a new holder, in the same store or in another. */
#ifndef SV_STORE_RELOCATE_H
#define SV_STORE_RELOCATE_H

#include "store/checkpoint.h"
#include "store/fetch.h"

/* Adds the chunks that the checkpoint's pieces use, and sorts as sv_chunks_sort does. */
sv_status sv_chunks_add(sv_part *chunks, sv_checkpoint *checkpoint);
/* Sorts by place, and drops repeats. */
void sv_chunks_sort(sv_part *chunks);

/* Sorted chunks of one pack. */
typedef struct sv_chunk_run {
    const sv_chunk_ref *chunks;
    size_t count;
    uint64_t bytes; /* of their records */
} sv_chunk_run;

/* Takes the chunks from `*at` on that are in one pack. It stops early once it has `enough_bytes`.
 */
bool sv_take_chunk_run(const sv_part *chunks, size_t *at, uint64_t enough_bytes, sv_chunk_run *run);

typedef struct sv_relocator {
    sv_store *from, *to;
    uint64_t done_bytes, total_bytes; /* for the progress callback of `from` */
    bool quiet;                       /* that callback is not called */
    sv_pages buffers;                 /* the owner unmaps them */
    /* If set, takes the place of sv_fetch_records. */
    sv_status (*fetch)(void *context, sv_fetch *fetches, size_t count, const sv_fetch_sink *sink);
    void *fetch_context;
} sv_relocator;

/* SV_ERR_CANCELLED if the progress callback asks to stop. */
sv_status sv_relocator_report(const sv_relocator *relocator);
/* Verifies the chunks, and makes a holder of them durable, then its map. SV_ERR_EXISTS means that
 * another process made the map of that number first. */
sv_status sv_relocate(sv_relocator *relocator, const sv_chunk_run *run, size_t map_number);

#endif
