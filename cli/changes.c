#include "changes.h"

#include <math.h>

static const char *const kinds[] = {"changed", "added", "removed", "reshaped"};

static const sv_tensor_info *either(const sv_tensor_difference *one) {
    return one->after ? one->after : one->before;
}

static void print_norm(const sv_tensor_info *info) {
    if (info)
        printf("  %11.5g", sqrt(info->health.sum_of_squares));
    else
        printf("  %11s", "-");
}

void cli_print_changes(const sv_differences *differences, size_t limit) {
    if (differences->tensor_count > 0)
        printf("%10s  %11s  %11s  %11s  TENSOR\n", "CHANGE", "NORM BEFORE", "NORM AFTER",
               "LARGEST NOW");
    for (size_t i = 0; i < differences->tensor_count && i < limit; i++) {
        const sv_tensor_difference *one = &differences->tensors[i];
        const sv_tensor_info *info = either(one);
        if (one->kind != SV_DIFF_CHANGED)
            printf("%10s", kinds[one->kind]);
        else if (isinf(one->relative_change))
            printf("%10s", "non-finite");
        else
            printf("%9.4g%%", 100 * one->relative_change);
        print_norm(one->before);
        print_norm(one->after);
        printf("  %11.5g  %s", info->health.max_magnitude, CLI_SAFE(info->tensor.name));
        if (info->tensor.per_rank)
            printf("  on rank %" PRIu32, info->rank);
        putchar('\n');
    }
    if (differences->tensor_count > limit)
        printf("and %zu more\n", differences->tensor_count - limit);
}

static json_t *health_json(const sv_tensor_info *info) {
    if (!info)
        return json_null();
    return json_pack("{so so sI}", "norm", cli_json_real(sqrt(info->health.sum_of_squares)),
                     "max_magnitude", cli_json_real(info->health.max_magnitude), "nonfinite_count",
                     (json_int_t)info->health.nonfinite_count);
}

json_t *cli_json_changes(const sv_differences *differences, size_t limit) {
    json_t *list = json_array();
    for (size_t i = 0; differences && i < differences->tensor_count && i < limit; i++) {
        const sv_tensor_difference *one = &differences->tensors[i];
        const sv_tensor_info *info = either(one);
        cli_json_append(&list,
                        json_pack("{ss ss so ss so so sI so so}", "name", info->tensor.name, "role",
                                  sv_role_name(info->tensor.role), "rank",
                                  info->tensor.per_rank ? json_integer(info->rank) : json_null(),
                                  "kind", kinds[one->kind], "relative_change",
                                  cli_json_real(one->relative_change), "max_change",
                                  cli_json_real(one->max_change), "changed_count",
                                  (json_int_t)one->changed_count, "before",
                                  health_json(one->before), "after", health_json(one->after)));
    }
    return list;
}

sv_differences *cli_changes_since_parent(cli_call *call, sv_checkpoint **parent) {
    const char *id = sv_checkpoint_summary(call->checkpoint)->parent;
    char ref[1 + SV_ID_TEXT_SIZE];
    sv_differences *differences = NULL;
    (void)snprintf(ref, sizeof ref, "@%s", id);
    *parent = NULL;
    if (id[0] && sv_checkpoint_open(call->store, ref, parent) == SV_OK)
        (void)sv_diff(*parent, call->checkpoint, &(sv_diff_options){.quick = true}, &differences);
    return differences;
}
