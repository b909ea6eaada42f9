/* Edits of weights and masters, which always end in agreement, and of replicas. */
#include <string.h>

#include "format/health.h"
#include "recovery/convert/cast.h"
#include "recovery/reset/edits.h"
#include "recovery/scan.h"
#include "store/state.h"

static void measure(void *health, sv_dtype dtype, const uint8_t *bytes, size_t size) {
    sv_health_add(health, dtype, bytes, size);
}

/* Of `count` copies: the one with the fewest non-finite values, then the most holders. */
static sv_status choose_copy(const sv_draft_item *item, const sv_piece *copies, size_t count,
                             sv_piece *kept, sv_health *total) {
    const sv_tensor *tensor = &item->stored.info.tensor;
    const sv_piece *best = copies;
    sv_health best_health = {0};
    for (const sv_piece *copy = copies; copy < copies + count; copy++) {
        sv_health health = {0};
        SV_TRY(sv_scan_piece(item->home, tensor, copy, measure, &health));
        if (copy == copies || health.nonfinite_count < best_health.nonfinite_count ||
            (health.nonfinite_count == best_health.nonfinite_count &&
             copy->holder_count > best->holder_count)) {
            best = copy;
            best_health = health;
        }
    }
    (void)sv_piece_alone(tensor, best, kept);
    sv_health_merge(total, &best_health);
    return SV_OK;
}

static sv_status equalize_tensor(sv_draft *draft, sv_draft_item *item) {
    const sv_piece *copies = item->stored.pieces, *end = copies + item->stored.info.piece_count;
    SV_TRY(sv_draft_first_copies(draft, item));
    item->stored.info.health = (sv_health){0};
    for (sv_piece *kept = item->stored.pieces; copies < end; kept++) {
        size_t count = 1;
        while (copies + count < end && copies[count].alternate)
            count++;
        SV_TRY(choose_copy(item, copies, count, kept, &item->stored.info.health));
        copies += count;
    }
    return SV_OK;
}

static sv_status equalize_value(sv_draft *draft, sv_draft_item *item) {
    const sv_value_info *best = item->copies;
    for (size_t i = 1; i < item->copy_count; i++)
        best = item->copies[i].holder_count > best->holder_count ? &item->copies[i] : best;
    item->copies =
        sv_arena_copy(&draft->arena, &(sv_value_info){.value = best->value}, sizeof *best);
    item->copy_count = 1;
    return item->copies ? SV_OK : SV_ERR_NO_MEMORY;
}

static bool has_drifted(const sv_draft_item *item) {
    if (item->is_tensor)
        return item->stored.info.replicas_differ;
    return item->copy_count > 1 && !item->copies->value.per_rank;
}

sv_status sv_equalize_item(sv_draft *draft, sv_draft_item *item) {
    if (!has_drifted(item))
        return SV_OK;
    sv_draft_note(draft, item, "equalized");
    return item->is_tensor ? equalize_tensor(draft, item) : equalize_value(draft, item);
}

static sv_draft_item *partner_of(const sv_draft_item *item) {
    sv_role wanted = item->role == SV_ROLE_WEIGHT ? SV_ROLE_MASTER : SV_ROLE_WEIGHT;
    SV_EACH_KIN(kin, item) {
        if (kin->is_tensor && kin->role == wanted &&
            kin->stored.info.rank == item->stored.info.rank)
            return kin;
    }
    return NULL;
}

static sv_status check_pair(const sv_draft_item *item, const sv_draft_item *partner) {
    sv_tensor a = item->stored.info.tensor, b = partner->stored.info.tensor;
    if (sv_can_cast(a.dtype) && sv_can_cast(b.dtype) && a.per_rank == b.per_rank) {
        a.dtype = b.dtype;
        if (sv_tensors_alike(&a, &b))
            return SV_OK;
    }
    return sv_fail(SV_ERR_MISMATCH,
                   "\"%s\" is %s and \"%s\" is %s, so they cannot be made to agree", item->name,
                   sv_tensor_describe(&item->stored.info.tensor).text, partner->name,
                   sv_tensor_describe(&b).text);
}

sv_status sv_rebuild_item(sv_draft *draft, sv_draft_item *item) {
    sv_draft_item *partner = item->is_tensor ? partner_of(item) : NULL;
    /* New contents that are still to be written were made to agree. */
    if (!partner || partner->fill.kind != SV_FILL_NONE)
        return SV_OK;
    SV_TRY(check_pair(item, partner));
    SV_TRY(sv_equalize_item(draft, partner));
    sv_fill copy = {.kind = SV_FILL_COPY, .source = partner->stored, .home = partner->home};
    return sv_draft_fill(draft, item, copy, "rebuilt");
}

static sv_status rebuild_kin(sv_draft *draft, const sv_draft_item *item, sv_role role) {
    SV_EACH_KIN(kin, item) {
        if (kin->role == role && kin->fill.kind == SV_FILL_NONE)
            SV_TRY(sv_rebuild_item(draft, kin));
    }
    return SV_OK;
}

sv_status sv_edit_rebuild(sv_draft *draft, sv_role role) {
    SV_EACH_ITEM(item, draft) {
        if (item->chosen && sv_has_role(item, SV_ROLES_WEIGHTS))
            SV_TRY(rebuild_kin(draft, item, role));
    }
    return SV_OK;
}

/* The copy of a weight that is kept need not be the one that its master came from. */
sv_status sv_edit_equalize(sv_draft *draft) {
    sv_role follower = draft->options->rebuild_masters ? SV_ROLE_MASTER : SV_ROLE_WEIGHT;
    SV_EACH_ITEM(item, draft) {
        if (!item->chosen || !has_drifted(item))
            continue;
        if (sv_has_role(item, SV_ROLES_WEIGHTS))
            SV_TRY(rebuild_kin(draft, item, follower));
        SV_TRY(sv_equalize_item(draft, item));
    }
    return SV_OK;
}

static sv_status reinit_group(sv_draft *draft, const sv_draft_item *weight) {
    sv_fill fill;
    SV_TRY(sv_fill_parse(draft->options->reinit, &weight->stored.info.tensor,
                         draft->options->reinit_seed, &fill));
    SV_EACH_KIN(kin, weight) {
        if (!kin->is_tensor || !sv_has_role(kin, SV_ROLES_WEIGHTS))
            continue;
        const sv_draft_item *partner = kin->role == SV_ROLE_MASTER ? partner_of(kin) : NULL;
        if (partner)
            SV_TRY(check_pair(kin, partner));
        sv_fill own = fill;
        own.key += kin->stored.info.rank;
        SV_TRY(sv_draft_fill(draft, kin, own, "reinitialized"));
    }
    return sv_zero_moments(draft, weight, SV_ROLES_MOMENTS);
}

sv_status sv_edit_reinit(sv_draft *draft) {
    SV_EACH_ITEM(item, draft) {
        bool done = item->action && strcmp(item->action, "reinitialized") == 0;
        if (item->chosen && item->is_tensor && item->role == SV_ROLE_WEIGHT && !done)
            SV_TRY(reinit_group(draft, item));
    }
    return SV_OK;
}
