#include "recovery/convert/model.h"

#include <string.h>

#include "recovery/convert/digest.h"
#include "recovery/convert/input.h"

#define USUAL_MODULE "model"
#define WHOLE_STATE "."
#define HEAD "lm_head."

static bool has_model_role(const sv_item *item) {
    return item->info->tensor.role == SV_ROLE_WEIGHT || item->info->tensor.role == SV_ROLE_BUFFER;
}

/* The rest of `name` after `module` and a dot, or NULL. */
static const char *inside(const char *name, const char *module) {
    if (strcmp(module, WHOLE_STATE) == 0)
        return name;
    size_t length = strlen(module) - sv_has_suffix(module, ".");
    return strncmp(name, module, length) == 0 && name[length] == '.' ? name + length + 1 : NULL;
}

static bool is_model_alone(const sv_checkpoint *checkpoint, const sv_selection *selection) {
    for (size_t i = 0; i < selection->count; i++)
        if (sv_starts_with(selection->items[i].name, HEAD))
            return true;
    const char *metadata;
    return sv_checkpoint_get_text(checkpoint, SV_VALUE_SAFETENSORS_METADATA, &metadata) == SV_OK;
}

/* USUAL_MODULE if the state has that key, and otherwise the key of the first weight. */
static const char *likely_module(sv_selection *selection) {
    const char *first = NULL;
    for (size_t i = 0; i < selection->count; i++) {
        const sv_item *item = &selection->items[i];
        if (inside(item->name, USUAL_MODULE))
            return USUAL_MODULE;
        if (!first && has_model_role(item))
            first = item->name;
    }
    return first ? sv_arena_copy(&selection->arena, first, strcspn(first, ".")) : WHOLE_STATE;
}

/* "model." is the state's key in {"model": model, ...}, but also starts many models' own names. A
 * wrong guess would load as a model with random weights, so any doubt is an error. */
static sv_status find_module(const sv_checkpoint *checkpoint, sv_selection *selection,
                             const char **module) {
    *module = WHOLE_STATE;
    if (is_model_alone(checkpoint, selection))
        return SV_OK;
    const char *likely = likely_module(selection), *outsider = NULL, *nested_head = NULL;
    if (!likely)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < selection->count; i++) {
        const sv_item *item = &selection->items[i];
        if (has_model_role(item) && !inside(item->info->tensor.name, likely))
            outsider = item->name;
        if (strstr(item->name, "." HEAD))
            nested_head = item->name;
    }
    if (!outsider && strcmp(likely, WHOLE_STATE) != 0)
        *module = likely;
    else if (nested_head || strcmp(likely, USUAL_MODULE) == 0)
        return sv_fail(SV_ERR_INVALID,
                       "cannot tell which part of the state is the model: \"%s\" may or may not "
                       "belong to it. Give its key with --module, or --module " WHOLE_STATE
                       " for the whole state",
                       outsider ? outsider : nested_head);
    return SV_OK;
}

/* DistributedDataParallel and torch.compile each put a name of their own before all the others. */
static bool strip_wrapper(sv_selection *selection, const char *wrapper) {
    for (size_t i = 0; i < selection->count; i++)
        if (!inside(selection->items[i].name, wrapper))
            return false;
    for (size_t i = 0; i < selection->count; i++)
        selection->items[i].name = inside(selection->items[i].name, wrapper);
    return true;
}

sv_status sv_select_model(const sv_checkpoint *checkpoint, const char *module,
                          sv_selection *selection) {
    if (!module)
        SV_TRY(find_module(checkpoint, selection, &module));
    bool has_roles = false;
    for (size_t i = 0; i < selection->count; i++)
        has_roles |= has_model_role(&selection->items[i]);
    /* A plain state dict has no roles, and a module's extra state has none either. */
    bool takes_others = !has_roles || strcmp(module, WHOLE_STATE) != 0;

    size_t kept = 0;
    for (size_t i = 0; i < selection->count; i++) {
        sv_item item = selection->items[i];
        const sv_tensor *tensor = &item.info->tensor;
        item.name = inside(tensor->name, module);
        bool wanted = has_model_role(&item) || (takes_others && tensor->role == SV_ROLE_OTHER);
        if (item.name && wanted && (!tensor->per_rank || item.info->rank == 0))
            selection->items[kept++] = item;
    }
    selection->count = kept;
    if (kept == 0)
        return sv_fail(SV_ERR_NOT_FOUND, "the checkpoint has no weights in \"%s\"", module);
    for (bool stripped = true; stripped;)
        stripped = strip_wrapper(selection, "module") || strip_wrapper(selection, "_orig_mod");
    return SV_OK;
}

static bool may_be_tied(const sv_item *head, const sv_item *other) {
    const sv_tensor *a = &head->info->tensor, *b = &other->info->tensor;
    return head != other && a->dtype == b->dtype && a->ndim == 2 && b->ndim == 2 &&
           a->shape[0] == b->shape[0] && a->shape[1] == b->shape[1] &&
           head->info->health.max_magnitude == other->info->health.max_magnitude;
}

sv_status sv_drop_tied_head(sv_checkpoint *checkpoint, const sv_read_options *options,
                            sv_selection *selection) {
    sv_item *items = selection->items, *end = items + selection->count, *head = items;
    while (head < end && strcmp(head->name, HEAD "weight") != 0)
        head++;
    for (const sv_item *other = items; head < end && other < end; other++) {
        if (!may_be_tied(head, other))
            continue;
        sv_digest digests[2];
        SV_TRY(sv_digest_items(checkpoint, (sv_item[]){*head, *other}, 2, options, digests));
        if (memcmp(&digests[0], &digests[1], sizeof digests[0]) == 0) {
            memmove(head, head + 1, (size_t)(end - head - 1) * sizeof *head);
            selection->count--;
            break;
        }
    }
    return SV_OK;
}
