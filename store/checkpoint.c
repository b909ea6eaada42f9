#include "store/checkpoint.h"

#include <inttypes.h>
#include <string.h>

#include "format/text.h"
#include "store/history.h"

sv_file_name sv_root_name(const sv_entry *commit) {
    sv_digest id = {0};
    (void)sv_hex_decode(commit->checkpoint.id, id.bytes, sizeof id.bytes);
    return sv_manifest_name(&id, SV_ROOT_SUFFIX);
}

sv_status sv_root_read(sv_store *store, const sv_entry *commit, const sv_watcher *watcher,
                       sv_buffer *root) {
    sv_digest id;
    if (!sv_hex_decode(commit->checkpoint.id, id.bytes, sizeof id.bytes))
        return sv_fail(SV_ERR_CORRUPT, "log entry %" PRIu64 " should be a checkpoint's",
                       commit->sequence);
    return sv_manifest_file_read(store, &id, SV_ROOT_SUFFIX, watcher, root);
}

static sv_status index_names(sv_checkpoint *checkpoint) {
    const sv_manifest *manifest = &checkpoint->manifest;
    size_t found;
    SV_TRY(sv_table_reserve(&checkpoint->tensor_names, manifest->tensors.count));
    for (size_t i = 0; i < manifest->tensors.count; i++) {
        const sv_tensor_info *info = &manifest->tensors.items[i].info;
        sv_key key = sv_text_key(info->tensor.name, 0);
        SV_TRY(sv_table_add(&checkpoint->tensor_names, key, i, &found));
        if (info->tensor.per_rank && manifest->tensors.items[found].info.tensor.per_rank) {
            key.scope = info->rank + 1;
            SV_TRY(sv_table_add(&checkpoint->tensor_names, key, i, &found));
        }
        if (found != i)
            return sv_fail(SV_ERR_INVALID, "tensor \"%s\" is listed twice", info->tensor.name);
    }
    for (size_t i = 0; i < manifest->values.count; i++)
        SV_TRY(sv_table_add(&checkpoint->value_names,
                            sv_text_key(manifest->values.items[i].value.name, 0), i, &found));
    return SV_OK;
}

static sv_status fill(sv_checkpoint *checkpoint, sv_view root) {
    sv_manifest *manifest = &checkpoint->manifest;
    SV_TRY(sv_manifest_decode(root, manifest));
    SV_TRY(sv_manifest_check(manifest));
    SV_TRY(index_names(checkpoint));
    if (manifest->step != checkpoint->summary.step)
        return sv_fail(SV_ERR_INVALID, "its step is not the one in the log");
    checkpoint->summary.ranks = manifest->ranks;
    checkpoint->summary.metrics = manifest->metrics.items;
    checkpoint->summary.metric_count = manifest->metrics.count;
    checkpoint->parts = sv_arena_alloc(&manifest->arena, manifest->parts.count, sizeof(sv_part));
    return checkpoint->parts ? SV_OK : SV_ERR_NO_MEMORY;
}

sv_status sv_checkpoint_new(sv_store *store, const sv_entry *commit, sv_view root,
                            sv_checkpoint **out) {
    *out = NULL;
    sv_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        return sv_fail_memory();
    checkpoint->store = store;
    checkpoint->sequence = commit->sequence;
    checkpoint->summary = commit->checkpoint;
    checkpoint->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    sv_status status = fill(checkpoint, root);
    if (status == SV_OK) {
        *out = checkpoint;
        return SV_OK;
    }
    sv_checkpoint_free(checkpoint);
    return sv_fail_within(status == SV_ERR_INVALID ? SV_ERR_CORRUPT : status, "%s",
                          sv_root_name(commit).text);
}

sv_status sv_checkpoint_of(sv_store *store, const sv_entry *commit, const sv_watcher *watcher,
                           sv_checkpoint **checkpoint) {
    sv_buffer root = {0};
    *checkpoint = NULL;
    sv_pin *pin;
    SV_TRY(sv_pin_for_reading(store, commit->sequence, &pin));
    sv_status status = sv_root_read(store, commit, watcher, &root);
    if (status == SV_OK)
        status = sv_checkpoint_new(store, commit, sv_buffer_view(&root), checkpoint);
    sv_buffer_free(&root);
    if (status == SV_OK) {
        (*checkpoint)->watcher = watcher;
        (*checkpoint)->pin = pin;
        return SV_OK;
    }
    sv_pin_release(pin);
    return status == SV_ERR_CORRUPT ? sv_unless_removed(store, commit->sequence, status) : status;
}

sv_status sv_checkpoint_open(sv_store *store, const char *ref, sv_checkpoint **checkpoint) {
    *checkpoint = NULL;
    sv_status status = SV_OK;
    bool removed = true;
    for (unsigned tries = 0; removed && tries < SV_MOST_PIN_TRIES; tries++) {
        sv_entry commit;
        status = sv_resolve(store, ref, &commit, NULL);
        removed = false;
        if (status == SV_OK) {
            status = sv_checkpoint_of(store, &commit, NULL, checkpoint);
            removed = status == SV_ERR_NOT_FOUND;
            if (status != SV_OK)
                sv_error_prefix("step %" PRId64, commit.checkpoint.step);
        }
        sv_entry_free(&commit);
    }
    return status;
}

void sv_checkpoint_free(sv_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (size_t i = 0; checkpoint->parts && i < checkpoint->manifest.parts.count; i++)
        free(checkpoint->parts[i].items);
    sv_pin_release(checkpoint->pin);
    sv_table_free(&checkpoint->tensor_names);
    sv_table_free(&checkpoint->value_names);
    sv_manifest_free(&checkpoint->manifest);
    free(checkpoint);
}

static sv_status read_part(sv_checkpoint *checkpoint, const sv_digest *id, sv_part *part) {
    sv_buffer bytes = {0};
    sv_status status =
        sv_manifest_file_read(checkpoint->store, id, SV_PART_SUFFIX, checkpoint->watcher, &bytes);
    if (status == SV_OK) {
        status = sv_part_decode(sv_buffer_view(&bytes), part);
        if (status != SV_OK) {
            sv_error_prefix("%s", sv_manifest_name(id, SV_PART_SUFFIX).text);
            free(part->items);
            *part = (sv_part){0};
        }
    }
    sv_buffer_free(&bytes);
    return status;
}

sv_status sv_checkpoint_part(sv_checkpoint *checkpoint, uint32_t index, const sv_part **out) {
    sv_part *part = &checkpoint->parts[index];
    *out = part;
    (void)pthread_mutex_lock(&checkpoint->lock);
    sv_status status =
        part->items ? SV_OK : read_part(checkpoint, &checkpoint->manifest.parts.items[index], part);
    (void)pthread_mutex_unlock(&checkpoint->lock);
    return status;
}

sv_status sv_checkpoint_chunks(sv_checkpoint *checkpoint, const sv_tensor *tensor,
                               const sv_piece *piece, sv_piece_chunks *chunks) {
    size_t element_bytes = sv_dtype_size(tensor->dtype);
    sv_box_from_bounds(&chunks->box, tensor->ndim, piece->bounds);
    chunks->cut = (sv_cut){0};
    chunks->refs = NULL;
    if (piece->zeros)
        return SV_OK;
    chunks->cut = sv_cut_of(&chunks->box, element_bytes, SV_CHUNK_BYTES);
    const sv_part *part;
    SV_TRY(sv_checkpoint_part(checkpoint, piece->part, &part));
    bool fits = piece->first_chunk + chunks->cut.count <= part->count;
    if (fits)
        chunks->refs = part->items + piece->first_chunk;
    for (uint64_t i = 0; fits && i < chunks->cut.count; i++) {
        sv_box chunk;
        sv_cut_part(&chunks->cut, &chunks->box, i, &chunk);
        fits = chunks->refs[i].chunk_bytes == sv_volume(chunk.ndim, chunk.extent) * element_bytes;
    }
    if (fits)
        return SV_OK;
    return sv_fail(
        SV_ERR_CORRUPT, "%s does not have the chunks of tensor \"%s\"",
        sv_manifest_name(&checkpoint->manifest.parts.items[piece->part], SV_PART_SUFFIX).text,
        tensor->name);
}
