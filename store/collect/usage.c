#include "store/collect/usage.h"

#include <inttypes.h>

#include "format/text.h"

static sv_status open_unpinned(sv_store *store, const sv_entry *commit,
                               sv_checkpoint **checkpoint) {
    static const sv_watcher silent = {0};
    sv_buffer root = {0};
    *checkpoint = NULL;
    sv_status status = sv_root_read(store, commit, &silent, &root);
    if (status == SV_OK)
        status = sv_checkpoint_new(store, commit, sv_buffer_view(&root), checkpoint);
    if (status == SV_OK)
        (*checkpoint)->watcher = &silent;
    sv_buffer_free(&root);
    return status;
}

static sv_status explain(sv_store *store, const sv_entry *commit, sv_status status) {
    if (status == SV_OK)
        return SV_OK;
    sv_error_prefix("step %" PRId64, commit->checkpoint.step);
    return status == SV_ERR_CORRUPT ? sv_unless_removed(store, commit->sequence, status) : status;
}

sv_status sv_usage_add_chunks(sv_store *store, const sv_entry *commit, sv_part *chunks) {
    sv_checkpoint *checkpoint;
    sv_status status = open_unpinned(store, commit, &checkpoint);
    if (status == SV_OK)
        status = sv_chunks_add(chunks, checkpoint);
    sv_checkpoint_free(checkpoint);
    return explain(store, commit, status);
}

/* In a state without roles, any array may be a weight. */
static size_t count_nonfinite_tensors(const sv_manifest *manifest) {
    size_t counts[SV_ROLE_COUNT] = {0};
    bool has_roles = false;
    for (size_t i = 0; i < manifest->tensors.count; i++) {
        const sv_tensor_info *info = &manifest->tensors.items[i].info;
        has_roles |= info->tensor.role == SV_ROLE_WEIGHT;
        if (info->tensor.role != SV_ROLE_OTHER || info->tensor.ndim > 0)
            counts[info->tensor.role] += info->health.nonfinite_count > 0;
    }
    return counts[has_roles ? SV_ROLE_WEIGHT : SV_ROLE_OTHER] + counts[SV_ROLE_MASTER] +
           counts[SV_ROLE_MOMENT1] + counts[SV_ROLE_MOMENT2];
}

static sv_status list_files(sv_checkpoint *checkpoint, sv_usage *usage) {
    usage->parts.count = usage->packs.count = 0;
    usage->nonfinite_tensor_count = count_nonfinite_tensors(&checkpoint->manifest);
    (void)sv_hex_decode(checkpoint->summary.id, usage->root.bytes, sizeof usage->root.bytes);
    for (size_t i = 0; i < checkpoint->manifest.parts.count; i++)
        SV_TRY(SV_PUSH(&usage->parts, checkpoint->manifest.parts.items[i]));
    sv_part chunks = {0};
    sv_status status = sv_chunks_add(&chunks, checkpoint);
    sv_chunk_run run;
    for (size_t at = 0; status == SV_OK && sv_take_chunk_run(&chunks, &at, UINT64_MAX, &run);)
        status = SV_PUSH(&usage->packs, (sv_pack_use){run.chunks[run.count - 1], run.bytes});
    free(chunks.items);
    if (status == SV_OK)
        usage->state = SV_USAGE_READ;
    return status;
}

sv_status sv_usage_read(sv_store *store, const sv_entry *commit, sv_usage *usage) {
    if (usage->state != SV_USAGE_UNREAD)
        return SV_OK;
    sv_checkpoint *checkpoint;
    sv_status status = open_unpinned(store, commit, &checkpoint);
    if (status == SV_OK)
        status = list_files(checkpoint, usage);
    sv_checkpoint_free(checkpoint);
    status = explain(store, commit, status);
    if (status != SV_ERR_NOT_FOUND)
        return status;
    usage->state = SV_USAGE_GONE;
    return SV_OK;
}

void sv_usage_free(sv_usage *usage) {
    free(usage->parts.items);
    free(usage->packs.items);
}
