/* One collection, as its stages see it. docs/retention.md says why their order is safe. */
#ifndef SV_STORE_COLLECT_RUN_H
#define SV_STORE_COLLECT_RUN_H

#include "store/collect/choose.h"

/* The scopes of `live`. */
enum { SV_LIVE_PACK, SV_LIVE_PACK_FAMILY, SV_LIVE_PART, SV_LIVE_ROOT };

typedef struct sv_live_pack {
    const sv_nonce *name;
    uint64_t least_bytes; /* the most that any one checkpoint uses */
    bool lost_a_user;
    bool is_sparse; /* by `least_bytes` */
} sv_live_pack;

typedef struct sv_collection {
    sv_store *store;
    sv_gc_options options; /* with the grace period as it is meant */
    sv_gc_result result;
    bool thorough; /* it looks at every file, not only at those of the checkpoints it removes */
    uint64_t just_saved;

    sv_pin *pin;
    sv_pin_list pins; /* of the living */
    json_t *dead;     /* the names of the others */
    sv_entry head;
    sv_catalog *catalog;
    sv_held_list removed;
    sv_held_list pinned; /* removed, now or earlier, but still in use */

    SV_ARRAY(const char *) files; /* listed before the pins were */
    sv_arena arena;
    sv_table live, deleted;
    SV_ARRAY(sv_live_pack) live_packs;
} sv_collection;

/* mark.c. Fills `live`, from the catalog, the pins and the commits that come meanwhile. */
sv_status sv_mark(sv_collection *run);
/* The checkpoints that are live, one after another; NULL past the last. */
sv_held *sv_live_checkpoint(const sv_collection *run, size_t index);
sv_live_pack *sv_find_live_pack(const sv_collection *run, const sv_nonce *name);

/* sweep.c */
sv_status sv_list_files(sv_collection *run);
sv_status sv_delete_file(sv_collection *run, const char *name, uint64_t size);
sv_status sv_delete_removed(sv_collection *run);
sv_status sv_delete_leftovers(sv_collection *run);

/* compact.c */
sv_status sv_compact(sv_collection *run);

#endif
