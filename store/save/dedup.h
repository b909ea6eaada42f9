/* Which chunks need not be written again: the parent's, and those met earlier in this save. */
#ifndef SV_STORE_SAVE_DEDUP_H
#define SV_STORE_SAVE_DEDUP_H

#include "format/finder.h"
#include "store/checkpoint.h"
#include "store/places.h"
#include "store/state.h"

typedef struct sv_known_chunk {
    const sv_chunk_ref *ref; /* NULL if it turned out to be damaged */
    bool inherited, reused;
} sv_known_chunk;

/* Start it as {.store = s}. For one thread at a time. */
typedef struct sv_dedup {
    sv_store *store;
    sv_finder finder;
    sv_table ids;
    SV_ARRAY(sv_known_chunk) known;
    sv_table pack_names;
    SV_ARRAY(sv_places) packs; /* empty for a pack that must not be used */
    bool given_up;             /* on the parent, once something of it could not be read */
} sv_dedup;

/* Learns the parent's chunks that overlap a block, if their packs are there, have the parity that
 * the store asks for, and are not marked damaged. What cannot be read is just not learned. `parent`
 * must outlive `dedup`. */
sv_status sv_dedup_inherit(sv_dedup *dedup, sv_checkpoint *parent, const sv_tensor *tensor,
                           const sv_block *block);

/* Sets `*index` to the place in `known` of the chunk to use for `chunk->id`. If that is `chunk`
 * itself, the caller writes it and fills in where. */
sv_status sv_dedup_find(sv_dedup *dedup, const sv_chunk_ref *chunk, size_t *index);

/* Reads back inherited chunks that were reused: all of them if they are few, and otherwise an
 * eighth, another with each generation. So damage that nobody has seen yet cannot spread through
 * more than eight checkpoints. Forgets every chunk of a pack that fails, and says if any did. */
sv_status sv_dedup_recheck(sv_dedup *dedup, uint64_t generation, bool *found_damage);

void sv_dedup_free(sv_dedup *dedup);

#endif
