/* Turns the parts of local tensors into a state's shards. */
#include <stdio.h>

#include "recovery/layout/local.h"

static sv_status add_part(sv_state *state, sv_shard shard, const sv_layout_part *part) {
    shard.region = (sv_region){.offset = part->offset, .extent = part->extent};
    shard.strides = part->strides;
    shard.load_only |= part->load_only;
    if (shard.data)
        shard.data = (uint8_t *)shard.data + part->start * sv_dtype_size(shard.tensor.dtype);
    return sv_state_add(state, &shard, 1);
}

static sv_status add_stored_part(sv_state *state, const sv_tensor *parameter,
                                 const sv_storage *storage, const sv_layout_part *part) {
    if (!parameter->name)
        return sv_fail(SV_ERR_INVALID, "parameter %zu has no name", part->parameter);
    const char *prefix = storage->prefix ? storage->prefix : "";
    const char *suffix = storage->suffix ? storage->suffix : "";
    char name[SV_MAX_NAME_BYTES + 2]; /* one more than fits, so the state refuses a long one */
    (void)snprintf(name, sizeof name, "%s%s%s", prefix, parameter->name, suffix);
    sv_shard shard = {.tensor = *parameter,
                      .data = storage->data,
                      .deferred = storage->deferred,
                      .load_only = storage->load_only,
                      .on_device = storage->on_device,
                      .stream = storage->stream};
    shard.tensor.name = name;
    shard.tensor.dtype = storage->dtype;
    shard.tensor.role = storage->role;
    if ((*prefix || *suffix) && storage->role != SV_ROLE_WEIGHT)
        shard.tensor.parameter = parameter->name;
    return add_part(state, shard, part);
}

sv_status sv_layout_add_flat(sv_state *state, const sv_grid *grid, const sv_flat *flat,
                             const sv_storage *storage) {
    sv_layout_part *parts;
    size_t count;
    sv_status status = sv_layout_parts(grid, flat, &parts, &count);
    for (size_t i = 0; status == SV_OK && i < count; i++)
        status = add_stored_part(state, &flat->parameters[parts[i].parameter], storage, &parts[i]);
    sv_layout_parts_free(parts);
    return status;
}

sv_status sv_layout_add_like(sv_state *state, const sv_grid *grid, const sv_tensor *parameter,
                             const sv_storage *storage) {
    sv_flat flat = {.parameters = parameter, .parameter_count = 1};
    return sv_layout_add_flat(state, grid, &flat, storage);
}

sv_status sv_layout_add(sv_state *state, const sv_grid *grid, const sv_tensor *tensor, void *data) {
    sv_storage storage = {.dtype = tensor->dtype, .role = tensor->role, .data = data};
    return sv_layout_add_like(state, grid, tensor, &storage);
}
