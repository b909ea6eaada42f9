/* What manifests tell of a checkpoint's numbers: drift, non-finite values and stuck moments. */
#include <inttypes.h>
#include <string.h>

#include "recovery/audit/auditor.h"
#include "recovery/choose.h"
#include "recovery/healthy.h"

/* How many removed checkpoints the search for one to compare with passes over. */
enum { MOST_ANCESTORS = 4096 };

static bool is_moment(sv_role role) {
    return role == SV_ROLE_MOMENT1 || role == SV_ROLE_MOMENT2;
}

const sv_stored_tensor *sv_weight_of(const sv_checkpoint *checkpoint, const sv_tensor_info *info) {
    sv_tensor_info weight = *info;
    weight.tensor.name = info->tensor.parameter;
    return weight.tensor.name ? sv_checkpoint_counterpart(checkpoint, &weight) : NULL;
}

static void check_drift(sv_auditor *auditor) {
    const sv_manifest *root = &auditor->checkpoint->manifest;
    for (size_t i = 0; i < root->tensors.count; i++) {
        const sv_stored_tensor *stored = &root->tensors.items[i];
        for (size_t j = 1; stored->info.replicas_differ && j < stored->info.piece_count; j++) {
            const sv_piece *a = &stored->pieces[j - 1], *b = &stored->pieces[j];
            if (!b->alternate || a->holder_count == 0 || b->holder_count == 0)
                continue;
            /* Running statistics differ between data-parallel ranks by design. */
            sv_audit_report(
                auditor, "drift", auditor->matters && stored->info.tensor.role != SV_ROLE_BUFFER,
                stored->info.tensor.name, "its replicas differ, as between ranks %u and %u",
                a->holders[0], b->holders[0]);
            break;
        }
    }
    for (size_t i = 0, count; i < root->values.count; i += SV_MAX(count, 1)) {
        const sv_value *value = &root->values.items[i].value;
        (void)sv_value_copies(auditor->checkpoint, value->name, &count);
        if (count > 1 && !value->per_rank)
            sv_audit_report(auditor, "drift", auditor->matters, value->name,
                            "ranks hold %zu different values", count);
    }
}

static sv_status check_finite(sv_auditor *auditor) {
    const sv_manifest *root = &auditor->checkpoint->manifest;
    const sv_tensor_info *sick = NULL;
    sv_status status = sv_find_nonfinite(auditor->checkpoint, &sick);
    if (status != SV_OK && status != SV_ERR_CORRUPT)
        return status;
    for (size_t i = 0; i < root->tensors.count; i++) {
        const sv_tensor_info *info = &root->tensors.items[i].info;
        sv_role role = info->tensor.role;
        uint64_t count = info->health.nonfinite_count;
        bool is_trained = is_moment(role) || role == SV_ROLE_WEIGHT || role == SV_ROLE_MASTER;
        if (count > 0)
            sv_audit_report(auditor, "nonfinite",
                            auditor->matters && sick && (is_trained || info == sick),
                            info->tensor.name, "it has %" PRIu64 " non-finite value%s", count,
                            count == 1 ? "" : "s");
    }
    return SV_OK;
}

static sv_status open_ancestor(sv_store *store, uint64_t sequence, sv_checkpoint **ancestor) {
    static const sv_watcher silent = {0};
    sv_status status = SV_OK;
    for (unsigned i = 0; i < MOST_ANCESTORS && sequence > 0 && !*ancestor && status == SV_OK; i++) {
        sv_entry commit;
        status = sv_log_read(store, sequence, &silent, &commit);
        if (status == SV_OK)
            status = sv_checkpoint_glance(store, &commit, ancestor);
        sequence = commit.parent_sequence;
        sv_entry_free(&commit);
    }
    if (*ancestor)
        (*ancestor)->watcher = &silent;
    return status;
}

static sv_status is_unchanged(sv_checkpoint *now, const sv_stored_tensor *stored,
                              sv_checkpoint *then, bool *unchanged) {
    const sv_stored_tensor *before = sv_checkpoint_counterpart(then, &stored->info);
    *unchanged = false;
    return before ? sv_stored_alike(now, stored, then, before, unchanged) : SV_OK;
}

/* A frozen weight's moments stand still with it, and weight decay alone leaves them zero. */
static sv_status check_moment(sv_auditor *auditor, const sv_stored_tensor *moment,
                              sv_checkpoint *ancestor) {
    const sv_stored_tensor *weight = sv_weight_of(auditor->checkpoint, &moment->info);
    bool is_stuck, is_frozen = false;
    SV_TRY(is_unchanged(auditor->checkpoint, moment, ancestor, &is_stuck));
    if (is_stuck && weight)
        SV_TRY(is_unchanged(auditor->checkpoint, weight, ancestor, &is_frozen));
    bool is_zero = moment->info.health.max_magnitude == 0;
    if (is_stuck && !is_frozen && moment->info.logical_bytes > 0)
        sv_audit_report(auditor, "moment", auditor->matters && weight && !is_zero,
                        moment->info.tensor.name, "it has %s since step %" PRId64 "%s",
                        is_zero ? "stayed zero" : "not changed", ancestor->summary.step,
                        weight ? ", though its weight has changed" : "");
    return SV_OK;
}

static sv_status check_moments(sv_auditor *auditor, const sv_entry *commit) {
    const sv_manifest *root = &auditor->checkpoint->manifest;
    sv_checkpoint *ancestor = NULL;
    sv_status status = SV_OK;
    for (size_t i = 0; i < root->tensors.count && status == SV_OK; i++) {
        const sv_stored_tensor *stored = &root->tensors.items[i];
        /* Non-finite moments stay so for ever, and are reported as that. */
        if (!is_moment(stored->info.tensor.role) || stored->info.health.nonfinite_count > 0)
            continue;
        if (!ancestor)
            status = open_ancestor(auditor->survey.store, commit->parent_sequence, &ancestor);
        if (!ancestor || ancestor->summary.step == root->step)
            break;
        status = check_moment(auditor, stored, ancestor);
    }
    sv_checkpoint_free(ancestor);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

sv_status sv_audit_numbers(sv_auditor *auditor, const sv_entry *commit) {
    check_drift(auditor);
    SV_TRY(check_finite(auditor));
    return check_moments(auditor, commit);
}
