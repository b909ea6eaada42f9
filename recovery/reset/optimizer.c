/* Zeroing, with bias-correction counts that stay true of the moments. */
#include <string.h>

#include "recovery/reset/edits.h"

#define ZEROED "zeroed"

static bool was(const sv_draft_item *item, const char *action) {
    return item->action && strcmp(item->action, action) == 0;
}

/* Adam has one count for both moments. It follows the second: an understated first moment only
 * makes steps small for a while, but an understated second one makes them up to 30 times larger. */
static sv_role counted_moment(uint32_t roles) {
    return roles & SV_BIT(SV_ROLE_MOMENT2) ? SV_ROLE_MOMENT2 : SV_ROLE_MOMENT1;
}

sv_status sv_zero_moments(sv_draft *draft, const sv_draft_item *item, uint32_t roles) {
    uint32_t present = sv_kin_roles(item);
    bool restarts = roles & SV_BIT(counted_moment(present));
    SV_EACH_KIN(kin, item) {
        if (sv_has_role(kin, roles) || (restarts && kin->role == SV_ROLE_STEP_COUNT))
            SV_TRY(sv_draft_set(draft, kin, 0, ZEROED));
        /* NAdam corrects its first moment by this product, which is empty at a count of 0. */
        else if (restarts && kin->role == SV_ROLE_OPTIMIZER &&
                 strcmp(sv_leaf_name(kin->name), "mu_product") == 0)
            SV_TRY(sv_draft_set(draft, kin, 1, "set"));
        else if (restarts && kin->role == SV_ROLE_MOMENT1 && !was(kin, ZEROED))
            draft->needs_hold = true;
    }
    return SV_OK;
}

static sv_status zero_item(sv_draft *draft, sv_draft_item *item) {
    if (sv_has_role(item, SV_ROLES_MOMENTS))
        return sv_zero_moments(draft, item, draft->options->zero_roles & SV_ROLES_MOMENTS);
    if (!sv_has_role(item, SV_ROLES_WEIGHTS))
        return item->is_tensor ? sv_draft_set(draft, item, 0, ZEROED) : SV_OK;
    SV_EACH_KIN(kin, item) {
        if (sv_has_role(kin, SV_ROLES_WEIGHTS))
            SV_TRY(sv_draft_set(draft, kin, 0, ZEROED));
    }
    return SV_OK;
}

sv_status sv_edit_zero(sv_draft *draft) {
    const uint32_t allowed =
        SV_ROLES_MOMENTS | SV_ROLES_WEIGHTS | SV_BIT(SV_ROLE_BUFFER) | SV_BIT(SV_ROLE_OPTIMIZER);
    if (draft->options->zero_roles & ~allowed)
        return sv_fail(SV_ERR_INVALID,
                       "only the roles moment1, moment2, weight, master, buffer and optimizer can "
                       "be zeroed. Counts follow their moments.");
    SV_EACH_ITEM(item, draft) {
        bool is_setting = item->role == SV_ROLE_OPTIMIZER && !item->parameter;
        if (item->chosen && sv_has_role(item, draft->options->zero_roles) && !is_setting &&
            !was(item, ZEROED))
            SV_TRY(zero_item(draft, item));
    }
    return SV_OK;
}

static sv_status follow_with_shared_count(sv_draft *draft, sv_draft_item *count,
                                          sv_checkpoint *source) {
    size_t total = 0, zeroed = 0, grafted = 0;
    SV_EACH_ITEM(item, draft) {
        uint32_t roles = sv_has_role(item, SV_ROLES_MOMENTS) ? sv_kin_roles(item) : 0;
        if (!roles || item->role != counted_moment(roles) || (roles & SV_BIT(SV_ROLE_STEP_COUNT)))
            continue;
        total++;
        zeroed += was(item, ZEROED);
        grafted += was(item, "grafted");
    }
    if (zeroed + grafted == 0)
        return SV_OK;
    if (zeroed == total)
        return sv_draft_set(draft, count, 0, ZEROED);
    if (grafted == total)
        return sv_graft_item(draft, count, source);
    return sv_fail(SV_ERR_INVALID,
                   "\"%s\" is one bias-correction count for all weights, so their moments must be "
                   "reset together. Leave out --only, or save a count for each weight.",
                   count->name);
}

sv_status sv_edit_finish(sv_draft *draft, sv_checkpoint *source) {
    const sv_draft_item *changed = NULL, *stray = NULL;
    SV_EACH_ITEM(item, draft) {
        if (item->action && sv_has_role(item, SV_ROLES_WEIGHTS))
            changed = item;
        if (item->role == SV_ROLE_MASTER && !(sv_kin_roles(item) & SV_BIT(SV_ROLE_WEIGHT)) &&
            !item->parameter)
            stray = item;
        if (item->role == SV_ROLE_STEP_COUNT && !item->parameter &&
            !(sv_kin_roles(item) & SV_ROLES_MOMENTS))
            SV_TRY(follow_with_shared_count(draft, item, source));
    }
    bool all_grafted = source && draft->options->only_count == 0 && !draft->options->reinit &&
                       stray && was(stray, "grafted") && !draft->options->from_roles;
    if (changed && stray && !all_grafted)
        return sv_fail(SV_ERR_INVALID,
                       "the master \"%s\" does not name its weight, so weights and masters could "
                       "end up disagreeing. Save each master with its parameter.",
                       stray->name);
    return SV_OK;
}
