/* Proving that checkpoints are intact. */
#ifndef STEPVAULT_VERIFY_H
#define STEPVAULT_VERIFY_H

#include <stepvault/checkpoint.h>

/* Valid during the callback. */
typedef struct sv_damage {
    const char *checkpoint; /* its id; NULL for damage to the log */
    int64_t step;
    const char *tensor; /* NULL for damage to metadata */
    const char *region; /* such as "[0:512, 0:768]"; NULL with `tensor` */
    const char *file;   /* relative to the store */
    const char *cause;
    bool recoverable; /* a copy or parity stands in, so loads still work */
} sv_damage;

typedef struct sv_verify_options {
    const char *ref; /* NULL checks every checkpoint and the whole log */
    void (*on_damage)(void *context, const sv_damage *damage);
    void *context;
    bool metadata_only; /* of packs, checks only that they are there and long enough */
    double sample;      /* reads this share of the chunks, chosen anew each time; 0 reads all */
} sv_verify_options;

typedef struct sv_verify_result {
    uint64_t checkpoint_count;
    uint64_t damaged_checkpoint_count; /* those that cannot be loaded whole */
    uint64_t damage_count;
    uint64_t chunk_count, read_chunk_count;
    uint64_t read_bytes;
    char newest_intact[SV_ID_TEXT_SIZE]; /* of those checked on the current line; empty if none */
    int64_t newest_intact_step;
    uint64_t entry_count;
    char head[SV_ID_TEXT_SIZE]; /* the hash of the last log entry; empty if lost or given `ref` */
} sv_verify_result;

/* Reads and checks every byte, on this rank alone; a chunk that checkpoints share is read once.
 * Returns SV_ERR_CORRUPT, with `result` filled, if it found any damage. */
SV_API sv_status sv_verify(sv_store *store, const sv_verify_options *options,
                           sv_verify_result *result);

#endif
