#include "recovery/layout/local.h"

#include <string.h>

#include "format/box.h"

sv_status sv_layout_blame(sv_status status, const sv_tensor *tensor) {
    if (status == SV_OK || !tensor->name)
        return status;
    return sv_fail_within(status, "tensor \"%s\"", tensor->name);
}

static sv_status count_elements(uint32_t ndim, const uint64_t *shape, uint64_t *count) {
    if (ndim > SV_MAX_DIMS || (ndim && !shape))
        return sv_fail(SV_ERR_INVALID, "it needs a shape of at most %d axes", SV_MAX_DIMS);
    uint64_t bound = 1; /* as if no axis were empty, so that strides fit as well */
    *count = 1;
    for (uint32_t i = 0; i < ndim; i++) {
        if (__builtin_mul_overflow(bound, SV_MAX(shape[i], 1), &bound) ||
            bound > SV_RULE_MAX_LENGTH)
            return sv_fail(SV_ERR_INVALID, "it has more than 2^60 elements");
        *count *= shape[i];
    }
    return SV_OK;
}

static sv_status find_axis(const sv_split *cut, uint32_t ndim, uint32_t *axis) {
    int64_t index = cut->axis < 0 ? cut->axis + ndim : cut->axis;
    if (index < 0 || index >= ndim)
        return sv_fail(SV_ERR_INVALID, "its rule splits axis %jd, but it has %u %s",
                       (intmax_t)cut->axis, ndim, ndim == 1 ? "axis" : "axes");
    *axis = (uint32_t)index;
    return SV_OK;
}

/* `inner` cuts what `outer` left. */
static sv_status compose(const sv_axis *outer, const sv_axis *inner, sv_axis *result) {
    result->length = inner->length;
    for (size_t i = 0; i < inner->spans.count; i++) {
        sv_span kept = inner->spans.items[i];
        for (size_t j = 0; j < outer->spans.count; j++) {
            sv_span held = outer->spans.items[j];
            uint64_t start = SV_MAX(kept.logical, held.local);
            uint64_t end = SV_MIN(kept.logical + kept.count, held.local + held.count);
            if (start < end)
                SV_TRY(SV_PUSH(&result->spans,
                               (sv_span){held.logical + start - held.local,
                                         kept.local + start - kept.logical, end - start}));
        }
    }
    return SV_OK;
}

static sv_status apply_cut(sv_local *local, const sv_grid *grid, const sv_split *cut,
                           sv_over over) {
    uint32_t index;
    SV_TRY(find_axis(cut, local->ndim, &index));
    sv_axis *axis = &local->axes[index], inner = {0}, result = {0};
    sv_status status = sv_axis_cut(cut, grid, over, axis->length, &inner);
    if (status == SV_OK)
        status = compose(axis, &inner, &result);
    if (over == SV_OVER_TP)
        local->shared_over_tp = inner.shared;
    free(inner.spans.items);
    free(axis->spans.items);
    *axis = result;
    return status == SV_OK ? SV_OK : sv_fail_within(status, "axis %u", index);
}

sv_status sv_local_init(sv_local *local, const sv_grid *grid, const sv_tensor *tensor,
                        const sv_rule *rule) {
    *local = (sv_local){.shared_over_tp = grid->tp > 1};
    SV_TRY(count_elements(tensor->ndim, tensor->shape, &local->element_count));
    local->ndim = tensor->ndim;
    for (uint32_t i = 0; i < local->ndim; i++) {
        local->axes[i].length = tensor->shape[i];
        SV_TRY(SV_PUSH(&local->axes[i].spans, (sv_span){0, 0, tensor->shape[i]}));
    }
    for (sv_over over = 0; over < SV_OVER_COUNT; over++)
        if (rule->cuts[over].present)
            SV_TRY(apply_cut(local, grid, &rule->cuts[over], over));
    uint64_t shape[SV_MAX_DIMS];
    for (uint32_t i = 0; i < local->ndim; i++)
        shape[i] = local->axes[i].length;
    return count_elements(local->ndim, shape, &local->element_count);
}

void sv_local_free(sv_local *local) {
    for (uint32_t i = 0; i < local->ndim; i++)
        free(local->axes[i].spans.items);
    local->ndim = 0;
}

/* Appends what a box of the local tensor holds: one part for each choice of a span on each axis. */
static sv_status add_box(const sv_local *local, const sv_box *box, const sv_layout_part *origin,
                         sv_part_list *parts) {
    size_t first = parts->count;
    SV_TRY(SV_PUSH(parts, *origin));
    for (uint32_t axis = 0; axis < local->ndim; axis++) {
        size_t stems = parts->count - first;
        for (size_t i = 0; i < local->axes[axis].spans.count; i++) {
            sv_span span = local->axes[axis].spans.items[i];
            uint64_t start = SV_MAX(span.local, box->offset[axis]);
            uint64_t end = SV_MIN(span.local + span.count, box->offset[axis] + box->extent[axis]);
            for (size_t stem = 0; start < end && stem < stems; stem++) {
                sv_layout_part part = parts->items[first + stem];
                part.offset[axis] = span.logical + start - span.local;
                part.extent[axis] = end - start;
                part.start += start * (uint64_t)part.strides[axis];
                SV_TRY(SV_PUSH(parts, part));
            }
        }
        parts->count -= stems;
        memmove(parts->items + first, parts->items + first + stems,
                (parts->count - first) * sizeof(sv_layout_part));
    }
    return SV_OK;
}

sv_status sv_local_parts(const sv_local *local, sv_range range, const sv_layout_part *first,
                         sv_part_list *parts) {
    sv_layout_part origin = *first;
    origin.start -= range.start; /* may wrap: each box adds at least as much again */
    sv_box whole = {.ndim = local->ndim}, boxes[SV_MAX_FLAT_BOXES];
    uint64_t stride = 1;
    for (uint32_t axis = local->ndim; axis--; stride *= local->axes[axis].length) {
        origin.strides[axis] = (int64_t)stride;
        whole.extent[axis] = local->axes[axis].length;
    }
    size_t count = sv_box_split_flat(&whole, range.start, range.count, boxes);
    for (size_t i = 0; i < count; i++)
        SV_TRY(add_box(local, &boxes[i], &origin, parts));
    return SV_OK;
}

sv_status sv_layout_local_shape(const sv_grid *grid, const sv_tensor *tensor, uint64_t *shape,
                                uint64_t *element_count) {
    sv_grid full;
    sv_rule rule;
    sv_local local;
    SV_TRY(sv_grid_resolve(grid, &full));
    SV_TRY(sv_layout_blame(sv_rule_parse(tensor->layout, &rule), tensor));
    sv_status status = sv_local_init(&local, &full, tensor, &rule);
    for (uint32_t i = 0; status == SV_OK && shape && i < local.ndim; i++)
        shape[i] = local.axes[i].length;
    if (element_count)
        *element_count = local.element_count;
    sv_local_free(&local);
    return sv_layout_blame(status, tensor);
}

static sv_status undo_cuts(const sv_grid *grid, const sv_tensor *local, uint64_t *shape) {
    sv_rule rule;
    uint64_t count;
    SV_TRY(sv_rule_parse(local->layout, &rule));
    SV_TRY(count_elements(local->ndim, local->shape, &count));
    /* Where the first cut of an axis states its size, the later cuts of it need not be undone. */
    bool cut_before[SV_MAX_DIMS] = {0}, needed[SV_OVER_COUNT] = {0};
    uint32_t axes[SV_OVER_COUNT] = {0};
    for (sv_over over = 0; over < SV_OVER_COUNT; over++) {
        if (!rule.cuts[over].present)
            continue;
        SV_TRY(find_axis(&rule.cuts[over], local->ndim, &axes[over]));
        needed[over] = !cut_before[axes[over]];
        cut_before[axes[over]] |= rule.cuts[over].size != 0;
    }
    for (uint32_t i = 0; i < local->ndim; i++)
        shape[i] = local->shape[i];
    for (sv_over over = SV_OVER_COUNT; over--;)
        if (needed[over])
            SV_TRY(sv_axis_whole_length(&rule.cuts[over], grid, over, shape[axes[over]],
                                        &shape[axes[over]]));
    return SV_OK;
}

sv_status sv_layout_logical_shape(const sv_grid *grid, const sv_tensor *local, uint64_t *shape) {
    sv_grid full;
    uint64_t whole[SV_MAX_DIMS] = {0}, again[SV_MAX_DIMS] = {0};
    SV_TRY(sv_grid_resolve(grid, &full));
    SV_TRY(sv_layout_blame(undo_cuts(&full, local, whole), local));
    sv_tensor logical = *local;
    logical.shape = whole;
    SV_TRY(sv_layout_local_shape(&full, &logical, again, NULL));
    for (uint32_t i = 0; i < local->ndim; i++) {
        if (again[i] != local->shape[i])
            return sv_layout_blame(
                sv_fail(SV_ERR_INVALID, "axis %u has length %ju, but \"%s\" gives this rank %ju", i,
                        (uintmax_t)local->shape[i], local->layout, (uintmax_t)again[i]),
                local);
        shape[i] = whole[i];
    }
    return SV_OK;
}
