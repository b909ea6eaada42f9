#include "format/strided.h"

#include <string.h>

enum { TRANSPOSE_TILE = 32 };

void sv_strided_dense(sv_strided *memory, const void *data, const sv_box *box,
                      size_t element_bytes) {
    memory->data = (uint8_t *)data;
    uint64_t stride = element_bytes;
    for (uint32_t axis = box->ndim; axis-- > 0;) {
        memory->strides[axis] = (int64_t)stride;
        stride *= box->extent[axis];
    }
}

void sv_strided_narrow(sv_strided *memory, const sv_box *outer, const sv_box *inner) {
    for (uint32_t axis = 0; axis < outer->ndim; axis++)
        memory->data +=
            (int64_t)(inner->offset[axis] - outer->offset[axis]) * memory->strides[axis];
}

/* The first axis of the longest run of bytes at the inner end of the box. */
static uint32_t first_dense_axis(const sv_strided *memory, const sv_box *box,
                                 size_t element_bytes) {
    uint64_t run = element_bytes;
    uint32_t axis = box->ndim;
    for (; axis > 0; axis--) {
        if (box->extent[axis - 1] != 1 && memory->strides[axis - 1] != (int64_t)run)
            break;
        run *= box->extent[axis - 1];
    }
    return axis;
}

bool sv_strided_is_dense(const sv_strided *memory, const sv_box *box, uint32_t first_axis,
                         size_t element_bytes) {
    return first_dense_axis(memory, box, element_bytes) <= first_axis;
}

bool sv_strided_step(const sv_strided *memory, const sv_box *box, uint32_t axes, uint64_t *index,
                     uint8_t **at) {
    for (uint32_t axis = axes; axis-- > 0;) {
        if (++index[axis] < box->extent[axis]) {
            *at += memory->strides[axis];
            return true;
        }
        index[axis] = 0;
        *at -= (int64_t)(box->extent[axis] - 1) * memory->strides[axis];
    }
    return false;
}

/* The two innermost axes that are not dense, each of whose cells is a run of bytes. */
typedef struct plane {
    int64_t rows, columns;
    int64_t to_row, to_column, from_row, from_column;
} plane;

/* Goes tile by tile, so that a transposed side uses the cache lines that it touches. */
static inline __attribute__((always_inline)) void copy_cells(uint8_t *to, const uint8_t *from,
                                                             const plane *p, size_t run) {
    for (int64_t top = 0; top < p->rows; top += TRANSPOSE_TILE)
        for (int64_t left = 0; left < p->columns; left += TRANSPOSE_TILE)
            for (int64_t row = top; row < SV_MIN(p->rows, top + TRANSPOSE_TILE); row++)
                for (int64_t at = left; at < SV_MIN(p->columns, left + TRANSPOSE_TILE); at++)
                    memcpy(to + row * p->to_row + at * p->to_column,
                           from + row * p->from_row + at * p->from_column, run);
}

/* The constant sizes turn each memcpy into one move. */
static void copy_plane(uint8_t *to, const uint8_t *from, plane cells, size_t run) {
    if (run == 1)
        copy_cells(to, from, &cells, 1);
    else if (run == 2)
        copy_cells(to, from, &cells, 2);
    else if (run == 4)
        copy_cells(to, from, &cells, 4);
    else if (run == 8)
        copy_cells(to, from, &cells, 8);
    else
        copy_cells(to, from, &cells, run);
}

void sv_strided_copy(const sv_strided *to, const sv_strided *from, const sv_box *box,
                     size_t element_bytes) {
    uint32_t to_axes = first_dense_axis(to, box, element_bytes);
    uint32_t from_axes = first_dense_axis(from, box, element_bytes);
    uint32_t axes = SV_MAX(to_axes, from_axes);
    size_t run = sv_volume(box->ndim - axes, box->extent + axes) * element_bytes;
    plane cells = {.rows = 1, .columns = 1};
    if (axes > 0) {
        cells.columns = (int64_t)box->extent[--axes];
        cells.to_column = to->strides[axes];
        cells.from_column = from->strides[axes];
    }
    if (axes > 0) {
        cells.rows = (int64_t)box->extent[--axes];
        cells.to_row = to->strides[axes];
        cells.from_row = from->strides[axes];
    }
    uint64_t to_index[SV_MAX_DIMS] = {0};
    uint64_t from_index[SV_MAX_DIMS] = {0};
    uint8_t *to_at = to->data;
    uint8_t *from_at = from->data;
    do
        copy_plane(to_at, from_at, cells, run);
    while (sv_strided_step(to, box, axes, to_index, &to_at) &&
           sv_strided_step(from, box, axes, from_index, &from_at));
}

void sv_strided_clear(const sv_strided *to, const sv_box *box, size_t element_bytes) {
    uint32_t axes = first_dense_axis(to, box, element_bytes);
    size_t run = sv_volume(box->ndim - axes, box->extent + axes) * element_bytes;
    uint64_t index[SV_MAX_DIMS] = {0};
    uint8_t *at = to->data;
    do
        memset(at, 0, run);
    while (sv_strided_step(to, box, axes, index, &at));
}
