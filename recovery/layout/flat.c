/* Flat buffers: where each parameter lies, and which boxes of it fall in a rank's part. */
#include <string.h>

#include "recovery/layout/local.h"

/* The buffer of one tp rank. Uneven splits make them differ. */
typedef struct buffer {
    uint64_t start, end; /* of the current parameter */
    uint64_t part_length;
} buffer;

typedef struct walk {
    sv_grid grid;
    sv_flat flat; /* with no count or alignment left at 0 */
    buffer *buffers;
    uint32_t buffer_count; /* one for each tp rank, or only this rank's */
    buffer *own;
    sv_rule rule; /* of the current parameter */
    sv_local local;
} walk;

static uint64_t round_up(uint64_t number, uint64_t multiple) {
    return (number + multiple - 1) / multiple * multiple;
}

static uint64_t part_length(const sv_flat *flat, uint64_t total) {
    return round_up(round_up(total, flat->parts) / flat->parts, flat->part_align);
}

static sv_status walk_init(walk *w, const sv_grid *grid, const sv_flat *flat, bool all_tp_ranks) {
    w->buffers = NULL;
    w->local.ndim = 0;
    SV_TRY(sv_grid_resolve(grid, &w->grid));
    w->flat = *flat;
    w->flat.parts = SV_MAX(flat->parts, 1);
    w->flat.parameter_align = SV_MAX(flat->parameter_align, 1);
    w->flat.part_align = SV_MAX(flat->part_align, 1);
    if (flat->part >= w->flat.parts)
        return sv_fail(SV_ERR_INVALID, "a flat buffer of %u parts has no part %u", w->flat.parts,
                       flat->part);
    if (flat->parameter_align > UINT32_MAX || flat->part_align > UINT32_MAX)
        return sv_fail(SV_ERR_INVALID, "a flat buffer's alignment must be below 2^32");
    all_tp_ranks &= w->flat.parts > 1 && !flat->per_parameter;
    w->buffer_count = all_tp_ranks ? w->grid.tp : 1;
    w->buffers = calloc(w->buffer_count, sizeof *w->buffers);
    if (!w->buffers)
        return sv_fail_memory();
    w->own = &w->buffers[all_tp_ranks ? w->grid.tp_rank : 0];
    return SV_OK;
}

static void walk_free(walk *w) {
    sv_local_free(&w->local);
    free(w->buffers);
}

static sv_status count_on(const walk *w, const sv_tensor *tensor, uint32_t index, uint64_t *count) {
    *count = w->local.element_count;
    if (&w->buffers[index] == w->own || w->rule.cuts[SV_OVER_TP].share == SV_SHARE_EVEN)
        return SV_OK;
    sv_grid grid = w->grid;
    grid.tp_rank = index;
    sv_local local;
    sv_status status = sv_local_init(&local, &grid, tensor, &w->rule);
    *count = local.element_count;
    sv_local_free(&local);
    return status;
}

static sv_status step_to(walk *w, const sv_tensor *tensor) {
    sv_local_free(&w->local);
    SV_TRY(sv_rule_parse(tensor->layout, &w->rule));
    SV_TRY(sv_local_init(&w->local, &w->grid, tensor, &w->rule));
    for (uint32_t i = 0; i < w->buffer_count; i++) {
        uint64_t count;
        SV_TRY(count_on(w, tensor, i, &count));
        buffer *b = &w->buffers[i];
        b->start = round_up(b->end, w->flat.parameter_align);
        b->end = b->start + (w->flat.per_parameter ? part_length(&w->flat, count) : count);
        if (b->end > SV_RULE_MAX_LENGTH)
            return sv_fail(SV_ERR_INVALID, "a flat buffer has at most 2^60 elements");
    }
    return SV_OK;
}

/* Sets each buffer's part length, and leaves the walk at its start. */
static sv_status measure(walk *w, uint64_t *offsets) {
    for (size_t i = 0; i < w->flat.parameter_count; i++) {
        const sv_tensor *tensor = &w->flat.parameters[i];
        SV_TRY(sv_layout_blame(step_to(w, tensor), tensor));
        if (offsets)
            offsets[i] = w->own->start;
    }
    for (uint32_t i = 0; i < w->buffer_count; i++) {
        uint64_t total = w->buffers[i].end;
        w->buffers[i] =
            (buffer){.part_length = w->flat.per_parameter ? total : part_length(&w->flat, total)};
    }
    return SV_OK;
}

sv_status sv_flat_size(const sv_grid *grid, const sv_flat *flat, uint64_t *part_elements,
                       uint64_t *offsets) {
    walk w;
    sv_status status = walk_init(&w, grid, flat, false);
    if (status == SV_OK)
        status = measure(&w, offsets);
    if (status == SV_OK && part_elements)
        *part_elements = w.own->part_length;
    walk_free(&w);
    return status;
}

/* The elements of the current local tensor that are in this part, and where in it they start. */
static sv_range held_range(const walk *w, uint64_t *place) {
    const buffer *own = w->own;
    uint64_t count = w->local.element_count;
    bool apart = w->flat.per_parameter;
    uint64_t width = apart ? own->end - own->start : own->part_length;
    uint64_t origin = apart ? 0 : own->start, low = width * w->flat.part;
    uint64_t start = SV_MAX(low, origin), end = SV_MIN(low + width, origin + count);
    *place = apart ? own->start : start - low;
    return (sv_range){start - origin, start < end ? end - start : 0};
}

/* Replicas must be equal boxes, so elements that tp ranks share are cut wherever any of those
 * ranks has the end of a part. */
static uint64_t length_to_next_cut(const walk *w, sv_range range) {
    bool shared = w->local.shared_over_tp && w->buffer_count > 1;
    for (uint32_t i = 0; shared && i < w->buffer_count; i++) {
        const buffer *b = &w->buffers[i];
        range.count =
            SV_MIN(range.count, b->part_length - (b->start + range.start) % b->part_length);
    }
    return range.count;
}

static bool is_empty(const sv_tensor *tensor) {
    for (uint32_t i = 0; i < tensor->ndim; i++)
        if (!tensor->shape[i])
            return true;
    return false;
}

static sv_status add_parameter(walk *w, size_t index, sv_part_list *parts) {
    const sv_tensor *tensor = &w->flat.parameters[index];
    SV_TRY(step_to(w, tensor));
    bool tied = w->rule.first_stage && w->rule.last_stage;
    sv_layout_part first = {.parameter = index,
                            .load_only = tied && w->grid.pp_rank && w->flat.parts > 1};
    if (is_empty(tensor)) { /* it still has to be named */
        memcpy(first.extent, tensor->shape, tensor->ndim * sizeof(uint64_t));
        return SV_PUSH(parts, first);
    }
    for (sv_range left = held_range(w, &first.start); left.count;) {
        uint64_t count = length_to_next_cut(w, left);
        SV_TRY(sv_local_parts(&w->local, (sv_range){left.start, count}, &first, parts));
        left = (sv_range){left.start + count, left.count - count};
        first.start += count;
    }
    return SV_OK;
}

sv_status sv_layout_parts(const sv_grid *grid, const sv_flat *flat, sv_layout_part **parts,
                          size_t *count) {
    walk w;
    sv_part_list list = {0};
    sv_status status = walk_init(&w, grid, flat, true);
    if (status == SV_OK)
        status = measure(&w, NULL);
    for (size_t i = 0; status == SV_OK && i < flat->parameter_count; i++)
        status = sv_layout_blame(add_parameter(&w, i, &list), &flat->parameters[i]);
    walk_free(&w);
    if (status != SV_OK) {
        free(list.items);
        list = (sv_part_list){0};
    }
    *parts = list.items;
    *count = list.count;
    return status;
}

void sv_layout_parts_free(sv_layout_part *parts) {
    free(parts);
}
