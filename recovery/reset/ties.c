/* PyTorch saves a tied weight under each of its names, and a load insists that they agree. */
#include <math.h>

#include "recovery/choose.h"
#include "recovery/reset/draft.h"

/* Biases and norms start as constants, and so are equal without being tied. */
static bool may_be_tied(const sv_draft_item *item) {
    const sv_tensor_info *info = &item->stored.info;
    if (!item->is_tensor || item->role != SV_ROLE_WEIGHT || info->tensor.per_rank)
        return false;
    double count = (double)sv_volume(info->tensor.ndim, info->tensor.shape);
    double if_constant = count * info->health.max_magnitude * info->health.max_magnitude;
    return fabs(if_constant - info->health.sum_of_squares) > 1e-4 * if_constant ||
           (info->health.nonfinite_count > 0 && info->tensor.ndim > 1);
}

static bool is_trained(const sv_draft_item *item) {
    return (sv_kin_roles(item) & (SV_ROLES_OPTIMIZER | SV_BIT(SV_ROLE_MASTER))) != 0;
}

static bool changes_weights(const sv_reset_options *options) {
    return options->reinit || (options->zero_roles & SV_ROLES_WEIGHTS) ||
           (options->from && (!options->from_roles || (options->from_roles & SV_ROLES_WEIGHTS)));
}

static void join(sv_draft_item *one, sv_draft_item *other) {
    sv_draft_item *last = one->first;
    while (last->next)
        last = last->next;
    last->next = other->first;
    bool chosen = one->chosen || other->chosen;
    SV_EACH_KIN(kin, one) {
        kin->first = one->first;
        kin->chosen |= chosen;
    }
}

static sv_status consider(sv_draft *draft, sv_draft_item *one, sv_draft_item *other) {
    if (one->first == other->first || (is_trained(one) && is_trained(other)))
        return SV_OK;
    bool alike;
    SV_TRY(sv_stored_alike(draft->base, &one->stored, draft->base, &other->stored, &alike));
    if (!alike)
        return SV_OK;
    /* Only a tie keeps a weight equal to one that is trained. A frozen pair may be copies. */
    if (is_trained(one) || is_trained(other) || one->chosen == other->chosen)
        join(one, other);
    else if (changes_weights(draft->options))
        return sv_fail(SV_ERR_INVALID,
                       "\"%s\" and \"%s\" hold the same values, so they may be one tied tensor. "
                       "Choose both or, if they are not tied, say --untied.",
                       one->name, other->name);
    return SV_OK;
}

sv_status sv_draft_join_ties(sv_draft *draft) {
    sv_table seen = {0};
    sv_status status = SV_OK;
    for (size_t i = 0, first; i < draft->count && status == SV_OK; i++) {
        sv_draft_item *item = &draft->items[i];
        if (!may_be_tied(item))
            continue;
        const sv_tensor_info *info = &item->stored.info;
        sv_key key = {&info->health, sizeof info->health, (uint32_t)info->logical_bytes};
        status = sv_table_add(&seen, key, i, &first);
        if (status == SV_OK && first != i)
            status = consider(draft, &draft->items[first], item);
    }
    sv_table_free(&seen);
    return status;
}
