/* The checkpoints that a store holds. It is brought up to date by reading only what is new. */
#ifndef SV_STORE_COLLECT_CATALOG_H
#define SV_STORE_COLLECT_CATALOG_H

#include "store/collect/usage.h"

typedef struct sv_held {
    sv_entry entry;
    uint64_t ancestor; /* the nearest in the catalog, or 0 */
    bool on_line;
    const char *kept_because; /* NULL if it is to go */
    sv_usage usage;
} sv_held;

typedef SV_ARRAY(sv_held) sv_held_list;

void sv_held_list_free(sv_held_list *list);

/* Start it as {.store = s}. After a failure it can only be freed. */
typedef struct sv_catalog {
    sv_store *store;
    sv_held_list held;   /* oldest first */
    uint64_t collection; /* the last whose removals it knows */
    uint64_t sequence;   /* the last entry that it knows */
    sv_digest hash;      /* of that entry */
} sv_catalog;

/* Makes it the store's as of `head`, or of a later head that it has seen. */
sv_status sv_catalog_update(sv_catalog *catalog, const sv_entry *head);
/* Adds the commits up to `head`, and takes nothing out. */
sv_status sv_catalog_extend(sv_catalog *catalog, const sv_entry *head);
/* Empties it if the log is no longer the one that it read, as when a store was made anew. */
sv_status sv_catalog_check(sv_catalog *catalog);
sv_held *sv_catalog_find(const sv_catalog *catalog, uint64_t sequence);
/* The nearest ancestor that has a reason to be kept, or 0. */
uint64_t sv_catalog_kept_ancestor(const sv_catalog *catalog, const sv_held *held);
/* Moves those without a reason to be kept to `removed`. */
sv_status sv_catalog_drop(sv_catalog *catalog, sv_held_list *removed);
/* Leaves it as new. */
void sv_catalog_free(sv_catalog *catalog);

#endif
