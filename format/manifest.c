#include "format/manifest.h"

#include <string.h>

#include "format/cover.h"
#include "format/text.h"

#define ROOT_MAGIC "SVLTROOT"

enum { PIECE_ALTERNATE = 1, PIECE_ZEROS = 2, PIECE_FLAGS = 3 };
/* The fewest bytes that each can take, which bounds what a false count can make us allocate. */
enum { METRIC_BYTES = 10, VALUE_BYTES = 7, TENSOR_BYTES = 26, PIECE_BYTES = 4 };

void sv_put_health(sv_buffer *out, const sv_health *health) {
    sv_put_uint(out, health->nonfinite_count);
    sv_put_real(out, health->max_magnitude);
    sv_put_real(out, health->sum_of_squares);
}

static void put_holders(sv_buffer *out, const uint32_t *holders, size_t count) {
    sv_put_uint(out, count);
    for (size_t i = 0; i < count; i++)
        sv_put_uint(out, holders[i]);
}

static void put_value(sv_buffer *out, const sv_value_info *info) {
    const sv_value *value = &info->value;
    sv_put_text(out, value->name);
    sv_put_uint(out, value->role);
    sv_put_text(out, value->parameter);
    sv_put_uint(out, value->per_rank);
    put_holders(out, info->holders, info->holder_count);
    sv_put_uint(out, value->type);
    if (value->type == SV_VALUE_BOOL || value->type == SV_VALUE_INT)
        sv_put_uint(out, (uint64_t)value->integer);
    else if (value->type == SV_VALUE_FLOAT)
        sv_put_real(out, value->real);
    else if (value->type != SV_VALUE_NULL)
        sv_put_blob(out, value->data, value->size);
}

static void put_tensor(sv_buffer *out, const sv_stored_tensor *stored) {
    const sv_tensor *tensor = &stored->info.tensor;
    sv_put_text(out, tensor->name);
    sv_put_uint(out, tensor->role);
    sv_put_text(out, tensor->parameter);
    sv_put_text(out, tensor->layout);
    sv_put_uint(out, tensor->per_rank ? stored->info.rank + UINT64_C(1) : 0);
    sv_put_uint(out, tensor->dtype);
    sv_put_uint(out, tensor->ndim);
    for (uint32_t axis = 0; axis < tensor->ndim; axis++)
        sv_put_uint(out, tensor->shape[axis]);
    sv_put_health(out, &stored->info.health);
    sv_put_uint(out, stored->info.piece_count);
    for (size_t i = 0; i < stored->info.piece_count; i++) {
        const sv_piece *piece = &stored->pieces[i];
        sv_put_uint(out,
                    (piece->alternate ? PIECE_ALTERNATE : 0) | (piece->zeros ? PIECE_ZEROS : 0));
        for (uint32_t bound = 0; bound < 2 * tensor->ndim; bound++)
            sv_put_uint(out, piece->bounds[bound]);
        put_holders(out, piece->holders, piece->holder_count);
        sv_put_uint(out, piece->part);
        sv_put_uint(out, piece->first_chunk);
    }
}

sv_status sv_manifest_encode(const sv_manifest *manifest, const sv_nonce *nonce, sv_buffer *out) {
    size_t start = out->size;
    sv_put_preamble(out, ROOT_MAGIC, nonce);
    sv_put_uint(out, (uint64_t)manifest->step);
    sv_buffer_append(out, &manifest->parent, sizeof manifest->parent);
    sv_put_uint(out, manifest->generation);
    sv_put_uint(out, manifest->ranks);
    sv_put_uint(out, manifest->metrics.count);
    for (size_t i = 0; i < manifest->metrics.count; i++) {
        sv_put_text(out, manifest->metrics.items[i].name);
        sv_put_real(out, manifest->metrics.items[i].value);
    }
    sv_put_uint(out, manifest->values.count);
    for (size_t i = 0; i < manifest->values.count; i++)
        put_value(out, &manifest->values.items[i]);
    sv_put_uint(out, manifest->parts.count);
    sv_buffer_append(out, manifest->parts.items, manifest->parts.count * sizeof(sv_digest));
    sv_put_uint(out, manifest->tensors.count);
    for (size_t i = 0; i < manifest->tensors.count; i++)
        put_tensor(out, &manifest->tensors.items[i]);
    if (out->size - start > SV_MAX_MANIFEST_BYTES)
        return sv_fail(SV_ERR_INVALID, "the manifest would pass its limit of 4 GiB. Save large "
                                       "values as tensors.");
    return sv_buffer_status(out);
}

typedef struct decoder {
    sv_cursor in;
    sv_manifest *manifest;
    bool out_of_memory;
} decoder;

/* Running out of memory stops the decoding as bad input does. */
static void *checked(decoder *d, const void *allocated) {
    if (!allocated)
        d->in.failed = d->out_of_memory = true;
    return (void *)allocated;
}

/* NULL for the empty text. */
static const char *take_text(decoder *d) {
    sv_view text = sv_take_blob(&d->in);
    if (text.size == 0)
        return NULL;
    d->in.failed |= text.size > SV_MAX_NAME_BYTES || memchr(text.data, 0, text.size) ||
                    !sv_text_is_utf8((const char *)text.data, text.size);
    return checked(d, sv_arena_copy(&d->manifest->arena, text.data, text.size));
}

static const char *take_name(decoder *d) {
    const char *name = take_text(d);
    d->in.failed |= !name;
    return name;
}

sv_health sv_take_health(sv_cursor *in) {
    sv_health health;
    health.nonfinite_count = sv_take_uint(in, UINT64_MAX);
    health.max_magnitude = sv_take_real(in);
    health.sum_of_squares = sv_take_real(in);
    return health;
}

static size_t take_holders(decoder *d, const uint32_t **out) {
    size_t count = sv_take_count(&d->in, 1);
    if (count == 0)
        return 0;
    uint32_t *holders = checked(d, sv_arena_alloc(&d->manifest->arena, count, sizeof *holders));
    for (size_t i = 0; i < count && !d->in.failed; i++) {
        holders[i] = (uint32_t)sv_take_uint(&d->in, d->manifest->ranks - 1);
        d->in.failed |= i > 0 && holders[i] <= holders[i - 1];
    }
    *out = holders;
    return count;
}

static sv_value_info take_value(decoder *d) {
    sv_value_info info = {0};
    sv_value *value = &info.value;
    value->name = take_name(d);
    value->role = (sv_role)sv_take_uint(&d->in, SV_ROLE_COUNT - 1);
    value->parameter = take_text(d);
    value->per_rank = sv_take_uint(&d->in, 1);
    info.holder_count = take_holders(d, &info.holders);
    value->type = (sv_value_type)sv_take_uint(&d->in, SV_VALUE_BYTES);
    if (value->type == SV_VALUE_BOOL || value->type == SV_VALUE_INT) {
        value->integer =
            (int64_t)sv_take_uint(&d->in, value->type == SV_VALUE_INT ? UINT64_MAX : 1);
    } else if (value->type == SV_VALUE_FLOAT) {
        value->real = sv_take_real(&d->in);
    } else if (value->type != SV_VALUE_NULL) {
        sv_view data = sv_take_blob(&d->in);
        d->in.failed |=
            value->type == SV_VALUE_TEXT && !sv_text_is_utf8((const char *)data.data, data.size);
        value->data = checked(d, sv_arena_copy(&d->manifest->arena, data.data, data.size));
        value->size = data.size;
    }
    return info;
}

static sv_piece take_piece(decoder *d, const sv_tensor *tensor) {
    uint64_t flags = sv_take_uint(&d->in, PIECE_FLAGS);
    sv_piece piece = {.alternate = flags & PIECE_ALTERNATE, .zeros = flags & PIECE_ZEROS};
    sv_box box;
    box.ndim = tensor->ndim;
    for (uint32_t axis = 0; axis < box.ndim; axis++)
        box.offset[axis] = sv_take_uint(&d->in, tensor->shape[axis]);
    for (uint32_t axis = 0; axis < box.ndim; axis++)
        box.extent[axis] = sv_take_uint(&d->in, tensor->shape[axis] - box.offset[axis]);
    uint64_t bytes = sv_volume(box.ndim, box.extent) * sv_dtype_size(tensor->dtype);
    d->in.failed |= bytes == 0 || bytes > SV_PIECE_BYTES;
    piece.bounds = checked(d, sv_box_keep(&box, &d->manifest->arena));
    piece.holder_count = (uint32_t)take_holders(d, &piece.holders);
    piece.part = (uint32_t)sv_take_uint(&d->in, UINT32_MAX);
    piece.first_chunk = sv_take_uint(&d->in, INT64_MAX);
    return piece;
}

static sv_stored_tensor take_tensor(decoder *d) {
    sv_arena *arena = &d->manifest->arena;
    sv_stored_tensor stored = {0};
    sv_tensor *tensor = &stored.info.tensor;
    tensor->name = take_name(d);
    tensor->role = (sv_role)sv_take_uint(&d->in, SV_ROLE_COUNT - 1);
    tensor->parameter = take_text(d);
    tensor->layout = take_text(d);
    uint32_t owner = (uint32_t)sv_take_uint(&d->in, d->manifest->ranks);
    tensor->per_rank = owner > 0;
    stored.info.rank = owner > 0 ? owner - 1 : 0;
    tensor->dtype = (sv_dtype)sv_take_uint(&d->in, SV_DTYPE_COUNT - 1);
    tensor->ndim = (uint32_t)sv_take_uint(&d->in, SV_MAX_DIMS);
    uint64_t *shape = checked(d, sv_arena_alloc(arena, tensor->ndim, sizeof *shape));
    if (!shape)
        return stored;
    for (uint32_t axis = 0; axis < tensor->ndim; axis++)
        shape[axis] = sv_take_uint(&d->in, INT64_MAX);
    tensor->shape = shape;
    d->in.failed |= !sv_shape_bytes(tensor->ndim, shape, sv_dtype_size(tensor->dtype),
                                    &stored.info.logical_bytes);
    stored.info.health = sv_take_health(&d->in);
    stored.info.piece_count = sv_take_count(&d->in, PIECE_BYTES);
    stored.pieces = checked(d, sv_arena_alloc(arena, stored.info.piece_count, sizeof(sv_piece)));
    for (size_t i = 0; i < stored.info.piece_count && !d->in.failed; i++) {
        stored.pieces[i] = take_piece(d, tensor);
        stored.info.replicas_differ |= stored.pieces[i].alternate;
    }
    return stored;
}

static sv_status take_lists(decoder *d) {
    sv_manifest *manifest = d->manifest;
    size_t count = sv_take_count(&d->in, METRIC_BYTES);
    SV_TRY(SV_RESERVE(&manifest->metrics, count));
    while (manifest->metrics.count < count && !d->in.failed) {
        sv_metric *metric = &manifest->metrics.items[manifest->metrics.count++];
        metric->name = take_name(d);
        metric->value = sv_take_real(&d->in);
    }
    count = sv_take_count(&d->in, VALUE_BYTES);
    SV_TRY(SV_RESERVE(&manifest->values, count));
    while (manifest->values.count < count && !d->in.failed)
        manifest->values.items[manifest->values.count++] = take_value(d);
    count = sv_take_count(&d->in, sizeof(sv_digest));
    SV_TRY(SV_RESERVE(&manifest->parts, count));
    while (manifest->parts.count < count)
        sv_take_bytes(&d->in, &manifest->parts.items[manifest->parts.count++], sizeof(sv_digest));
    count = sv_take_count(&d->in, TENSOR_BYTES);
    SV_TRY(SV_RESERVE(&manifest->tensors, count));
    while (manifest->tensors.count < count && !d->in.failed)
        manifest->tensors.items[manifest->tensors.count++] = take_tensor(d);
    return SV_OK;
}

static sv_status take_lineage(sv_cursor *in, sv_manifest *manifest) {
    *manifest = (sv_manifest){0};
    SV_TRY(sv_take_preamble(in, ROOT_MAGIC));
    manifest->step = (int64_t)sv_take_uint(in, INT64_MAX);
    sv_take_bytes(in, &manifest->parent, sizeof manifest->parent);
    manifest->generation = sv_take_uint(in, INT64_MAX);
    return SV_OK;
}

uint64_t sv_manifest_next_generation(sv_view parent) {
    sv_cursor in = sv_cursor_over(parent);
    sv_manifest start;
    return parent.size > 0 && take_lineage(&in, &start) == SV_OK ? start.generation + 1 : 0;
}

sv_status sv_manifest_decode(sv_view bytes, sv_manifest *manifest) {
    decoder d = {.in = sv_cursor_over(bytes), .manifest = manifest};
    SV_TRY(take_lineage(&d.in, manifest));
    manifest->ranks = (uint32_t)sv_take_uint(&d.in, SV_MAX_RANKS);
    d.in.failed |= manifest->ranks == 0;
    SV_TRY(take_lists(&d));
    if (d.out_of_memory)
        return sv_fail_memory();
    return sv_cursor_done(&d.in) ? SV_OK : sv_fail(SV_ERR_CORRUPT, "malformed root manifest");
}

static sv_status check_tensor(const sv_manifest *manifest, const sv_stored_tensor *stored,
                              const uint64_t **boxes) {
    const sv_tensor *tensor = &stored->info.tensor;
    size_t count = 0;
    for (size_t i = 0; i < stored->info.piece_count; i++) {
        const sv_piece *piece = &stored->pieces[i];
        if (!piece->zeros && piece->part >= manifest->parts.count)
            return sv_fail(SV_ERR_INVALID, "a piece names a part that does not exist");
        if (!piece->alternate)
            boxes[count++] = piece->bounds;
        else if (i == 0 ||
                 memcmp(piece->bounds, piece[-1].bounds, 2 * sizeof(uint64_t) * tensor->ndim) != 0)
            return sv_fail(SV_ERR_INVALID, "an alternate piece follows no piece of the same box");
    }
    return sv_cover_check(tensor->ndim, tensor->shape, boxes, count);
}

sv_status sv_manifest_check(const sv_manifest *manifest) {
    size_t most = 1;
    for (size_t i = 0; i < manifest->tensors.count; i++)
        most = SV_MAX(most, manifest->tensors.items[i].info.piece_count);
    const uint64_t **boxes = calloc(most, sizeof *boxes);
    sv_status status = boxes ? SV_OK : sv_fail_memory();
    for (size_t i = 0; i < manifest->tensors.count && status == SV_OK; i++) {
        status = check_tensor(manifest, &manifest->tensors.items[i], boxes);
        if (status != SV_OK)
            sv_error_prefix("tensor \"%s\"", manifest->tensors.items[i].info.tensor.name);
    }
    free(boxes);
    return status;
}

void sv_manifest_free(sv_manifest *manifest) {
    free(manifest->metrics.items);
    free(manifest->values.items);
    free(manifest->parts.items);
    free(manifest->tensors.items);
    sv_arena_free(&manifest->arena);
    *manifest = (sv_manifest){0};
}
