/* Reading replicas once. Ranks that want the same chunks of a tensor each read and verify a share,
 * and pass the shares round a ring, or on one machine read them from each other's memory.
 *
 * A chunk travels with a checksum of its bytes and its id, taken as soon as it was verified. What
 * arrives wrong or not at all, a rank reads for itself. A rank that has failed still passes on what
 * it gets, so nobody waits for it. */
#ifndef SV_STORE_LOAD_SHARE_H
#define SV_STORE_LOAD_SHARE_H

#include "store/fetch.h"

typedef struct sv_wants {
    sv_fetch *fetches; /* in sv_chunk_order */
    size_t count;
    size_t tensor_count;
    /* Which of this rank's tensors a fetch is for. It gets the sink's context. */
    uint32_t (*tensor_of)(void *context, const sv_fetch *fetch);
} sv_wants;

/* Collective; otherwise like sv_fetch_all. Unless `*agreed`, the ranks must then agree on its
 * status. */
sv_status sv_fetch_together(sv_store *store, sv_status prepared, const sv_wants *wants,
                            const sv_fetch_sink *sink, bool *agreed);

#endif
