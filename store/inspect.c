/* Finding a checkpoint's tensors and values. */
#include <inttypes.h>
#include <string.h>

#include "store/checkpoint.h"

const sv_summary *sv_checkpoint_summary(const sv_checkpoint *checkpoint) {
    return &checkpoint->summary;
}

size_t sv_checkpoint_tensor_count(const sv_checkpoint *checkpoint) {
    return checkpoint->manifest.tensors.count;
}

const sv_tensor_info *sv_checkpoint_tensor(const sv_checkpoint *checkpoint, size_t index) {
    const sv_manifest *manifest = &checkpoint->manifest;
    return index < manifest->tensors.count ? &manifest->tensors.items[index].info : NULL;
}

bool sv_checkpoint_has_same_ranks(const sv_checkpoint *checkpoint) {
    return checkpoint->manifest.ranks == checkpoint->store->ranks.group.size;
}

const sv_stored_tensor *sv_checkpoint_lookup(const sv_checkpoint *checkpoint, const char *name) {
    const sv_stored_tensor *tensors = checkpoint->manifest.tensors.items;
    sv_key key = sv_text_key(name, 0);
    size_t index = sv_table_find(&checkpoint->tensor_names, key);
    if (index != SV_ABSENT && tensors[index].info.tensor.per_rank &&
        sv_checkpoint_has_same_ranks(checkpoint)) {
        key.scope = checkpoint->store->ranks.group.rank + 1;
        index = sv_table_find(&checkpoint->tensor_names, key);
    }
    return index == SV_ABSENT ? NULL : &tensors[index];
}

const sv_tensor_info *sv_checkpoint_find(const sv_checkpoint *checkpoint, const char *name) {
    const sv_stored_tensor *found = sv_checkpoint_lookup(checkpoint, name);
    if (!found || (found->info.tensor.per_rank && !sv_checkpoint_has_same_ranks(checkpoint)))
        return NULL;
    return &found->info;
}

sv_piece_info sv_checkpoint_piece(const sv_tensor_info *tensor, size_t index) {
    if (index >= tensor->piece_count)
        return (sv_piece_info){0};
    const sv_piece *piece = &((const sv_stored_tensor *)tensor)->pieces[index];
    return (sv_piece_info){piece->bounds, piece->bounds + tensor->tensor.ndim, piece->holders,
                           piece->holder_count, piece->alternate};
}

size_t sv_checkpoint_value_count(const sv_checkpoint *checkpoint) {
    return checkpoint->manifest.values.count;
}

const sv_value_info *sv_checkpoint_value(const sv_checkpoint *checkpoint, size_t index) {
    const sv_manifest *manifest = &checkpoint->manifest;
    return index < manifest->values.count ? &manifest->values.items[index] : NULL;
}

static int compare_ranks(const void *a, const void *b) {
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

bool sv_holders_include(const uint32_t *holders, size_t count, uint32_t rank) {
    return count > 0 && bsearch(&rank, holders, count, sizeof rank, compare_ranks);
}

void sv_append_per_rank(const sv_checkpoint *checkpoint, const char *name) {
    sv_error_append("\"%.200s\" is per-rank state of %u ranks, and this job has %u. Run on %u "
                    "ranks, or leave it out with a partial load and set it up anew.",
                    name, checkpoint->manifest.ranks, checkpoint->store->ranks.group.size,
                    checkpoint->manifest.ranks);
}

/* The copies of a value follow each other. */
static const sv_value_info *own_copy(const sv_checkpoint *checkpoint, const sv_value_info *first) {
    const sv_value_info *end =
        checkpoint->manifest.values.items + checkpoint->manifest.values.count;
    for (const sv_value_info *copy = first;
         copy < end && strcmp(copy->value.name, first->value.name) == 0; copy++) {
        if (sv_holders_include(copy->holders, copy->holder_count,
                               checkpoint->store->ranks.group.rank))
            return copy;
    }
    return NULL;
}

static sv_status fail_no_value(const sv_checkpoint *checkpoint, const char *name) {
    return sv_fail(SV_ERR_NOT_FOUND, "step %" PRId64 " has no value \"%s\"",
                   checkpoint->summary.step, name);
}

sv_status sv_checkpoint_get(const sv_checkpoint *checkpoint, const char *name, sv_value *value) {
    size_t index = sv_table_find(&checkpoint->value_names, sv_text_key(name, 0));
    if (index == SV_ABSENT)
        return fail_no_value(checkpoint, name);
    const sv_value_info *first = &checkpoint->manifest.values.items[index];
    bool same_ranks = sv_checkpoint_has_same_ranks(checkpoint);
    const sv_value_info *own = same_ranks ? own_copy(checkpoint, first) : NULL;
    if (!own && first->value.per_rank && same_ranks)
        return fail_no_value(checkpoint, name);
    if (!own && first->value.per_rank) {
        sv_error_format("step %" PRId64 ": ", checkpoint->summary.step);
        sv_append_per_rank(checkpoint, name);
        return SV_ERR_MISMATCH;
    }
    if (!own && first->holder_count > 0 &&
        !atomic_exchange(&((sv_checkpoint *)checkpoint)->warned_of_values, true))
        sv_warn(checkpoint->store,
                "step %" PRId64 ": value \"%s\" differed between ranks when it was saved. Taking "
                "rank %u's, and the lowest rank's for any other that differed.",
                checkpoint->summary.step, name, first->holders[0]);
    *value = (own ? own : first)->value;
    return SV_OK;
}

static sv_status get_typed(const sv_checkpoint *checkpoint, const char *name, sv_value_type type,
                           sv_value *value) {
    static const char *const names[] = {"null", "a bool", "an int", "a float", "text", "bytes"};
    SV_TRY(sv_checkpoint_get(checkpoint, name, value));
    if (value->type != type)
        return sv_fail(SV_ERR_MISMATCH, "value \"%s\" is %s, not %s", name, names[value->type],
                       names[type]);
    return SV_OK;
}

sv_status sv_checkpoint_get_int(const sv_checkpoint *checkpoint, const char *name, int64_t *out) {
    sv_value value;
    SV_TRY(get_typed(checkpoint, name, SV_VALUE_INT, &value));
    *out = value.integer;
    return SV_OK;
}

sv_status sv_checkpoint_get_float(const sv_checkpoint *checkpoint, const char *name, double *out) {
    sv_value value;
    SV_TRY(get_typed(checkpoint, name, SV_VALUE_FLOAT, &value));
    *out = value.real;
    return SV_OK;
}

sv_status sv_checkpoint_get_text(const sv_checkpoint *checkpoint, const char *name,
                                 const char **out) {
    sv_value value;
    SV_TRY(get_typed(checkpoint, name, SV_VALUE_TEXT, &value));
    *out = value.data;
    return SV_OK;
}
