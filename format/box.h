/* Boxes of a tensor. Volumes cannot overflow once sv_shape_bytes has accepted the shape. */
#ifndef SV_FORMAT_BOX_H
#define SV_FORMAT_BOX_H

#include "format/memory.h"

#define SV_MAX_TENSOR_BYTES (UINT64_C(1) << 46)
/* A flat range is at most this many boxes. */
#define SV_MAX_FLAT_BOXES (2 * SV_MAX_DIMS)

typedef struct sv_box {
    uint32_t ndim;
    uint64_t offset[SV_MAX_DIMS];
    uint64_t extent[SV_MAX_DIMS];
} sv_box;

/* False if the tensor would be larger than the limit. */
bool sv_shape_bytes(uint32_t ndim, const uint64_t *shape, size_t element_bytes, uint64_t *bytes);
uint64_t sv_volume(uint32_t ndim, const uint64_t *extent);

/* A NULL `offset` is the origin. */
void sv_box_set(sv_box *box, uint32_t ndim, const uint64_t *offset, const uint64_t *extent);
bool sv_box_fits(const sv_box *box, const uint64_t *shape);
/* False if they share no element. `common` may be `a` or `b`. */
bool sv_box_intersect(const sv_box *a, const sv_box *b, sv_box *common);
/* Where the element `at` comes in the box's row-major order. */
uint64_t sv_box_position(const sv_box *box, const uint64_t *at);
/* Writes `count` row-major elements from `start` as boxes, in order, and returns how many. */
size_t sv_box_split_flat(const sv_box *box, uint64_t start, uint64_t count, sv_box *boxes);

/* "Bounds" are a box kept compactly: `ndim` offsets, then `ndim` extents. */
const uint64_t *sv_box_keep(const sv_box *box, sv_arena *arena);
void sv_box_from_bounds(sv_box *box, uint32_t ndim, const uint64_t *bounds);

/* Cuts a non-empty box into parts that follow each other in row-major order. */
typedef struct sv_cut {
    uint32_t axis;     /* axes before it are cut into single indexes, those after it not at all */
    uint64_t step;     /* indexes of `axis` in a part */
    uint64_t per_line; /* parts along `axis` */
    uint64_t count;
} sv_cut;

sv_cut sv_cut_of(const sv_box *box, size_t element_bytes, uint64_t most_bytes);
void sv_cut_part(const sv_cut *cut, const sv_box *box, uint64_t index, sv_box *part);

typedef struct sv_box_text {
    char text[SV_MAX_DIMS * 44 + 4];
} sv_box_text;

/* "[0:512, 0:768]" */
sv_box_text sv_box_describe(const sv_box *box);
/* "[512, 768]" */
sv_box_text sv_shape_describe(uint32_t ndim, const uint64_t *shape);

#endif
