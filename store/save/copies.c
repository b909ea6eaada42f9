#include "store/save/copies.h"

sv_status sv_copies_add(sv_copies *copies, sv_item_copies *item, sv_key contents, uint32_t rank,
                        size_t holding, size_t *copy) {
    SV_TRY(sv_table_add(&copies->contents, contents, copies->all.count, copy));
    if (*copy == copies->all.count) {
        SV_TRY(SV_PUSH(&copies->all, (sv_copy){.first_holding = holding}));
        if (item->count++ == 0)
            item->first = *copy;
        else
            copies->all.items[item->last].next = *copy;
        item->last = *copy;
    }
    copies->all.items[*copy].holder_count++;
    return SV_PUSH(&copies->votes, (sv_vote){(uint32_t)*copy, rank});
}

sv_status sv_copies_list_holders(sv_copies *copies, sv_arena *arena) {
    uint32_t *ranks = sv_arena_alloc(arena, copies->votes.count, sizeof *ranks);
    if (!ranks)
        return SV_ERR_NO_MEMORY;
    /* Each list is filled from its end. */
    for (size_t i = 0; i < copies->all.count; i++) {
        ranks += copies->all.items[i].holder_count;
        copies->all.items[i].holders = ranks;
    }
    for (size_t i = copies->votes.count; i-- > 0;)
        *--copies->all.items[copies->votes.items[i].copy].holders = copies->votes.items[i].rank;
    return SV_OK;
}

void sv_copies_free(sv_copies *copies) {
    free(copies->all.items);
    free(copies->votes.items);
    sv_table_free(&copies->contents);
}
