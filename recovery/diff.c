/* What changed between two checkpoints, and by how much. */
#include <math.h>
#include <stepvault/recover.h>
#include <string.h>

#include "format/floats.h"
#include "recovery/choose.h"
#include "recovery/compare.h"
#include "store/state.h"

/* Boxes that differ are gathered, and read from each side in one go. */
enum { WINDOW_BYTES = 32 << 20, MOST_BOXES = 1024, ALIGNMENT = 16 };

typedef struct pending_box {
    size_t tensor; /* its place in the results */
    sv_box box;
    size_t start, bytes;
} pending_box;

typedef struct differ {
    sv_differences result; /* first, since the public API hands out its address */
    sv_checkpoint *sides[2];
    sv_diff_options options;
    /* Until the end, `relative_change` is the sum of the squared differences. */
    SV_ARRAY(sv_tensor_difference) tensors;
    SV_ARRAY(sv_value_difference) values;
    SV_ARRAY(pending_box) boxes;
    size_t used;
    uint8_t *windows[2];
} differ;

static sv_status read_side(differ *d, int side) {
    sv_slice *slices = calloc(d->boxes.count, sizeof *slices);
    if (!d->windows[side])
        d->windows[side] = malloc(WINDOW_BYTES);
    sv_status status = slices && d->windows[side] ? SV_OK : sv_fail_memory();
    for (size_t i = 0; i < d->boxes.count && status == SV_OK; i++) {
        const pending_box *one = &d->boxes.items[i];
        const sv_tensor_difference *sum = &d->tensors.items[one->tensor];
        slices[i] = (sv_slice){side ? sum->after : sum->before,
                               {.offset = one->box.offset, .extent = one->box.extent},
                               d->windows[side] + one->start};
    }
    if (status == SV_OK)
        status = sv_checkpoint_read_slices(d->sides[side], slices, d->boxes.count);
    free(slices);
    return status;
}

static sv_status flush(differ *d) {
    if (d->boxes.count == 0)
        return SV_OK;
    SV_TRY(read_side(d, 0));
    SV_TRY(read_side(d, 1));
    for (const pending_box *one = d->boxes.items; one < d->boxes.items + d->boxes.count; one++) {
        sv_compare_elements(&d->tensors.items[one->tensor], d->windows[0] + one->start,
                            d->windows[1] + one->start, one->bytes);
    }
    d->boxes.count = d->used = 0;
    return SV_OK;
}

static sv_status queue(differ *d, const sv_box *box, size_t element_bytes) {
    size_t bytes = sv_volume(box->ndim, box->extent) * element_bytes;
    if (d->used + bytes > WINDOW_BYTES || d->boxes.count == MOST_BOXES)
        SV_TRY(flush(d));
    SV_TRY(SV_PUSH(&d->boxes, (pending_box){d->tensors.count - 1, *box, d->used, bytes}));
    d->used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return SV_OK;
}

/* `twin` has the same box, or is NULL. */
static sv_status queue_piece(differ *d, const sv_tensor *tensor, const sv_piece *piece,
                             const sv_piece *twin) {
    if (twin && twin->zeros && piece->zeros)
        return SV_OK;
    sv_piece_chunks now, then = {0};
    SV_TRY(sv_checkpoint_chunks(d->sides[1], tensor, piece, &now));
    if (twin)
        SV_TRY(sv_checkpoint_chunks(d->sides[0], tensor, twin, &then));
    size_t element_bytes = sv_dtype_size(tensor->dtype);
    sv_cut cut = sv_cut_of(&now.box, element_bytes, SV_CHUNK_BYTES);
    for (uint64_t i = 0; i < cut.count; i++) {
        if (now.refs && then.refs && !memcmp(&now.refs[i].id, &then.refs[i].id, sizeof(sv_digest)))
            continue;
        sv_box chunk;
        sv_cut_part(&cut, &now.box, i, &chunk);
        SV_TRY(queue(d, &chunk, element_bytes));
    }
    return SV_OK;
}

static sv_status queue_tensor(differ *d, const sv_stored_tensor *before,
                              const sv_stored_tensor *after) {
    const sv_tensor *tensor = &after->info.tensor;
    uint32_t key_bytes = 2 * tensor->ndim * (uint32_t)sizeof(uint64_t);
    sv_table boxes = {0};
    sv_status status = SV_OK;
    for (size_t i = 0, first; i < before->info.piece_count && status == SV_OK; i++)
        status = sv_table_add(&boxes, (sv_key){before->pieces[i].bounds, key_bytes, 0}, i, &first);
    for (size_t i = 0; i < after->info.piece_count && status == SV_OK; i++) {
        const sv_piece *piece = &after->pieces[i];
        size_t twin = sv_table_find(&boxes, (sv_key){piece->bounds, key_bytes, 0});
        if (!piece->alternate)
            status =
                queue_piece(d, tensor, piece, twin == SV_ABSENT ? NULL : &before->pieces[twin]);
    }
    sv_table_free(&boxes);
    return status;
}

static bool is_chosen(const differ *d, const char *name, const char *parameter) {
    for (size_t i = 0; i < d->options.only_count; i++) {
        if (sv_glob_chooses(d->options.only[i], name, parameter))
            return true;
    }
    return d->options.only_count == 0;
}

static sv_status add_pair(differ *d, const sv_stored_tensor *before,
                          const sv_stored_tensor *after) {
    sv_tensor_difference sum = {.before = before ? &before->info : NULL, .after = &after->info};
    if (!before || !sv_tensors_alike(&before->info.tensor, &after->info.tensor)) {
        sum.kind = before ? SV_DIFF_RESHAPED : SV_DIFF_ADDED;
        return SV_PUSH(&d->tensors, sum);
    }
    if (!d->options.quick) {
        SV_TRY(SV_PUSH(&d->tensors, sum));
        return queue_tensor(d, before, after);
    }
    const sv_health *a = &before->info.health, *b = &after->info.health;
    double change = sqrt(b->sum_of_squares) - sqrt(a->sum_of_squares);
    sum.relative_change = b->nonfinite_count > a->nonfinite_count ? INFINITY : change * change;
    return SV_PUSH(&d->tensors, sum);
}

static sv_status list_tensors(differ *d) {
    for (int side = 1; side >= 0; side--) {
        const sv_manifest *manifest = &d->sides[side]->manifest;
        for (size_t i = 0; i < manifest->tensors.count; i++) {
            const sv_stored_tensor *own = &manifest->tensors.items[i];
            if (!is_chosen(d, own->info.tensor.name, own->info.tensor.parameter))
                continue;
            const sv_stored_tensor *other = sv_checkpoint_counterpart(d->sides[!side], &own->info);
            if (side == 1)
                SV_TRY(add_pair(d, other, own));
            else if (!other)
                SV_TRY(SV_PUSH(&d->tensors, (sv_tensor_difference){.kind = SV_DIFF_REMOVED,
                                                                   .before = &own->info}));
        }
    }
    return flush(d);
}

static bool same_value(const sv_value *a, const sv_value *b) {
    if (a->type != b->type)
        return false;
    if (a->type == SV_VALUE_FLOAT)
        return a->real == b->real || (isnan(a->real) && isnan(b->real));
    if (a->type == SV_VALUE_TEXT || a->type == SV_VALUE_BYTES)
        return a->size == b->size && memcmp(a->data, b->data, a->size) == 0;
    return a->integer == b->integer;
}

/* Of a value with several copies, the first pair that differs stands for all. */
static sv_status add_value(differ *d, int side, const sv_value_info *own) {
    size_t count, other_count;
    if (sv_value_copies(d->sides[side], own->value.name, &count) != own)
        return SV_OK;
    const sv_value_info *other = sv_value_copies(d->sides[!side], own->value.name, &other_count);
    if (!other)
        return SV_PUSH(&d->values,
                       (sv_value_difference){side ? NULL : &own->value, side ? &own->value : NULL});
    for (size_t i = 0; side == 1 && i < SV_MAX(count, other_count); i++) {
        sv_value_difference pair = {&other[SV_MIN(i, other_count - 1)].value,
                                    &own[SV_MIN(i, count - 1)].value};
        if (!same_value(pair.before, pair.after))
            return SV_PUSH(&d->values, pair);
    }
    return SV_OK;
}

static sv_status list_values(differ *d) {
    for (int side = 1; side >= 0; side--) {
        const sv_manifest *manifest = &d->sides[side]->manifest;
        for (size_t i = 0; i < manifest->values.count; i++) {
            const sv_value_info *own = &manifest->values.items[i];
            if (is_chosen(d, own->value.name, own->value.parameter))
                SV_TRY(add_value(d, side, own));
        }
    }
    return SV_OK;
}

static bool has_match(const sv_manifest *manifest, const char *glob) {
    for (size_t i = 0; i < manifest->tensors.count; i++) {
        const sv_tensor *tensor = &manifest->tensors.items[i].info.tensor;
        if (sv_glob_chooses(glob, tensor->name, tensor->parameter))
            return true;
    }
    for (size_t i = 0; i < manifest->values.count; i++) {
        const sv_value *value = &manifest->values.items[i].value;
        if (sv_glob_chooses(glob, value->name, value->parameter))
            return true;
    }
    return false;
}

static int by_change(const void *left, const void *right) {
    const sv_tensor_difference *a = left, *b = right;
    if (a->relative_change != b->relative_change)
        return a->relative_change > b->relative_change ? -1 : 1;
    const sv_tensor_info *x = a->after ? a->after : a->before, *y = b->after ? b->after : b->before;
    int order = strcmp(x->tensor.name, y->tensor.name);
    return order ? order : (x->rank > y->rank) - (x->rank < y->rank);
}

/* Integers have no recorded norm, so their measure is the share of elements that changed. */
static double relative(const sv_tensor_difference *sum) {
    const sv_tensor *tensor = &sum->after->tensor;
    double squares = sum->relative_change, before = sum->before->health.sum_of_squares;
    if (!sv_is_float(tensor->dtype))
        return (double)sum->changed_count / (double)sv_volume(tensor->ndim, tensor->shape);
    if (isinf(squares))
        return INFINITY;
    return before > 0 ? sqrt(squares / before) : 1;
}

static void rank_tensors(differ *d) {
    size_t kept = 0;
    for (size_t i = 0; i < d->tensors.count; i++) {
        sv_tensor_difference sum = d->tensors.items[i];
        if (sum.kind == SV_DIFF_CHANGED && sum.changed_count == 0 && sum.relative_change == 0)
            continue;
        sum.relative_change = sum.kind == SV_DIFF_CHANGED ? relative(&sum) : 0;
        d->tensors.items[kept++] = sum;
    }
    if (kept > 1)
        qsort(d->tensors.items, kept, sizeof *d->tensors.items, by_change);
    d->result = (sv_differences){d->tensors.items, kept, d->tensors.count - kept, d->values.items,
                                 d->values.count};
}

static sv_status run(differ *d) {
    for (size_t i = 0; i < d->options.only_count; i++) {
        const char *glob = d->options.only[i];
        if (!has_match(&d->sides[0]->manifest, glob) && !has_match(&d->sides[1]->manifest, glob))
            return sv_fail(SV_ERR_NOT_FOUND, "no tensor or value matches \"%s\"", glob);
    }
    SV_TRY(list_tensors(d));
    SV_TRY(list_values(d));
    rank_tensors(d);
    return SV_OK;
}

sv_status sv_diff(sv_checkpoint *before, sv_checkpoint *after, const sv_diff_options *options,
                  sv_differences **differences) {
    *differences = NULL;
    if (!before || !after)
        return sv_fail(SV_ERR_INVALID, "a checkpoint is NULL");
    differ *d = malloc(sizeof *d);
    if (!d)
        return sv_fail_memory();
    *d = (differ){.sides = {before, after}, .options = options ? *options : (sv_diff_options){0}};
    sv_status status = run(d);
    free(d->boxes.items);
    free(d->windows[0]);
    free(d->windows[1]);
    if (status == SV_OK)
        *differences = &d->result;
    else
        sv_differences_free(&d->result);
    return status;
}

void sv_differences_free(sv_differences *differences) {
    differ *d = (differ *)differences;
    if (!d)
        return;
    free(d->tensors.items);
    free(d->values.items);
    free(d);
}
