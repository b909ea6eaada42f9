#include "recovery/reset/draft.h"

#include <stdio.h>
#include <string.h>

#include "recovery/choose.h"
#include "recovery/convert/cast.h"

bool sv_has_role(const sv_draft_item *item, uint32_t roles) {
    return (roles & SV_BIT(item->role)) != 0;
}

uint32_t sv_kin_roles(const sv_draft_item *item) {
    uint32_t roles = 0;
    SV_EACH_KIN(kin, item) {
        roles |= SV_BIT(kin->role);
    }
    return roles;
}

const char *sv_leaf_name(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static sv_status list_items(sv_draft *draft) {
    const sv_manifest *manifest = &draft->base->manifest;
    draft->items = sv_arena_alloc(&draft->arena, manifest->tensors.count + manifest->values.count,
                                  sizeof *draft->items);
    if (!draft->items)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < manifest->tensors.count; i++) {
        const sv_tensor *tensor = &manifest->tensors.items[i].info.tensor;
        draft->items[draft->count++] = (sv_draft_item){.name = tensor->name,
                                                       .parameter = tensor->parameter,
                                                       .role = tensor->role,
                                                       .is_tensor = true,
                                                       .stored = manifest->tensors.items[i],
                                                       .home = draft->base};
    }
    for (size_t i = 0; i < manifest->values.count; i++) {
        const sv_value *value = &manifest->values.items[i].value;
        sv_draft_item item = {
            .name = value->name, .parameter = value->parameter, .role = value->role};
        item.copies = sv_value_copies(draft->base, value->name, &item.copy_count);
        if (item.copies == &manifest->values.items[i])
            draft->items[draft->count++] = item;
        draft->has_scheduler |=
            value->role == SV_ROLE_SCHEDULE && !strcmp(sv_leaf_name(value->name), "last_epoch");
    }
    return SV_OK;
}

/* Optimizer state that names no weight goes with the state beside it. */
static sv_key group_key(const sv_draft_item *item) {
    if (item->parameter || !sv_has_role(item, SV_ROLES_MOMENTS | SV_BIT(SV_ROLE_STEP_COUNT)))
        return sv_text_key(item->parameter ? item->parameter : item->name, 0);
    return (sv_key){item->name, (uint32_t)(sv_leaf_name(item->name) - item->name), 1};
}

static sv_status group_items(sv_draft *draft) {
    sv_table groups = {0};
    sv_status status = sv_table_reserve(&groups, draft->count);
    for (size_t i = 0, first; i < draft->count && status == SV_OK; i++) {
        sv_draft_item *item = &draft->items[i];
        status = sv_table_add(&groups, group_key(item), i, &first);
        item->first = status == SV_OK ? &draft->items[first] : item;
        if (item->first != item) {
            item->next = item->first->next;
            item->first->next = item;
        }
    }
    sv_table_free(&groups);
    return status;
}

/* PyTorch's schedulers keep the rate, and some the momentum, in the optimizer's settings. */
static bool is_scheduled(const sv_draft *draft, const sv_draft_item *item) {
    const char *leaf = sv_leaf_name(item->name);
    if (!draft->has_scheduler || item->role != SV_ROLE_OPTIMIZER || item->parameter)
        return false;
    const char *betas = strstr(item->name, ".betas");
    if (!betas && strcmp(leaf, "momentum") != 0)
        return strcmp(leaf, "lr") == 0;
    leaf = betas ? betas + 1 : leaf;
    char marker[SV_MAX_NAME_BYTES + 16];
    size_t count;
    (void)snprintf(marker, sizeof marker, "%.*smax_momentum", (int)(leaf - item->name), item->name);
    return sv_value_copies(draft->base, marker, &count) != NULL;
}

/* A saved state_dict() has no roles, though an optimizer's state may name its tensors. */
static void tell_roles(sv_draft *draft) {
    bool has_weights = false;
    SV_EACH_ITEM(item, draft) {
        has_weights |= item->role == SV_ROLE_WEIGHT;
    }
    SV_EACH_ITEM(item, draft) {
        if (is_scheduled(draft, item))
            item->role = SV_ROLE_SCHEDULE;
        if (item->is_tensor && item->role == SV_ROLE_OTHER && !item->parameter &&
            sv_can_cast(item->stored.info.tensor.dtype) &&
            (!has_weights || (!item->stored.info.tensor.per_rank &&
                              (sv_kin_roles(item) & (SV_ROLES_OPTIMIZER | SV_ROLES_WEIGHTS)))))
            item->role = SV_ROLE_WEIGHT;
    }
}

static sv_status choose_items(sv_draft *draft) {
    const sv_reset_options *options = draft->options;
    SV_EACH_ITEM(item, draft) {
        item->chosen = options->only_count == 0;
    }
    for (size_t i = 0; i < options->only_count; i++) {
        bool matched = false;
        SV_EACH_ITEM(item, draft) {
            if (sv_glob_chooses(options->only[i], item->name, item->parameter))
                item->chosen = matched = true;
        }
        if (!matched)
            return sv_fail(SV_ERR_NOT_FOUND,
                           "no tensor or value matches \"%s\". See the names: stepvault show %s",
                           options->only[i], draft->base->store->location);
    }
    return SV_OK;
}

sv_status sv_draft_begin(sv_draft *draft) {
    SV_TRY(list_items(draft));
    SV_TRY(group_items(draft));
    tell_roles(draft);
    return choose_items(draft);
}

void sv_draft_note(sv_draft *draft, sv_draft_item *item, const char *action) {
    item->action = action;
    draft->edit_count++;
}

sv_status sv_draft_first_copies(sv_draft *draft, sv_draft_item *item) {
    sv_stored_tensor *stored = &item->stored;
    sv_piece *pieces = sv_arena_alloc(&draft->arena, stored->info.piece_count, sizeof *pieces);
    if (!pieces)
        return SV_ERR_NO_MEMORY;
    size_t count = 0;
    for (const sv_piece *old = stored->pieces; old < stored->pieces + stored->info.piece_count;
         old++) {
        if (!old->alternate)
            pieces[count++] = (sv_piece){.bounds = old->bounds,
                                         .part = old->part,
                                         .first_chunk = old->first_chunk,
                                         .zeros = old->zeros};
    }
    stored->pieces = pieces;
    stored->info.piece_count = count;
    stored->info.replicas_differ = false;
    return SV_OK;
}

sv_status sv_draft_fill(sv_draft *draft, sv_draft_item *item, sv_fill fill, const char *action) {
    sv_stored_tensor *stored = &item->stored;
    bool zeros = fill.kind == SV_FILL_CONSTANT && fill.number == 0;
    if (!zeros && !sv_can_cast(stored->info.tensor.dtype))
        return sv_fail(SV_ERR_INVALID,
                       "tensor \"%s\" is %s, and only BF16, F16, F32 and F64 can be given new "
                       "values. Leave it out, or take it from an older checkpoint.",
                       item->name, sv_dtype_name(stored->info.tensor.dtype));
    SV_TRY(sv_draft_first_copies(draft, item));
    for (size_t i = 0; i < stored->info.piece_count; i++)
        stored->pieces[i] = (sv_piece){.bounds = stored->pieces[i].bounds, .zeros = true};
    stored->info.health = (sv_health){0};
    item->fill = zeros ? (sv_fill){0} : fill;
    sv_draft_note(draft, item, action);
    return SV_OK;
}

sv_status sv_draft_set(sv_draft *draft, sv_draft_item *item, double number, const char *action) {
    if (item->is_tensor)
        return sv_draft_fill(draft, item, (sv_fill){.kind = SV_FILL_CONSTANT, .number = number},
                             action);
    sv_value_info *copies =
        sv_arena_copy(&draft->arena, item->copies, item->copy_count * sizeof *copies);
    if (!copies)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < item->copy_count; i++) {
        sv_value *value = &copies[i].value;
        bool whole = number < 0x1p63 && (double)(int64_t)number == number;
        if (value->type != SV_VALUE_FLOAT && (value->type != SV_VALUE_INT || !whole))
            return sv_fail(SV_ERR_INVALID, "value \"%s\" cannot hold the number %g", item->name,
                           number);
        value->real = number;
        value->integer = whole ? (int64_t)number : 0;
    }
    if (!copies[0].value.per_rank) {
        copies[0] = (sv_value_info){.value = copies[0].value};
        item->copy_count = 1;
    }
    item->copies = copies;
    sv_draft_note(draft, item, action);
    return SV_OK;
}
