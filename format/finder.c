#include "format/finder.h"

/* Sorting the pieces costs about as much as this many passes over them. */
enum { QUERIES_BEFORE_SORTING = 16 };

/* The axis along which the pieces lie least on top of each other. */
static uint32_t best_axis(const sv_stored_tensor *stored) {
    const sv_tensor *tensor = &stored->info.tensor;
    double depths[SV_MAX_DIMS] = {0};
    uint32_t best = 0;
    for (uint32_t axis = 0; axis < tensor->ndim; axis++) {
        for (size_t i = 0; i < stored->info.piece_count; i++)
            depths[axis] += (double)stored->pieces[i].bounds[tensor->ndim + axis];
        depths[axis] /= (double)tensor->shape[axis];
        best = depths[axis] < depths[best] ? axis : best;
    }
    return best;
}

static int by_start(const void *a, const void *b) {
    uint64_t first = ((const sv_span *)a)->start;
    uint64_t second = ((const sv_span *)b)->start;
    return (first > second) - (first < second);
}

static sv_status sort_pieces(sv_finder *finder) {
    const sv_stored_tensor *stored = finder->tensor;
    uint32_t axis = finder->axis = best_axis(stored);
    size_t count = stored->info.piece_count;
    SV_TRY(SV_RESERVE(&finder->spans, count));
    sv_span *spans = finder->spans.items;
    for (size_t i = 0; i < count; i++) {
        const uint64_t *bounds = stored->pieces[i].bounds;
        spans[i] = (sv_span){bounds[axis], bounds[axis] + bounds[stored->info.tensor.ndim + axis],
                             &stored->pieces[i]};
    }
    qsort(spans, count, sizeof *spans, by_start);
    for (size_t i = 1; i < count; i++)
        spans[i].reach = SV_MAX(spans[i].reach, spans[i - 1].reach);
    finder->spans.count = count;
    return SV_OK;
}

static sv_status consider(sv_finder *finder, const sv_piece *piece, const sv_box *box) {
    sv_box common;
    sv_box_from_bounds(&common, box->ndim, piece->bounds);
    return sv_box_intersect(&common, box, &common) ? SV_PUSH(&finder->found, piece) : SV_OK;
}

static sv_status search_sorted(sv_finder *finder, const sv_box *box) {
    const sv_span *spans = finder->spans.items;
    uint64_t start = box->offset[finder->axis];
    uint64_t end = start + box->extent[finder->axis];
    size_t first = 0;
    for (size_t beyond = finder->spans.count; first < beyond;) {
        size_t middle = first + (beyond - first) / 2;
        if (spans[middle].reach <= start)
            first = middle + 1;
        else
            beyond = middle;
    }
    for (size_t i = first; i < finder->spans.count && spans[i].start < end; i++)
        SV_TRY(consider(finder, spans[i].piece, box));
    return SV_OK;
}

sv_status sv_finder_find(sv_finder *finder, const sv_stored_tensor *tensor, const sv_box *box) {
    if (tensor != finder->tensor)
        finder->query_count = finder->spans.count = 0;
    finder->tensor = tensor;
    finder->found.count = 0;
    if (finder->query_count++ == QUERIES_BEFORE_SORTING && box->ndim > 0 &&
        tensor->info.piece_count > 1)
        SV_TRY(sort_pieces(finder));
    if (finder->spans.count > 0)
        return search_sorted(finder, box);
    for (size_t i = 0; i < tensor->info.piece_count; i++)
        SV_TRY(consider(finder, &tensor->pieces[i], box));
    return SV_OK;
}

void sv_finder_free(sv_finder *finder) {
    free(finder->found.items);
    free(finder->spans.items);
}
