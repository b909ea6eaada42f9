#include "recovery/healthy.h"

#include <inttypes.h>
#include <math.h>

#include "format/floats.h"
#include "recovery/choose.h"
#include "recovery/scan.h"

/* How far back to look for a tensor's finite past. Roots are read at 1, 2, 4... saves back. */
enum { MOST_ANCESTORS = 1024 };

typedef struct exam {
    sv_checkpoint *checkpoint;
    SV_ARRAY(const sv_stored_tensor *) suspects;
    const sv_tensor_info *sick;
} exam;

static void convict(exam *e, const sv_tensor_info *info) {
    e->sick = info;
    sv_error_format("tensor \"%s\" has %" PRIu64 " non-finite value%s", info->tensor.name,
                    info->health.nonfinite_count, info->health.nonfinite_count == 1 ? "" : "s");
}

static bool is_weight(sv_role role) {
    return role == SV_ROLE_WEIGHT || role == SV_ROLE_MASTER;
}

/* A plain dict of tensors has no roles, and then any array may be a weight. */
static sv_status list_suspects(exam *e) {
    const sv_manifest *manifest = &e->checkpoint->manifest;
    bool has_roles = false;
    for (size_t i = 0; i < manifest->tensors.count; i++)
        has_roles |= manifest->tensors.items[i].info.tensor.role == SV_ROLE_WEIGHT;
    for (size_t i = 0; i < manifest->tensors.count && !e->sick; i++) {
        const sv_stored_tensor *stored = &manifest->tensors.items[i];
        const sv_tensor *tensor = &stored->info.tensor;
        if (stored->info.health.nonfinite_count == 0)
            continue;
        if (tensor->role == SV_ROLE_MOMENT1 || tensor->role == SV_ROLE_MOMENT2)
            convict(e, &stored->info);
        else if (is_weight(tensor->role) ||
                 (!has_roles && tensor->role == SV_ROLE_OTHER && tensor->ndim > 0))
            SV_TRY(SV_PUSH(&e->suspects, stored));
    }
    return SV_OK;
}

static const sv_watcher silent = {0};

sv_status sv_checkpoint_glance(sv_store *store, const sv_entry *commit,
                               sv_checkpoint **checkpoint) {
    sv_buffer root = {0};
    *checkpoint = NULL;
    sv_status status = sv_root_read(store, commit, &silent, &root);
    if (status == SV_OK)
        status = sv_checkpoint_new(store, commit, sv_buffer_view(&root), checkpoint);
    sv_buffer_free(&root);
    return status == SV_ERR_CORRUPT || status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

static void compare_with(exam *e, const sv_checkpoint *ancestor) {
    for (size_t i = 0; i < e->suspects.count && !e->sick; i++) {
        const sv_tensor_info *now = &e->suspects.items[i]->info;
        const sv_stored_tensor *then = sv_checkpoint_counterpart(ancestor, now);
        if (then && then->info.logical_bytes > 0 && then->info.health.nonfinite_count == 0) {
            convict(e, now);
            sv_error_append(", and had none at step %" PRId64, ancestor->summary.step);
        }
    }
}

/* Where an ancestor is damaged or was removed, the next one stands in. */
static sv_status ask_ancestors(exam *e) {
    sv_store *store = e->checkpoint->store;
    uint64_t sequence = e->checkpoint->sequence;
    for (unsigned back = 0, due = 1; sequence > 0 && back <= MOST_ANCESTORS && !e->sick; back++) {
        sv_entry commit;
        sv_checkpoint *ancestor = NULL;
        sv_status status = sv_log_read(store, sequence, &silent, &commit);
        sequence = commit.parent_sequence;
        if (status == SV_OK && (back >= due || (back > 0 && sequence == 0)))
            status = sv_checkpoint_glance(store, &commit, &ancestor);
        if (ancestor) {
            compare_with(e, ancestor);
            due *= 2;
        }
        sv_checkpoint_free(ancestor);
        sv_entry_free(&commit);
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            return status;
    }
    return SV_OK;
}

static void find_nan(void *context, sv_dtype dtype, const uint8_t *bytes, size_t size) {
    bool *found = context;
    size_t number_bytes = sv_dtype_size(sv_real_dtype(dtype)), count = size / number_bytes;
    for (size_t at = 0; at < count && !*found; at += SV_SCAN_BLOCK) {
        double numbers[SV_SCAN_BLOCK];
        size_t block = SV_MIN(count - at, SV_SCAN_BLOCK);
        sv_widen(dtype, bytes + at * number_bytes, numbers, block);
        for (size_t i = 0; i < block; i++)
            *found |= isnan(numbers[i]) != 0;
    }
}

/* A mask holds infinities, never NaN. This catches a run that has no finite past left. */
static sv_status look_for_nan(exam *e, const sv_stored_tensor *stored) {
    bool found = false;
    for (size_t i = 0; i < stored->info.piece_count && !found; i++)
        SV_TRY(sv_scan_piece(e->checkpoint, &stored->info.tensor, &stored->pieces[i], find_nan,
                             &found));
    if (found) {
        convict(e, &stored->info);
        sv_error_append(", NaN among them");
    }
    return SV_OK;
}

sv_status sv_find_nonfinite(sv_checkpoint *checkpoint, const sv_tensor_info **sick) {
    exam e = {.checkpoint = checkpoint};
    sv_status status = list_suspects(&e);
    if (status == SV_OK && e.suspects.count > 0)
        status = ask_ancestors(&e);
    for (size_t i = 0; i < e.suspects.count && status == SV_OK && !e.sick; i++) {
        if (is_weight(e.suspects.items[i]->info.tensor.role))
            status = look_for_nan(&e, e.suspects.items[i]);
    }
    free(e.suspects.items);
    *sick = e.sick;
    return status;
}
