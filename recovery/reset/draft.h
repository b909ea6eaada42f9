/* A checkpoint being edited: its tensors and values, grouped by the weight that they belong to. */
#ifndef SV_RECOVERY_RESET_DRAFT_H
#define SV_RECOVERY_RESET_DRAFT_H

#include <stepvault/recover.h>

#include "recovery/choose.h"
#include "recovery/reset/fill.h"

#define SV_BIT(role) (1U << (role))
#define SV_ROLES_WEIGHTS (SV_BIT(SV_ROLE_WEIGHT) | SV_BIT(SV_ROLE_MASTER))
#define SV_ROLES_OPTIMIZER                                                                         \
    (SV_ROLES_MOMENTS | SV_BIT(SV_ROLE_STEP_COUNT) | SV_BIT(SV_ROLE_OPTIMIZER))

/* A tensor or a value. */
typedef struct sv_draft_item {
    const char *name, *parameter;
    sv_role role; /* as recorded, or as told from the rest of the checkpoint */
    bool is_tensor;
    sv_stored_tensor stored;
    sv_checkpoint *home; /* whose parts its pieces name */
    sv_fill fill;
    /* Of a value: all its copies. */
    const sv_value_info *copies;
    size_t copy_count;

    /* Its group's first item, and the next one or NULL. */
    struct sv_draft_item *first, *next;
    bool chosen, dropped;
    const char *action; /* NULL while it is unchanged */
} sv_draft_item;

/* Start it as {.base = b, .options = o}. */
typedef struct sv_draft {
    sv_checkpoint *base;
    const sv_reset_options *options;
    sv_draft_item *items;
    size_t count;
    size_t edit_count;
    bool has_scheduler; /* one of PyTorch's */
    /* A first moment was kept beside a count of 0, which overstates it for a while. */
    bool needs_hold;
    sv_arena arena;
} sv_draft;

#define SV_EACH_ITEM(item, draft)                                                                  \
    for (sv_draft_item *item = (draft)->items; item < (draft)->items + (draft)->count; item++)
#define SV_EACH_KIN(kin, item) for (sv_draft_item *kin = (item)->first; kin; kin = kin->next)

/* Lists and groups the base's items, and marks those that the options choose. */
sv_status sv_draft_begin(sv_draft *draft);
/* Joins the groups of weights that are one tensor under several names. */
sv_status sv_draft_join_ties(sv_draft *draft);

bool sv_has_role(const sv_draft_item *item, uint32_t roles);
/* The set of roles in the item's group. */
uint32_t sv_kin_roles(const sv_draft_item *item);
/* What follows the last dot. */
const char *sv_leaf_name(const char *name);

void sv_draft_note(sv_draft *draft, sv_draft_item *item, const char *action);
/* Gives the tensor pieces of its own, without alternates. */
sv_status sv_draft_first_copies(sv_draft *draft, sv_draft_item *item);
/* Gives the tensor new contents, in the same boxes. */
sv_status sv_draft_fill(sv_draft *draft, sv_draft_item *item, sv_fill fill, const char *action);
/* Makes a value, or every element of a tensor, this number. */
sv_status sv_draft_set(sv_draft *draft, sv_draft_item *item, double number, const char *action);

#endif
