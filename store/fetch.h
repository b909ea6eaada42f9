/* Reading chunks from packs, decoding and verifying them. No stored byte gets in another way. */
#ifndef SV_STORE_FETCH_H
#define SV_STORE_FETCH_H

#include "format/chunk.h"
#include "store/handle.h"

typedef struct sv_fetch {
    const sv_chunk_ref *chunk;
    sv_leaves leaves;
    size_t tag; /* the caller's */
} sv_fetch;

typedef struct sv_fetch_sink {
    /* Gets the verified leaves, one after another, on several threads at once. May be NULL. */
    void (*deliver)(void *context, const sv_fetch *fetch, const uint8_t *leaves);
    /* Called one at a time, with the cause as the thread's message. SV_OK goes on. */
    sv_status (*damaged)(void *context, const sv_fetch *fetch);
    void *context;
    bool examining; /* bytes that the medium fails to read twice are damage, not an I/O error */
    bool quiet;     /* progress is not reported */
} sv_fetch_sink;

/* Orders chunks by where they are stored. 0 means the same chunk in the same place. */
int sv_chunk_order(const sv_chunk_ref *a, const sv_chunk_ref *b);

/* Sorts the fetches, and reads neighbours together. What fails its check is read once more, through
 * parity or from where a repair put it. Damaged packs are marked as such. */
sv_status sv_fetch_all(sv_store *store, sv_fetch *fetches, size_t count, const sv_fetch_sink *sink);
/* The same for whole chunks, but `deliver` gets each verified record as it is stored. It reports no
 * progress. */
sv_status sv_fetch_records(sv_store *store, sv_fetch *fetches, size_t count,
                           const sv_fetch_sink *sink);

#endif
