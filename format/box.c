#include "format/box.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool sv_shape_bytes(uint32_t ndim, const uint64_t *shape, size_t element_bytes, uint64_t *bytes) {
    uint64_t total = element_bytes;
    bool empty = false;
    for (uint32_t axis = 0; axis < ndim; axis++) {
        empty |= shape[axis] == 0;
        if (shape[axis] > 0 && __builtin_mul_overflow(total, shape[axis], &total))
            return false;
    }
    *bytes = empty ? 0 : total;
    return total <= INT64_MAX && *bytes <= SV_MAX_TENSOR_BYTES;
}

uint64_t sv_volume(uint32_t ndim, const uint64_t *extent) {
    uint64_t volume = 1;
    for (uint32_t axis = 0; axis < ndim; axis++)
        volume *= extent[axis];
    return volume;
}

void sv_box_set(sv_box *box, uint32_t ndim, const uint64_t *offset, const uint64_t *extent) {
    box->ndim = ndim;
    for (uint32_t axis = 0; axis < ndim; axis++) {
        box->offset[axis] = offset ? offset[axis] : 0;
        box->extent[axis] = extent[axis];
    }
}

bool sv_box_fits(const sv_box *box, const uint64_t *shape) {
    for (uint32_t axis = 0; axis < box->ndim; axis++) {
        if (box->offset[axis] > shape[axis] || box->extent[axis] > shape[axis] - box->offset[axis])
            return false;
    }
    return true;
}

bool sv_box_intersect(const sv_box *a, const sv_box *b, sv_box *common) {
    common->ndim = a->ndim;
    for (uint32_t axis = 0; axis < a->ndim; axis++) {
        uint64_t start = SV_MAX(a->offset[axis], b->offset[axis]);
        uint64_t end = SV_MIN(a->offset[axis] + a->extent[axis], b->offset[axis] + b->extent[axis]);
        if (start >= end)
            return false;
        common->offset[axis] = start;
        common->extent[axis] = end - start;
    }
    return true;
}

uint64_t sv_box_position(const sv_box *box, const uint64_t *at) {
    uint64_t position = 0;
    for (uint32_t axis = 0; axis < box->ndim; axis++)
        position = position * box->extent[axis] + (at[axis] - box->offset[axis]);
    return position;
}

/* The largest box that starts at row-major `start` and is a run of at most `count` elements. */
static uint64_t leading_box(const sv_box *box, uint64_t start, uint64_t count, sv_box *out) {
    uint64_t inner = 1;
    bool whole = true;
    out->ndim = box->ndim;
    for (uint32_t axis = box->ndim; axis-- > 0;) {
        uint64_t index = start % box->extent[axis];
        start /= box->extent[axis];
        uint64_t fitting = SV_MIN(box->extent[axis] - index, count / inner);
        out->offset[axis] = box->offset[axis] + index;
        out->extent[axis] = whole ? fitting : 1;
        inner *= out->extent[axis];
        whole &= out->extent[axis] == box->extent[axis];
    }
    return inner;
}

size_t sv_box_split_flat(const sv_box *box, uint64_t start, uint64_t count, sv_box *boxes) {
    size_t made = 0;
    while (count > 0) {
        uint64_t taken = leading_box(box, start, count, &boxes[made++]);
        start += taken;
        count -= taken;
    }
    return made;
}

const uint64_t *sv_box_keep(const sv_box *box, sv_arena *arena) {
    uint64_t *bounds = sv_arena_alloc(arena, 2 * (size_t)box->ndim, sizeof *bounds);
    for (uint32_t axis = 0; bounds && axis < box->ndim; axis++) {
        bounds[axis] = box->offset[axis];
        bounds[box->ndim + axis] = box->extent[axis];
    }
    return bounds;
}

void sv_box_from_bounds(sv_box *box, uint32_t ndim, const uint64_t *bounds) {
    sv_box_set(box, ndim, bounds, bounds + ndim);
}

sv_cut sv_cut_of(const sv_box *box, size_t element_bytes, uint64_t most_bytes) {
    uint64_t inner_bytes = element_bytes;
    for (uint32_t axis = box->ndim; axis-- > 0;) {
        if (inner_bytes * box->extent[axis] > most_bytes) {
            uint64_t step = most_bytes / inner_bytes;
            uint64_t per_line = (box->extent[axis] + step - 1) / step;
            return (sv_cut){axis, step, per_line, per_line * sv_volume(axis, box->extent)};
        }
        inner_bytes *= box->extent[axis];
    }
    return (sv_cut){.count = 1};
}

void sv_cut_part(const sv_cut *cut, const sv_box *box, uint64_t index, sv_box *part) {
    sv_box_set(part, box->ndim, box->offset, box->extent);
    if (cut->count == 1)
        return;
    uint64_t start = index % cut->per_line * cut->step;
    part->offset[cut->axis] += start;
    part->extent[cut->axis] = SV_MIN(cut->step, box->extent[cut->axis] - start);
    index /= cut->per_line;
    for (uint32_t axis = cut->axis; axis-- > 0;) {
        part->offset[axis] += index % box->extent[axis];
        part->extent[axis] = 1;
        index /= box->extent[axis];
    }
}

static sv_box_text describe(uint32_t ndim, const uint64_t *offset, const uint64_t *extent) {
    sv_box_text out = {"["};
    char *at = out.text + 1;
    const char *end = out.text + sizeof out.text;
    for (uint32_t axis = 0; axis < ndim; axis++) {
        at += snprintf(at, (size_t)(end - at), "%s", axis ? ", " : "");
        if (offset)
            at += snprintf(at, (size_t)(end - at), "%" PRIu64 ":", offset[axis]);
        at += snprintf(at, (size_t)(end - at), "%" PRIu64,
                       extent[axis] + (offset ? offset[axis] : 0));
    }
    memcpy(at, "]", 2);
    return out;
}

sv_box_text sv_box_describe(const sv_box *box) {
    return describe(box->ndim, box->offset, box->extent);
}

sv_box_text sv_shape_describe(uint32_t ndim, const uint64_t *shape) {
    return describe(ndim, NULL, shape);
}
