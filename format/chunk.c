#include "format/chunk.h"

#include <string.h>

#include "format/stream.h"
#include "format/vector/kernels.h"

enum { STRIP_COUNT = 8, NARROWEST_ROW_BYTES = 512 };

typedef struct strips {
    uint32_t count;
    uint32_t axis;
    uint64_t edges[STRIP_COUNT + 1]; /* indexes along `axis`, from the chunk's first */
    uint64_t rows;                   /* elements of the axes before `axis` */
    uint64_t cell_bytes;             /* of one index along `axis`, in one row */
} strips;

uint32_t sv_leaf_count(uint32_t chunk_bytes) {
    return (chunk_bytes + SV_LEAF_BYTES - 1) / SV_LEAF_BYTES;
}

uint32_t sv_leaf_size(uint32_t chunk_bytes, uint32_t leaf) {
    return SV_MIN(SV_LEAF_BYTES, chunk_bytes - leaf * SV_LEAF_BYTES);
}

static sv_leaves leaves_between(uint64_t first_byte, uint64_t last_byte) {
    return UINT64_MAX << first_byte / SV_LEAF_BYTES &
           UINT64_MAX >> (63 - last_byte / SV_LEAF_BYTES);
}

sv_leaves sv_all_leaves(uint32_t chunk_bytes) {
    return leaves_between(0, chunk_bytes - 1);
}

uint32_t sv_leaves_size(uint32_t chunk_bytes, sv_leaves leaves) {
    uint32_t last = (chunk_bytes - 1) / SV_LEAF_BYTES;
    uint32_t size = (uint32_t)__builtin_popcountll(leaves) * SV_LEAF_BYTES;
    return leaves >> last ? size - SV_LEAF_BYTES + sv_leaf_size(chunk_bytes, last) : size;
}

/* With one strip, only `count` is set. */
static strips strips_of(const sv_box *chunk, size_t element_bytes) {
    strips out = {.count = 1};
    if (sv_volume(chunk->ndim, chunk->extent) * element_bytes <= SV_LEAF_BYTES)
        return out;
    uint64_t cell_bytes = element_bytes;
    for (uint32_t axis = chunk->ndim; axis-- > 0;) {
        uint64_t extent = chunk->extent[axis];
        if (extent >= STRIP_COUNT && extent * cell_bytes >= NARROWEST_ROW_BYTES) {
            out = (strips){STRIP_COUNT, axis, {0}, sv_volume(axis, chunk->extent), cell_bytes};
            for (uint32_t i = 0; i <= STRIP_COUNT; i++)
                out.edges[i] = i * extent / STRIP_COUNT;
            break;
        }
        cell_bytes *= extent;
    }
    return out;
}

/* The part of a wanted box that lies in one strip. */
typedef struct overlap {
    sv_box strip, common;
    uint64_t strip_start; /* in the chunk's bytes */
    uint64_t first_byte;
} overlap;

static bool find_overlap(const strips *layout, uint32_t index, const sv_box *chunk,
                         size_t element_bytes, const sv_box *wanted, overlap *out) {
    sv_box_set(&out->strip, chunk->ndim, chunk->offset, chunk->extent);
    out->strip_start = 0;
    if (layout->count > 1) {
        out->strip.offset[layout->axis] += layout->edges[index];
        out->strip.extent[layout->axis] = layout->edges[index + 1] - layout->edges[index];
        out->strip_start = layout->edges[index] * layout->rows * layout->cell_bytes;
    }
    if (!sv_box_intersect(&out->strip, wanted, &out->common))
        return false;
    out->first_byte =
        out->strip_start + sv_box_position(&out->strip, out->common.offset) * element_bytes;
    return true;
}

void sv_chunk_gather(const sv_box *chunk, size_t element_bytes, const uint8_t *rows, uint8_t *out) {
    strips layout = strips_of(chunk, element_bytes);
    sv_copy_fn copy = sv_kernels_in_use()->copy_cold;
    if (layout.count == 1) {
        copy(out, rows, sv_volume(chunk->ndim, chunk->extent) * element_bytes);
        return;
    }
    /* Row by row, so that the caller's memory, which is cold, is read in order. */
    for (uint64_t row = 0; row < layout.rows; row++) {
        for (uint32_t i = 0; i < STRIP_COUNT; i++) {
            size_t width = (layout.edges[i + 1] - layout.edges[i]) * layout.cell_bytes;
            copy(out + layout.edges[i] * layout.rows * layout.cell_bytes + row * width, rows,
                 width);
            rows += width;
        }
    }
}

sv_leaves sv_chunk_leaves_for(const sv_box *chunk, size_t element_bytes, const sv_box *wanted) {
    strips layout = strips_of(chunk, element_bytes);
    sv_leaves leaves = 0;
    overlap part;
    for (uint32_t i = 0; i < layout.count; i++) {
        if (!find_overlap(&layout, i, chunk, element_bytes, wanted, &part))
            continue;
        uint64_t last[SV_MAX_DIMS];
        for (uint32_t axis = 0; axis < part.common.ndim; axis++)
            last[axis] = part.common.offset[axis] + part.common.extent[axis] - 1;
        leaves |= leaves_between(
            part.first_byte, part.strip_start + sv_box_position(&part.strip, last) * element_bytes);
    }
    return leaves;
}

static const uint8_t *locate(const uint8_t *bytes, sv_leaves present, uint64_t byte) {
    sv_leaves before = present & ~(UINT64_MAX << byte / SV_LEAF_BYTES);
    return bytes + (size_t)__builtin_popcountll(before) * SV_LEAF_BYTES + byte % SV_LEAF_BYTES;
}

/* Whether `wanted` is consecutive rows of the strips, each one run of bytes on both sides. */
static bool is_run_of_rows(const strips *layout, const sv_box *chunk, size_t element_bytes,
                           const sv_box *wanted, const sv_strided *to) {
    if (layout->count == 1)
        return false;
    bool several = false;
    for (uint32_t axis = 0; axis < chunk->ndim; axis++) {
        bool cut = wanted->extent[axis] != chunk->extent[axis];
        if (cut && (axis > layout->axis || (axis < layout->axis && several)))
            return false;
        several |= wanted->extent[axis] > 1;
    }
    return sv_strided_is_dense(to, wanted, layout->axis, element_bytes);
}

typedef struct segment {
    const uint8_t *from;
    size_t width, stride;
} segment;

/* Row by row, so that the caller's memory is written in order. */
static void scatter_rows(segment *segments, size_t count, uint32_t axis, const sv_box *wanted,
                         const sv_strided *to) {
    uint64_t index[SV_MAX_DIMS] = {0};
    uint8_t *row = to->data;
    uintptr_t alignment = (uintptr_t)row;
    for (uint32_t outer = 0; outer < axis; outer++)
        alignment |= (uintptr_t)to->strides[outer];
    for (size_t i = 0; i < count; i++)
        alignment |= segments[i].width;
    sv_copy_fn copy = sv_stream_copier(alignment);
    size_t done = 0;
    do {
        uint8_t *at = row;
        for (size_t i = 0; i < count; i++) {
            copy(at, segments[i].from + done * segments[i].stride, segments[i].width);
            at += segments[i].width;
        }
        done++;
    } while (sv_strided_step(to, wanted, axis, index, &row));
    sv_stream_fence();
}

void sv_chunk_scatter(const sv_box *chunk, size_t element_bytes, const uint8_t *bytes,
                      sv_leaves present, const sv_box *wanted, const sv_strided *to) {
    strips layout = strips_of(chunk, element_bytes);
    bool by_rows = is_run_of_rows(&layout, chunk, element_bytes, wanted, to);
    segment segments[STRIP_COUNT];
    size_t count = 0;
    overlap part;
    for (uint32_t i = 0; i < layout.count; i++) {
        if (!find_overlap(&layout, i, chunk, element_bytes, wanted, &part))
            continue;
        const uint8_t *first = locate(bytes, present, part.first_byte);
        if (by_rows) {
            segments[count++] =
                (segment){first, part.common.extent[layout.axis] * layout.cell_bytes,
                          part.strip.extent[layout.axis] * layout.cell_bytes};
            continue;
        }
        sv_strided from;
        sv_strided target = *to;
        sv_strided_dense(&from, first, &part.strip, element_bytes);
        sv_strided_narrow(&target, wanted, &part.common);
        sv_strided_copy(&target, &from, &part.common, element_bytes);
    }
    if (by_rows)
        scatter_rows(segments, count, layout.axis, wanted, to);
}
