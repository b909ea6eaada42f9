#include "store/state.h"

#include <stdio.h>
#include <string.h>

#include "format/text.h"

sv_status sv_state_new(sv_state **state) {
    *state = calloc(1, sizeof **state);
    return *state ? SV_OK : sv_fail_memory();
}

void sv_state_clear(sv_state *state) {
    for (size_t i = 0; i < state->values.count; i++)
        free((void *)state->values.items[i].value.data);
    free(state->tensors.items);
    free(state->blocks.items);
    free(state->values.items);
    free(state->metrics.items);
    sv_table_free(&state->tensor_names);
    sv_table_free(&state->value_names);
    sv_table_free(&state->metric_names);
    sv_arena_free(&state->arena);
    *state = (sv_state){.hooks = state->hooks};
}

void sv_state_free(sv_state *state) {
    if (state)
        sv_state_clear(state);
    free(state);
}

void sv_state_set_hooks(sv_state *state, const sv_hooks *hooks) {
    state->hooks = hooks ? *hooks : (sv_hooks){0};
}

bool sv_tensors_alike(const sv_tensor *a, const sv_tensor *b) {
    return a->dtype == b->dtype && a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, a->ndim * sizeof *a->shape) == 0);
}

sv_tensor_text sv_tensor_describe(const sv_tensor *tensor) {
    sv_tensor_text out;
    (void)snprintf(out.text, sizeof out.text, "%.12s %s", sv_dtype_name(tensor->dtype),
                   sv_shape_describe(tensor->ndim, tensor->shape).text);
    return out;
}

static sv_status check_text(const char *what, const char *text) {
    size_t length = text ? strnlen(text, SV_MAX_NAME_BYTES + 1) : 0;
    if (length > SV_MAX_NAME_BYTES)
        return sv_fail(SV_ERR_INVALID, "its %s is longer than the limit of %d bytes", what,
                       SV_MAX_NAME_BYTES);
    if (!sv_text_is_utf8(text, length))
        return sv_fail(SV_ERR_INVALID, "its %s is not UTF-8", what);
    return SV_OK;
}

static sv_status check_labels(const char *name, sv_role role, const char *parameter) {
    if (!name || !*name)
        return sv_fail(SV_ERR_INVALID, "its name is empty");
    if (!sv_role_name(role))
        return sv_fail(SV_ERR_INVALID, "unknown role %d", (int)role);
    SV_TRY(check_text("name", name));
    return check_text("parameter", parameter);
}

static sv_status check_tensor(const sv_tensor *tensor) {
    SV_TRY(check_labels(tensor->name, tensor->role, tensor->parameter));
    SV_TRY(check_text("layout", tensor->layout));
    size_t element_bytes = sv_dtype_size(tensor->dtype);
    if (element_bytes == 0)
        return sv_fail(SV_ERR_INVALID, "unknown dtype %d", (int)tensor->dtype);
    if (tensor->ndim > SV_MAX_DIMS)
        return sv_fail(SV_ERR_INVALID, "%u dimensions: the limit is %d", tensor->ndim, SV_MAX_DIMS);
    if (tensor->ndim > 0 && !tensor->shape)
        return sv_fail(SV_ERR_INVALID, "its shape is NULL");
    uint64_t bytes;
    if (!sv_shape_bytes(tensor->ndim, tensor->shape, element_bytes, &bytes))
        return sv_fail(SV_ERR_INVALID, "%s is larger than the limit of 64 TiB",
                       sv_tensor_describe(tensor).text);
    return SV_OK;
}

/* Replaces a borrowed text with the state's own copy. An empty one becomes NULL. */
static sv_status keep_text(sv_state *state, const char **text) {
    if (!*text || !**text) {
        *text = NULL;
        return SV_OK;
    }
    *text = sv_arena_text(&state->arena, *text);
    return *text ? SV_OK : SV_ERR_NO_MEMORY;
}

/* Keeps `*name`, and enters it as that of item `index`. */
static sv_status enter_name(sv_state *state, sv_table *names, const char **name, size_t index) {
    size_t found;
    *name = sv_arena_text(&state->arena, *name);
    return *name ? sv_table_add(names, sv_text_key(*name, 0), index, &found) : SV_ERR_NO_MEMORY;
}

static sv_status keep_tensor(sv_state *state, sv_tensor tensor) {
    SV_TRY(keep_text(state, &tensor.parameter));
    SV_TRY(keep_text(state, &tensor.layout));
    tensor.shape = sv_arena_copy(&state->arena, tensor.shape, tensor.ndim * sizeof *tensor.shape);
    if (!tensor.shape)
        return SV_ERR_NO_MEMORY;
    SV_TRY(SV_RESERVE(&state->tensors, 1));
    SV_TRY(enter_name(state, &state->tensor_names, &tensor.name, state->tensors.count));
    return SV_PUSH(&state->tensors, tensor);
}

static sv_status add_shard(sv_state *state, const sv_shard *shard) {
    const sv_tensor *tensor = &shard->tensor;
    SV_TRY(check_tensor(tensor));
    size_t index = sv_table_find(&state->tensor_names, sv_text_key(tensor->name, 0));
    if (index != SV_ABSENT) {
        const sv_tensor *known = &state->tensors.items[index];
        if (!sv_tensors_alike(known, tensor))
            return sv_fail(SV_ERR_INVALID, "it was added as %s, and now as %s",
                           sv_tensor_describe(known).text, sv_tensor_describe(tensor).text);
        if (known->per_rank != tensor->per_rank)
            return sv_fail(SV_ERR_INVALID, "only some of its shards are per-rank");
        return sv_blocks_add(&state->blocks, &state->arena, (uint32_t)index, shard);
    }
    size_t before = state->blocks.count;
    SV_TRY(sv_blocks_add(&state->blocks, &state->arena, (uint32_t)state->tensors.count, shard));
    sv_status status = keep_tensor(state, *tensor);
    if (status != SV_OK)
        state->blocks.count = before;
    return status;
}

static sv_status fail_about(sv_status status, const char *what, const char *name) {
    if (status == SV_ERR_INVALID)
        sv_error_prefix("%s \"%.200s\"", what, name ? name : "");
    return status;
}

sv_status sv_state_add(sv_state *state, const sv_shard *shards, size_t count) {
    SV_TRY(sv_table_reserve(&state->tensor_names, count));
    for (size_t i = 0; i < count; i++)
        SV_TRY(fail_about(add_shard(state, &shards[i]), "tensor", shards[i].tensor.name));
    return SV_OK;
}

/* The value without the fields that its type does not use. */
static sv_status check_value(const sv_value *given, sv_value *value) {
    SV_TRY(check_labels(given->name, given->role, given->parameter));
    *value = (sv_value){.name = given->name,
                        .type = given->type,
                        .role = given->role,
                        .parameter = given->parameter,
                        .per_rank = given->per_rank};
    switch (given->type) {
    case SV_VALUE_NULL:
        return SV_OK;
    case SV_VALUE_BOOL:
    case SV_VALUE_INT:
        value->integer = given->type == SV_VALUE_INT ? given->integer : given->integer != 0;
        return SV_OK;
    case SV_VALUE_FLOAT:
        value->real = given->real;
        return SV_OK;
    case SV_VALUE_TEXT:
    case SV_VALUE_BYTES:
        value->size = given->size;
        if (given->size > SV_MAX_VALUE_BYTES)
            return sv_fail(SV_ERR_INVALID, "it is larger than 256 MiB. Save it as a tensor.");
        if (given->size > 0 && !given->data)
            return sv_fail(SV_ERR_INVALID, "its data is NULL");
        if (given->type == SV_VALUE_TEXT && !sv_text_is_utf8(given->data, given->size))
            return sv_fail(SV_ERR_INVALID, "its text is not UTF-8");
        return SV_OK;
    }
    return sv_fail(SV_ERR_INVALID, "unknown type %d", (int)given->type);
}

/* Finds or adds the value's place, and gives the value the state's own texts. */
static sv_status place_value(sv_state *state, sv_value *value, sv_value **place) {
    size_t index = sv_table_find(&state->value_names, sv_text_key(value->name, 0));
    const sv_value *old = index == SV_ABSENT ? NULL : &state->values.items[index].value;
    if (old && old->parameter && value->parameter && !strcmp(old->parameter, value->parameter))
        value->parameter = old->parameter;
    else
        SV_TRY(keep_text(state, &value->parameter));
    if (old) {
        value->name = old->name;
    } else {
        index = state->values.count;
        SV_TRY(SV_RESERVE(&state->values, 1));
        SV_TRY(enter_name(state, &state->value_names, &value->name, index));
        SV_TRY(SV_PUSH(&state->values, (sv_value_info){0}));
    }
    *place = &state->values.items[index].value;
    return SV_OK;
}

sv_status sv_state_set(sv_state *state, const sv_value *given) {
    sv_value value;
    SV_TRY(fail_about(check_value(given, &value), "value", given->name));
    void *data = NULL;
    if (value.size > 0) {
        data = malloc(value.size);
        if (!data)
            return sv_fail_memory();
        value.data = memcpy(data, given->data, value.size);
    }
    sv_value *place;
    sv_status status = place_value(state, &value, &place);
    if (status != SV_OK) {
        free(data);
        return status;
    }
    free((void *)place->data);
    *place = value;
    return SV_OK;
}

sv_status sv_state_set_int(sv_state *state, const char *name, int64_t value) {
    return sv_state_set(state, &(sv_value){.name = name, .type = SV_VALUE_INT, .integer = value});
}

sv_status sv_state_set_float(sv_state *state, const char *name, double value) {
    return sv_state_set(state, &(sv_value){.name = name, .type = SV_VALUE_FLOAT, .real = value});
}

sv_status sv_state_set_text(sv_state *state, const char *name, const char *value) {
    size_t size = value ? strlen(value) : 0;
    return sv_state_set(
        state, &(sv_value){.name = name, .type = SV_VALUE_TEXT, .data = value, .size = size});
}

sv_status sv_state_set_metric(sv_state *state, const char *name, double value) {
    SV_TRY(fail_about(check_labels(name, SV_ROLE_OTHER, NULL), "metric", name));
    size_t index = sv_table_find(&state->metric_names, sv_text_key(name, 0));
    if (index != SV_ABSENT) {
        state->metrics.items[index].value = value;
        return SV_OK;
    }
    if (state->metrics.count == SV_MAX_METRICS)
        return sv_fail(SV_ERR_INVALID, "more than %d metrics", SV_MAX_METRICS);
    SV_TRY(SV_RESERVE(&state->metrics, 1));
    SV_TRY(enter_name(state, &state->metric_names, &name, state->metrics.count));
    return SV_PUSH(&state->metrics, (sv_metric){name, value});
}

static sv_status copy_contents(const sv_state *state, sv_state *clone) {
    SV_TRY(sv_table_reserve(&clone->tensor_names, state->tensors.count));
    for (size_t i = 0; i < state->tensors.count; i++)
        SV_TRY(keep_tensor(clone, state->tensors.items[i]));
    for (size_t i = 0; i < state->blocks.count; i++) {
        sv_block block = state->blocks.items[i];
        size_t axes_bytes = block.ndim * sizeof(uint64_t);
        bool strided = block.strides;
        block.bounds = sv_arena_copy(&clone->arena, block.bounds, 2 * axes_bytes);
        if (strided)
            block.strides = sv_arena_copy(&clone->arena, block.strides, axes_bytes);
        if (!block.bounds || (strided && !block.strides))
            return SV_ERR_NO_MEMORY;
        SV_TRY(SV_PUSH(&clone->blocks, block));
    }
    for (size_t i = 0; i < state->values.count; i++)
        SV_TRY(sv_state_set(clone, &state->values.items[i].value));
    for (size_t i = 0; i < state->metrics.count; i++) {
        const sv_metric *metric = &state->metrics.items[i];
        SV_TRY(sv_state_set_metric(clone, metric->name, metric->value));
    }
    return SV_OK;
}

sv_status sv_state_clone(const sv_state *state, sv_state **clone) {
    SV_TRY(sv_state_new(clone));
    (*clone)->hooks = state->hooks;
    sv_status status = copy_contents(state, *clone);
    if (status != SV_OK) {
        sv_state_free(*clone);
        *clone = NULL;
    }
    return status;
}
