/* One rank's share of a save: its chunks go through hash, codec and queue into packs. */
#ifndef SV_STORE_SAVE_WRITER_H
#define SV_STORE_SAVE_WRITER_H

#include "store/checkpoint.h"
#include "store/state.h"

typedef enum sv_duty {
    SV_DUTY_WRITE = 1,
    SV_DUTY_COMPARE = 2 /* a replica: it gets a fingerprint */
} sv_duty;

typedef struct sv_block_result {
    sv_fingerprint fingerprint;
    /* After sv_writer_finish: */
    bool written;
    uint64_t first_chunk;
    sv_health health;
} sv_block_result;

typedef struct sv_writer sv_writer;

/* `blocks` are some of the state's. They, the state and `parent` (which may be NULL) are borrowed.
 */
sv_status sv_writer_new(sv_store *store, const sv_state *state, const sv_block *const *blocks,
                        size_t count, sv_checkpoint *parent, sv_writer **out);
/* Does each block's duties, a set of sv_duty. May be called again, for more. */
sv_status sv_writer_run(sv_writer *writer, const uint8_t *duties);
/* Makes the packs and this rank's part durable. With nothing written there is no part, and
 * `*stored_bytes` is 0. */
sv_status sv_writer_finish(sv_writer *writer, sv_digest *id, uint64_t *stored_bytes);
const sv_block_result *sv_writer_result(const sv_writer *writer, size_t block);
/* With `discard`, removes all that it wrote. */
void sv_writer_free(sv_writer *writer, bool discard);

#endif
