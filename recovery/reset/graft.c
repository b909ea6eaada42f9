/* Taking items from another checkpoint, by pointing to its chunks. */
#include <inttypes.h>

#include "recovery/choose.h"
#include "recovery/reset/edits.h"
#include "store/state.h"

static bool is_in(const sv_checkpoint *source, const sv_draft_item *item) {
    size_t count;
    return item->is_tensor ? sv_checkpoint_counterpart(source, &item->stored.info) != NULL
                           : sv_value_copies(source, item->name, &count) != NULL;
}

static sv_status take_tensor(sv_draft_item *item, sv_checkpoint *source) {
    const sv_stored_tensor *old = sv_checkpoint_counterpart(source, &item->stored.info);
    sv_tensor tensor = item->stored.info.tensor;
    /* A generator's state, or a tree, need not keep its length. */
    bool may_resize = sv_has_role(item, SV_BIT(SV_ROLE_RNG) | SV_BIT(SV_ROLE_DATA_POSITION) |
                                            SV_BIT(SV_ROLE_SCHEDULE));
    if (!may_resize && !sv_tensors_alike(&tensor, &old->info.tensor))
        return sv_fail(SV_ERR_MISMATCH, "tensor \"%s\" is %s, but was %s at step %" PRId64,
                       item->name, sv_tensor_describe(&tensor).text,
                       sv_tensor_describe(&old->info.tensor).text, source->summary.step);
    for (size_t i = 0; i < old->info.piece_count; i++) {
        sv_piece_chunks chunks;
        SV_TRY(sv_checkpoint_chunks(source, &old->info.tensor, &old->pieces[i], &chunks));
    }
    item->stored = *old;
    if (!may_resize)
        item->stored.info.tensor = tensor;
    item->home = source;
    return SV_OK;
}

sv_status sv_graft_item(sv_draft *draft, sv_draft_item *item, sv_checkpoint *source) {
    bool same_ranks = source->summary.ranks == draft->base->summary.ranks;
    bool per_rank =
        item->is_tensor ? item->stored.info.tensor.per_rank : item->copies->value.per_rank;
    if (per_rank && !same_ranks)
        return sv_fail(SV_ERR_MISMATCH,
                       "\"%s\" is per-rank, and step %" PRId64 " was saved by %u ranks, not %u",
                       item->name, source->summary.step, source->summary.ranks,
                       draft->base->summary.ranks);
    if (!is_in(source, item))
        return sv_fail(SV_ERR_NOT_FOUND, "step %" PRId64 " has no \"%s\"", source->summary.step,
                       item->name);
    if (item->is_tensor)
        SV_TRY(take_tensor(item, source));
    else
        item->copies = sv_value_copies(source, item->name, &item->copy_count);
    /* The holders of replicas that differed are ranks of another job. */
    if (!same_ranks)
        SV_TRY(sv_equalize_item(draft, item));
    sv_draft_note(draft, item, "grafted");
    return SV_OK;
}

static sv_status graft_weights(sv_draft *draft, const sv_draft_item *item, sv_checkpoint *source) {
    SV_EACH_KIN(kin, item) {
        if (kin->role == SV_ROLE_WEIGHT || (kin->role == SV_ROLE_MASTER && is_in(source, kin)))
            SV_TRY(sv_graft_item(draft, kin, source));
    }
    SV_EACH_KIN(kin, item) {
        if (kin->role == SV_ROLE_MASTER && !kin->action)
            SV_TRY(sv_rebuild_item(draft, kin));
    }
    return SV_OK;
}

/* Before its first step an optimizer has no state, which is the same as zeros. */
static sv_status graft_state(sv_draft *draft, const sv_draft_item *item, sv_checkpoint *source) {
    bool had_state = false;
    SV_EACH_KIN(kin, item) {
        had_state |= sv_has_role(kin, SV_ROLES_OPTIMIZER) && is_in(source, kin);
    }
    if (!had_state)
        return sv_zero_moments(draft, item, SV_ROLES_MOMENTS);
    SV_EACH_KIN(kin, item) {
        if (sv_has_role(kin, SV_ROLES_OPTIMIZER))
            SV_TRY(sv_graft_item(draft, kin, source));
    }
    return SV_OK;
}

static bool is_wanted(const sv_reset_options *options, const sv_draft_item *item) {
    if (options->from_roles)
        return sv_has_role(item, options->from_roles);
    if (sv_has_role(item, SV_ROLES_WEIGHTS | SV_ROLES_MOMENTS | SV_BIT(SV_ROLE_BUFFER)))
        return true;
    return item->parameter ||
           (item->role == SV_ROLE_OTHER && item->is_tensor && options->only_count > 0);
}

sv_status sv_edit_graft(sv_draft *draft, sv_checkpoint *source) {
    SV_EACH_ITEM(item, draft) {
        if (!item->chosen || item->action || !is_wanted(draft->options, item))
            continue;
        if (sv_has_role(item, SV_ROLES_WEIGHTS))
            SV_TRY(graft_weights(draft, item, source));
        else if (sv_has_role(item, SV_ROLES_OPTIMIZER) && (sv_kin_roles(item) & SV_ROLES_MOMENTS))
            SV_TRY(graft_state(draft, item, source));
        else
            SV_TRY(sv_graft_item(draft, item, source));
    }
    return SV_OK;
}
