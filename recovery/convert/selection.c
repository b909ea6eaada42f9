#include "recovery/convert/selection.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

uint64_t sv_item_elements(const sv_item *item) {
    return item->info->logical_bytes / sv_dtype_size(item->info->tensor.dtype);
}

uint64_t sv_item_bytes(const sv_item *item) {
    return sv_item_elements(item) * sv_dtype_size(item->dtype);
}

uint64_t sv_items_bytes(const sv_item *items, size_t count) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += sv_item_bytes(&items[i]);
    return bytes;
}

size_t sv_items_fitting(const sv_item *items, size_t count, uint64_t bytes) {
    uint64_t used = 0;
    for (size_t i = 0; i < count; i++) {
        used += sv_item_bytes(&items[i]);
        if (used > bytes)
            return SV_MAX(i, 1);
    }
    return count;
}

static const char *name_of(const sv_tensor_info *info, sv_arena *arena) {
    if (!info->tensor.per_rank)
        return info->tensor.name;
    char name[SV_MAX_NAME_BYTES + 16];
    (void)snprintf(name, sizeof name, "%s.rank%" PRIu32, info->tensor.name, info->rank);
    return sv_arena_text(arena, name);
}

sv_status sv_select_all(const sv_checkpoint *checkpoint, sv_selection *selection) {
    size_t count = sv_checkpoint_tensor_count(checkpoint);
    selection->items = sv_arena_alloc(&selection->arena, count, sizeof(sv_item));
    if (!selection->items)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const sv_tensor_info *info = sv_checkpoint_tensor(checkpoint, i);
        const char *name = name_of(info, &selection->arena);
        if (!name)
            return SV_ERR_NO_MEMORY;
        selection->items[i] = (sv_item){info, name, info->tensor.dtype, i};
    }
    selection->count = count;
    return SV_OK;
}

static bool matches_name(const char *glob, const char *name) {
    /* A name such as "layers[0]" does not match itself as a glob. */
    return strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0;
}

static bool matches(const char *glob, const sv_item *item) {
    const char *stored = item->info->tensor.name;
    return matches_name(glob, item->name) || (stored != item->name && matches_name(glob, stored));
}

static sv_status require_match(const sv_selection *selection, const char *glob) {
    for (size_t i = 0; i < selection->count; i++)
        if (matches(glob, &selection->items[i]))
            return SV_OK;
    sv_error_format("no tensor matches \"%s\"", glob);
    if (selection->count > 0)
        sv_error_append(". Names look like \"%s\"", selection->items[0].name);
    return SV_ERR_NOT_FOUND;
}

sv_status sv_select_only(sv_selection *selection, const sv_read_options *options) {
    for (size_t i = 0; i < options->only_count; i++)
        SV_TRY(require_match(selection, options->only[i]));
    size_t kept = 0;
    for (size_t i = 0; i < selection->count; i++) {
        bool wanted = options->only_count == 0;
        for (size_t j = 0; j < options->only_count && !wanted; j++)
            wanted = matches(options->only[j], &selection->items[i]);
        if (wanted)
            selection->items[kept++] = selection->items[i];
    }
    selection->count = kept;
    return SV_OK;
}

static sv_status check_names(const sv_selection *selection, json_t *seen) {
    for (size_t i = 0; i < selection->count; i++) {
        const char *name = selection->items[i].name;
        if (json_object_get(seen, name))
            return sv_fail(SV_ERR_INVALID, "two tensors would both be named \"%s\"", name);
        if (json_object_set_nocheck(seen, name, json_null()) != 0)
            return sv_fail_memory();
    }
    return SV_OK;
}

sv_status sv_selection_check(const sv_selection *selection, const sv_read_options *options) {
    json_t *seen = json_object();
    sv_status status = check_names(selection, seen);
    json_decref(seen);
    for (size_t i = 0; i < selection->count && status == SV_OK; i++)
        if (selection->items[i].info->replicas_differ)
            sv_read_warn(options,
                         "tensor \"%s\" differed between ranks; taking the lowest rank's copy",
                         selection->items[i].name);
    return status;
}

void sv_read_pass_warning(const sv_read_options *options) {
    if (options->warn)
        options->warn(options->context, sv_error_message());
}
