/* An open checkpoint, as the rest of the library sees it. */
#ifndef SV_STORE_CHECKPOINT_H
#define SV_STORE_CHECKPOINT_H

#include "format/manifest.h"
#include "format/table.h"
#include "store/pin.h"

struct sv_checkpoint {
    sv_store *store;
    uint64_t sequence; /* of its log entry */
    sv_pin *pin;       /* may be NULL */
    sv_summary summary;
    sv_manifest manifest;
    /* In scope 0, a name's first item. In scope 1 + r, rank r's per-rank tensor. */
    sv_table tensor_names, value_names;
    const sv_watcher *watcher; /* for reading parts; borrowed, and may be NULL */
    atomic_bool warned_of_tensors, warned_of_values;

    pthread_mutex_t lock; /* of `parts` */
    sv_part *parts;       /* each is read when it is first needed */
};

sv_file_name sv_root_name(const sv_entry *commit);
sv_status sv_root_read(sv_store *store, const sv_entry *commit, const sv_watcher *watcher,
                       sv_buffer *root);
/* `root` has passed its hash. */
sv_status sv_checkpoint_new(sv_store *store, const sv_entry *commit, sv_view root,
                            sv_checkpoint **out);
/* Both of the above, under a pin. SV_ERR_NOT_FOUND means that retention has removed it. */
sv_status sv_checkpoint_of(sv_store *store, const sv_entry *commit, const sv_watcher *watcher,
                           sv_checkpoint **checkpoint);

/* The tensor of that name, with no regard to the number of ranks. */
const sv_stored_tensor *sv_checkpoint_lookup(const sv_checkpoint *checkpoint, const char *name);
/* Whether this job has as many ranks as the one that saved. */
bool sv_checkpoint_has_same_ranks(const sv_checkpoint *checkpoint);
/* Adds to the error message the ways out of loading per-rank state on another number of ranks. */
void sv_append_per_rank(const sv_checkpoint *checkpoint, const char *name);
bool sv_holders_include(const uint32_t *holders, size_t count, uint32_t rank);

sv_status sv_checkpoint_part(sv_checkpoint *checkpoint, uint32_t index, const sv_part **out);

/* A piece's box, and its chunks. */
typedef struct sv_piece_chunks {
    sv_box box;
    sv_cut cut; /* with a count of 0 for a piece of zeros */
    const sv_chunk_ref *refs;
} sv_piece_chunks;

/* Reads the piece's part if need be, and checks that it has the right chunks for the box. */
sv_status sv_checkpoint_chunks(sv_checkpoint *checkpoint, const sv_tensor *tensor,
                               const sv_piece *piece, sv_piece_chunks *chunks);

#endif
