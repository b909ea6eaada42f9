#include "recovery/choose.h"

#include <fnmatch.h>
#include <string.h>

#include "store/state.h"

static bool matches(const char *glob, const char *name) {
    return name && (strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0);
}

bool sv_glob_chooses(const char *glob, const char *name, const char *parameter) {
    return matches(glob, name) || matches(glob, parameter);
}

const sv_stored_tensor *sv_checkpoint_counterpart(const sv_checkpoint *checkpoint,
                                                  const sv_tensor_info *info) {
    sv_key key = sv_text_key(info->tensor.name, info->tensor.per_rank ? info->rank + 1 : 0);
    size_t index = sv_table_find(&checkpoint->tensor_names, key);
    if (index == SV_ABSENT)
        return NULL;
    const sv_stored_tensor *found = &checkpoint->manifest.tensors.items[index];
    return found->info.tensor.per_rank == info->tensor.per_rank ? found : NULL;
}

const sv_value_info *sv_value_copies(const sv_checkpoint *checkpoint, const char *name,
                                     size_t *count) {
    size_t first = sv_table_find(&checkpoint->value_names, sv_text_key(name, 0));
    *count = 0;
    if (first == SV_ABSENT)
        return NULL;
    const sv_value_info *copies = &checkpoint->manifest.values.items[first];
    while (first + *count < checkpoint->manifest.values.count &&
           strcmp(copies[*count].value.name, name) == 0)
        ++*count;
    return copies;
}

sv_status sv_stored_alike(sv_checkpoint *a, const sv_stored_tensor *x, sv_checkpoint *b,
                          const sv_stored_tensor *y, bool *alike) {
    const sv_tensor *tensor = &x->info.tensor;
    *alike =
        sv_tensors_alike(tensor, &y->info.tensor) && x->info.piece_count == y->info.piece_count;
    for (size_t i = 0; *alike && i < x->info.piece_count; i++) {
        sv_piece_chunks p, q;
        SV_TRY(sv_checkpoint_chunks(a, tensor, &x->pieces[i], &p));
        SV_TRY(sv_checkpoint_chunks(b, tensor, &y->pieces[i], &q));
        *alike = p.cut.count == q.cut.count && memcmp(x->pieces[i].bounds, y->pieces[i].bounds,
                                                      2 * sizeof(uint64_t) * tensor->ndim) == 0;
        for (uint64_t j = 0; *alike && j < p.cut.count; j++)
            *alike = memcmp(&p.refs[j].id, &q.refs[j].id, sizeof(sv_digest)) == 0;
    }
    return SV_OK;
}
