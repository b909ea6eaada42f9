#include "store/save/plan.h"

#include <inttypes.h>
#include <string.h>

#include "format/cover.h"
#include "format/health.h"
#include "store/save/copies.h"
#include "store/save/values.h"
#include "store/save/writer.h"

/* One block on one rank. */
typedef struct holding {
    uint32_t box, rank;
    uint32_t next; /* the next holding of the same box */
    bool writes;
    sv_fingerprint fingerprint;
    uint64_t first_chunk;
    sv_health health;
} holding;

/* A box of a tensor, held by one rank or, as replicas, by several. */
typedef struct box {
    const uint64_t *bounds;
    uint32_t bytes;
    uint32_t next; /* the next box of the same tensor */
    uint32_t first_holding, last_holding, holding_count;
    uint32_t writer; /* the holding that is written before any comparison */
    size_t writer_copy;
    sv_item_copies copies;
} box;

typedef struct tensor_boxes {
    uint32_t first, last, count;
    uint32_t first_rank;
} tensor_boxes;

struct sv_save_plan {
    uint32_t rank_count;
    sv_manifest *descriptions;
    sv_manifest root;
    SV_ARRAY(tensor_boxes) tensors; /* beside the root's */
    SV_ARRAY(box) boxes;
    SV_ARRAY(holding) holdings; /* by rank */
    size_t *rank_starts;        /* into `holdings`, with one more for the end */
    uint32_t *rank_parts;
    sv_table tensor_names, box_table;
    sv_copies copies;
};

static sv_status check_same_tensor(const sv_save_plan *plan, size_t index, const sv_tensor *tensor,
                                   uint32_t rank) {
    const sv_tensor *known = &plan->root.tensors.items[index].info.tensor;
    uint32_t first_rank = plan->tensors.items[index].first_rank;
    if (known->per_rank != tensor->per_rank)
        return sv_fail(SV_ERR_MISMATCH, "tensor \"%s\" is per-rank on only one of ranks %u and %u",
                       tensor->name, first_rank, rank);
    if (!tensor->per_rank && !sv_tensors_alike(known, tensor))
        return sv_fail(SV_ERR_MISMATCH, "tensor \"%s\" is %s on rank %u, but %s on rank %u",
                       tensor->name, sv_tensor_describe(known).text, first_rank,
                       sv_tensor_describe(tensor).text, rank);
    return SV_OK;
}

static sv_status find_tensor(sv_save_plan *plan, const sv_tensor_info *info, uint32_t rank,
                             size_t *index) {
    size_t fresh = plan->tensors.count;
    SV_TRY(sv_table_add(&plan->tensor_names, sv_text_key(info->tensor.name, 0), fresh, index));
    if (*index != fresh) {
        SV_TRY(check_same_tensor(plan, *index, &info->tensor, rank));
        if (!info->tensor.per_rank)
            return SV_OK;
    }
    *index = fresh;
    sv_stored_tensor stored = {.info = {.tensor = info->tensor,
                                        .rank = info->tensor.per_rank ? rank : 0,
                                        .logical_bytes = info->logical_bytes}};
    SV_TRY(SV_PUSH(&plan->root.tensors, stored));
    return SV_PUSH(&plan->tensors, (tensor_boxes){.first_rank = rank});
}

static sv_status add_holding(sv_save_plan *plan, size_t tensor_index, const uint64_t *bounds,
                             uint32_t rank) {
    const sv_tensor *tensor = &plan->root.tensors.items[tensor_index].info.tensor;
    sv_key key = {bounds, 2 * tensor->ndim * (uint32_t)sizeof *bounds, (uint32_t)tensor_index};
    size_t index;
    SV_TRY(sv_table_add(&plan->box_table, key, plan->boxes.count, &index));
    if (plan->holdings.count == UINT32_MAX)
        return sv_fail(SV_ERR_INVALID, "more than %u shards on all ranks together", UINT32_MAX);
    uint32_t held = (uint32_t)plan->holdings.count;
    SV_TRY(SV_PUSH(&plan->holdings, (holding){.box = (uint32_t)index, .rank = rank}));

    if (index < plan->boxes.count) {
        box *known = &plan->boxes.items[index];
        holding *before = &plan->holdings.items[known->last_holding];
        if (before->rank == rank) {
            sv_box twice;
            sv_box_from_bounds(&twice, tensor->ndim, bounds);
            return sv_fail(SV_ERR_INVALID,
                           "tensor \"%s\": the regions overlap: rank %u has %s twice", tensor->name,
                           rank, sv_box_describe(&twice).text);
        }
        before->next = known->last_holding = held;
        known->holding_count++;
        return SV_OK;
    }
    uint64_t bytes = sv_volume(tensor->ndim, bounds + tensor->ndim) * sv_dtype_size(tensor->dtype);
    SV_TRY(SV_PUSH(&plan->boxes, (box){.bounds = bounds,
                                       .bytes = (uint32_t)bytes,
                                       .first_holding = held,
                                       .last_holding = held,
                                       .holding_count = 1,
                                       .writer = held}));
    tensor_boxes *list = &plan->tensors.items[tensor_index];
    *(list->count++ ? &plan->boxes.items[list->last].next : &list->first) = (uint32_t)index;
    list->last = (uint32_t)index;
    return SV_OK;
}

static sv_status add_rank(sv_save_plan *plan, uint32_t rank, sv_view request) {
    sv_manifest *description = &plan->descriptions[rank];
    SV_TRY(sv_manifest_decode(request, description));
    if (description->step != plan->descriptions[0].step)
        return sv_fail(SV_ERR_MISMATCH,
                       "the ranks disagree on the step: rank 0 saves step %" PRId64
                       ", and rank %u step %" PRId64,
                       plan->descriptions[0].step, rank, description->step);
    if (rank == 0) {
        SV_TRY(sv_table_reserve(&plan->tensor_names, description->tensors.count));
        SV_TRY(sv_table_reserve(&plan->box_table, description->tensors.count));
    }
    for (size_t i = 0; i < description->tensors.count; i++) {
        const sv_stored_tensor *held = &description->tensors.items[i];
        size_t index;
        SV_TRY(find_tensor(plan, &held->info, rank, &index));
        for (size_t j = 0; j < held->info.piece_count; j++)
            SV_TRY(add_holding(plan, index, held->pieces[j].bounds, rank));
    }
    plan->rank_starts[rank + 1] = plan->holdings.count;
    return SV_OK;
}

static sv_status check_cover(const sv_save_plan *plan) {
    const uint64_t **bounds = calloc(plan->boxes.count + 1, sizeof *bounds);
    sv_status status = bounds ? SV_OK : sv_fail_memory();
    for (size_t i = 0; i < plan->tensors.count && status == SV_OK; i++) {
        const sv_tensor *tensor = &plan->root.tensors.items[i].info.tensor;
        const tensor_boxes *list = &plan->tensors.items[i];
        for (uint32_t j = 0, at = list->first; j < list->count; j++) {
            bounds[j] = plan->boxes.items[at].bounds;
            at = plan->boxes.items[at].next;
        }
        status = sv_cover_check(tensor->ndim, tensor->shape, bounds, list->count);
        if (status != SV_OK)
            sv_error_prefix("tensor \"%s\"", tensor->name);
    }
    free(bounds);
    return status;
}

/* Each replica goes to the holder that has the least to write so far. */
static sv_status choose_writers(sv_save_plan *plan) {
    holding *holdings = plan->holdings.items;
    uint64_t *loads = calloc(plan->rank_count, sizeof *loads);
    if (!loads)
        return sv_fail_memory();
    for (int replicated = 0; replicated <= 1; replicated++) {
        for (size_t i = 0; i < plan->boxes.count; i++) {
            box *one = &plan->boxes.items[i];
            if ((one->holding_count > 1) != replicated)
                continue;
            for (uint32_t j = 1, at = one->first_holding; j < one->holding_count; j++) {
                at = holdings[at].next;
                if (loads[holdings[at].rank] < loads[holdings[one->writer].rank])
                    one->writer = at;
            }
            holdings[one->writer].writes = true;
            loads[holdings[one->writer].rank] += one->bytes;
        }
    }
    free(loads);
    return SV_OK;
}

static bool is_replica(const sv_save_plan *plan, size_t held) {
    return plan->boxes.items[plan->holdings.items[held].box].holding_count > 1;
}

static sv_status put_duties(const sv_save_plan *plan, bool first_pass, sv_buffer *answers) {
    for (uint32_t rank = 0; rank < plan->rank_count; rank++) {
        sv_put_uint(answers, plan->rank_starts[rank + 1] - plan->rank_starts[rank]);
        for (size_t i = plan->rank_starts[rank]; i < plan->rank_starts[rank + 1]; i++) {
            const holding *one = &plan->holdings.items[i];
            bool writes_first = plan->boxes.items[one->box].writer == i;
            uint8_t duty = (one->writes && writes_first == first_pass ? SV_DUTY_WRITE : 0) |
                           (first_pass && is_replica(plan, i) ? SV_DUTY_COMPARE : 0);
            sv_buffer_append(answers, &duty, 1);
        }
    }
    return sv_buffer_status(answers);
}

sv_status sv_save_plan_new(const sv_view *requests, uint32_t rank_count, sv_save_plan **out,
                           sv_buffer *answers) {
    sv_save_plan *plan = *out = calloc(1, sizeof *plan);
    if (!plan)
        return sv_fail_memory();
    sv_manifest *root = &plan->root;
    plan->rank_count = root->ranks = rank_count;
    plan->descriptions = sv_arena_alloc(&root->arena, rank_count, sizeof(sv_manifest));
    plan->rank_starts = sv_arena_alloc(&root->arena, rank_count + (size_t)1, sizeof(size_t));
    plan->rank_parts = sv_arena_alloc(&root->arena, rank_count, sizeof(uint32_t));
    if (!plan->descriptions || !plan->rank_starts || !plan->rank_parts)
        return SV_ERR_NO_MEMORY;
    for (uint32_t rank = 0; rank < rank_count; rank++)
        SV_TRY(add_rank(plan, rank, requests[rank]));
    root->step = plan->descriptions[0].step;
    for (size_t i = 0; i < plan->descriptions[0].metrics.count; i++)
        SV_TRY(SV_PUSH(&root->metrics, plan->descriptions[0].metrics.items[i]));
    SV_TRY(sv_merge_values(plan->descriptions, rank_count, root));
    SV_TRY(check_cover(plan));
    SV_TRY(choose_writers(plan));
    return put_duties(plan, true, answers);
}

/* The holding that writes one copy of a replicated box. */
static holding *writer_of(const sv_save_plan *plan, const box *one, size_t copy) {
    return &plan->holdings
                .items[copy == one->writer_copy ? one->writer
                                                : plan->copies.all.items[copy].first_holding];
}

static sv_status check_read_all(const sv_cursor *in, uint32_t rank) {
    return sv_cursor_done(in) ? SV_OK
                              : sv_fail(SV_ERR_GROUP, "rank %u sent a garbled message", rank);
}

sv_status sv_save_plan_compare(sv_save_plan *plan, const sv_view *requests, sv_buffer *answers) {
    for (uint32_t rank = 0; rank < plan->rank_count; rank++) {
        sv_cursor in = sv_cursor_over(requests[rank]);
        for (size_t i = plan->rank_starts[rank]; i < plan->rank_starts[rank + 1]; i++) {
            if (!is_replica(plan, i))
                continue;
            holding *held = &plan->holdings.items[i];
            box *one = &plan->boxes.items[held->box];
            size_t copy;
            sv_take_bytes(&in, &held->fingerprint, sizeof held->fingerprint);
            sv_key contents = {&held->fingerprint, sizeof held->fingerprint, held->box};
            SV_TRY(sv_copies_add(&plan->copies, &one->copies, contents, rank, i, &copy));
            if (one->writer == i)
                one->writer_copy = copy;
        }
        SV_TRY(check_read_all(&in, rank));
    }
    for (size_t i = 0; i < plan->boxes.count; i++) {
        const box *one = &plan->boxes.items[i];
        for (size_t j = 0, copy = one->copies.first; j < one->copies.count; j++) {
            writer_of(plan, one, copy)->writes = true;
            copy = plan->copies.all.items[copy].next;
        }
    }
    SV_TRY(sv_copies_list_holders(&plan->copies, &plan->root.arena));
    return put_duties(plan, false, answers);
}

static sv_status take_results(sv_save_plan *plan, uint32_t rank, sv_view request,
                              uint64_t *stored_bytes) {
    sv_cursor in = sv_cursor_over(request);
    uint64_t bytes = sv_take_uint(&in, INT64_MAX);
    *stored_bytes += bytes;
    if (bytes > 0) {
        sv_digest part;
        sv_take_bytes(&in, &part, sizeof part);
        plan->rank_parts[rank] = (uint32_t)plan->root.parts.count;
        SV_TRY(SV_PUSH(&plan->root.parts, part));
    }
    for (size_t i = plan->rank_starts[rank]; i < plan->rank_starts[rank + 1]; i++) {
        holding *held = &plan->holdings.items[i];
        if (held->writes) {
            held->first_chunk = sv_take_uint(&in, INT64_MAX);
            held->health = sv_take_health(&in);
        }
    }
    return check_read_all(&in, rank);
}

static void add_pieces(const sv_save_plan *plan, const box *one, sv_stored_tensor *stored) {
    bool differed = one->copies.count > 1;
    size_t at = one->copies.first;
    for (uint32_t i = 0; i < SV_MAX(one->copies.count, 1); i++) {
        const holding *held =
            differed ? writer_of(plan, one, at) : &plan->holdings.items[one->writer];
        sv_piece *piece = &stored->pieces[stored->info.piece_count++];
        *piece = (sv_piece){.bounds = one->bounds,
                            .part = plan->rank_parts[held->rank],
                            .first_chunk = held->first_chunk,
                            .alternate = i > 0};
        /* A bad value in any copy counts, but the norm is that of one. */
        sv_health health = held->health;
        health.sum_of_squares = i == 0 ? health.sum_of_squares : 0;
        sv_health_merge(&stored->info.health, &health);
        if (differed) {
            const sv_copy *copy = &plan->copies.all.items[at];
            piece->holders = copy->holders;
            piece->holder_count = copy->holder_count;
            stored->info.replicas_differ = true;
            at = copy->next;
        }
    }
}

sv_status sv_save_plan_finish(sv_save_plan *plan, const sv_view *requests, sv_manifest **root,
                              uint64_t *stored_bytes) {
    *root = &plan->root;
    *stored_bytes = 0;
    for (uint32_t rank = 0; rank < plan->rank_count; rank++)
        SV_TRY(take_results(plan, rank, requests[rank], stored_bytes));
    sv_piece *pieces = sv_arena_alloc(&plan->root.arena, plan->boxes.count + plan->copies.all.count,
                                      sizeof *pieces);
    if (!pieces)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < plan->tensors.count; i++) {
        sv_stored_tensor *stored = &plan->root.tensors.items[i];
        const tensor_boxes *list = &plan->tensors.items[i];
        stored->pieces = pieces;
        for (uint32_t j = 0, at = list->first; j < list->count; j++) {
            add_pieces(plan, &plan->boxes.items[at], stored);
            at = plan->boxes.items[at].next;
        }
        pieces += stored->info.piece_count;
    }
    return SV_OK;
}

void sv_save_plan_free(sv_save_plan *plan) {
    if (!plan)
        return;
    for (uint32_t rank = 0; plan->descriptions && rank < plan->rank_count; rank++)
        sv_manifest_free(&plan->descriptions[rank]);
    sv_manifest_free(&plan->root);
    free(plan->tensors.items);
    free(plan->boxes.items);
    free(plan->holdings.items);
    sv_table_free(&plan->tensor_names);
    sv_table_free(&plan->box_table);
    sv_copies_free(&plan->copies);
    free(plan);
}
