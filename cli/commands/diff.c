#include "changes.h"
#include "checkpoint_json.h"
#include "progress.h"

#define DEFAULT_LIMIT 30

static const char *name_of(const sv_value_difference *one) {
    return (one->after ? one->after : one->before)->name;
}

static sv_status print_json(const sv_differences *differences, size_t limit) {
    json_t *values = json_array();
    for (size_t i = 0; i < differences->value_count; i++) {
        const sv_value_difference *one = &differences->values[i];
        cli_json_append(
            &values, json_pack("{ss so so}", "name", name_of(one), "before",
                               one->before ? cli_json_content(one->before) : json_null(), "after",
                               one->after ? cli_json_content(one->after) : json_null()));
    }
    return cli_print_json(json_pack("{so sI so}", "tensors", cli_json_changes(differences, limit),
                                    "same_tensors", (json_int_t)differences->same_tensor_count,
                                    "values", values));
}

static void print_side(const sv_value *value) {
    if (value)
        cli_print_content(value);
    else
        printf("(absent)");
}

static void print_text(const sv_differences *differences, size_t limit) {
    cli_progress_clear();
    cli_print_changes(differences, limit);
    printf("%zu tensor%s changed, and %zu did not\n", differences->tensor_count,
           cli_plural(differences->tensor_count), differences->same_tensor_count);
    if (differences->value_count > 0)
        puts("\nSMALL STATE");
    for (size_t i = 0; i < differences->value_count && i < limit; i++) {
        printf("%s  ", CLI_SAFE(name_of(&differences->values[i])));
        print_side(differences->values[i].before);
        printf(" -> ");
        print_side(differences->values[i].after);
        putchar('\n');
    }
    if (differences->value_count > limit)
        printf("and %zu more\n", differences->value_count - limit);
}

static sv_status run(cli_call *call) {
    cli_given only = cli_texts(call, "only");
    sv_diff_options options = {only.texts, only.count, cli_has(call, "quick")};
    bool json = cli_has(call, "json");
    size_t limit = (size_t)cli_integer(call, "limit", json ? INT64_MAX : DEFAULT_LIMIT);
    CLI_TRY(cli_open_checkpoint(call, call->arguments[0], call->arguments[1], 0));
    sv_checkpoint *after;
    CLI_TRY(sv_checkpoint_open(call->store, call->arguments[2], &after));
    cli_progress_start("comparing");
    sv_differences *differences;
    sv_status status = sv_diff(call->checkpoint, after, &options, &differences);
    if (status == SV_OK && json)
        status = print_json(differences, limit);
    else if (status == SV_OK)
        print_text(differences, limit);
    sv_differences_free(differences);
    sv_checkpoint_free(after);
    return status;
}

const cli_command cli_command_diff = {
    .name = "diff",
    .arguments = "STORE REF [REF]",
    .summary = "rank the tensors by how much they changed",
    .description = "Compares the second checkpoint, by default latest, with the first. CHANGE is "
                   "the norm of the difference over the norm before. Chunks that the two share are "
                   "not read.",
    .example = "stepvault diff runs/gpt latest~1 latest --only '*.weight'",
    .options = {CLI_OPTION_ONLY,
                {"quick", CLI_FLAG, NULL, "compare only the recorded norms, and read no tensor",
                 false},
                {"limit", CLI_INTEGER, "N", "list the first N (default: 30, and all in JSON)",
                 false},
                CLI_OPTION_JSON},
    .run = run,
};
