/* Sweeps one axis. Between two neighbouring edges the boxes that are open must cover the remaining
 * axes, which is the same problem with one axis fewer. */
#include "format/cover.h"

#include <string.h>

typedef struct sweep {
    const uint64_t *shape;
    sv_box slab; /* the part of the tensor being looked at */
} sweep;

static int by_start(const void *a, const void *b, void *axis) {
    uint64_t first = (*(const uint64_t *const *)a)[*(uint32_t *)axis];
    uint64_t second = (*(const uint64_t *const *)b)[*(uint32_t *)axis];
    return (first > second) - (first < second);
}

static uint64_t end_of(const sweep *at, const uint64_t *bounds, uint32_t axis) {
    return bounds[axis] + bounds[at->slab.ndim + axis];
}

static sv_status sweep_axis(sweep *at, uint32_t axis, const uint64_t **boxes, size_t count) {
    if (count == 0)
        return sv_fail(SV_ERR_INVALID, "the regions leave a hole: no rank holds %s",
                       sv_box_describe(&at->slab).text);
    if (axis == at->slab.ndim)
        return count == 1 ? SV_OK
                          : sv_fail(SV_ERR_INVALID,
                                    "the regions overlap at %s (replicas must be equal regions)",
                                    sv_box_describe(&at->slab).text);

    qsort_r(boxes, count, sizeof *boxes, by_start, &axis);
    /* The open boxes are kept at the front of `boxes`, by swapping, so none is lost. */
    size_t open = 0;
    size_t next = 0;
    for (uint64_t start = 0, end; start < at->shape[axis]; start = end) {
        for (; next < count && boxes[next][axis] == start; next++, open++) {
            const uint64_t *opened = boxes[next];
            boxes[next] = boxes[open];
            boxes[open] = opened;
        }
        end = next < count ? boxes[next][axis] : at->shape[axis];
        for (size_t i = 0; i < open; i++)
            end = SV_MIN(end, end_of(at, boxes[i], axis));
        at->slab.offset[axis] = start;
        at->slab.extent[axis] = end - start;
        SV_TRY(sweep_axis(at, axis + 1, boxes, open));
        for (size_t i = open; i-- > 0;) {
            const uint64_t *closed = boxes[i];
            if (end_of(at, closed, axis) == end) {
                boxes[i] = boxes[--open];
                boxes[open] = closed;
            }
        }
    }
    at->slab.offset[axis] = 0;
    at->slab.extent[axis] = at->shape[axis];
    return SV_OK;
}

sv_status sv_cover_check(uint32_t ndim, const uint64_t *shape, const uint64_t **boxes,
                         size_t count) {
    uint64_t volume = sv_volume(ndim, shape);
    if (volume == 0 || (count == 1 && sv_volume(ndim, boxes[0] + ndim) == volume))
        return SV_OK;
    sweep at = {.shape = shape};
    sv_box_set(&at.slab, ndim, NULL, shape);
    return sweep_axis(&at, 0, boxes, count);
}
