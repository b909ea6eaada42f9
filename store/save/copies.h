/* Sorting the ranks that hold the same item, a value or a box, by which copy of it they hold. */
#ifndef SV_STORE_SAVE_COPIES_H
#define SV_STORE_SAVE_COPIES_H

#include "format/table.h"

typedef struct sv_copy {
    size_t first_holding; /* the caller's number for the lowest rank's holding of it */
    size_t next;          /* the item's next copy */
    uint32_t holder_count;
    uint32_t *holders; /* after sv_copies_list_holders */
} sv_copy;

/* The copies of one item, in the order of their lowest ranks. */
typedef struct sv_item_copies {
    size_t first, last;
    uint32_t count;
} sv_item_copies;

typedef struct sv_vote {
    uint32_t copy, rank;
} sv_vote;

typedef struct sv_copies {
    SV_ARRAY(sv_copy) all;
    SV_ARRAY(sv_vote) votes;
    sv_table contents;
} sv_copies;

/* Ranks are added in order. The scope of `contents` tells items apart. */
sv_status sv_copies_add(sv_copies *copies, sv_item_copies *item, sv_key contents, uint32_t rank,
                        size_t holding, size_t *copy);
sv_status sv_copies_list_holders(sv_copies *copies, sv_arena *arena);
void sv_copies_free(sv_copies *copies);

#endif
