#include <limits.h>
#include <sys/resource.h>

#include "handover.h"
#include "output.h"
#include "progress.h"

/* Every shard stays open, and a model can have more than the usual limit of 1,024. */
static void allow_many_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

static sv_status print_json(const sv_import_result *result, const sv_summary *saved) {
    json_t *report = saved ? cli_json_summary(saved)
                           : json_pack("{sI sI}", "step", (json_int_t)result->step, "logical_bytes",
                                       (json_int_t)result->logical_bytes);
    cli_json_set(&report, "tensors", json_integer((json_int_t)result->tensor_count));
    cli_json_set(&report, "files", json_integer((json_int_t)result->file_count));
    cli_json_set(&report, "config", json_boolean(result->has_config));
    cli_json_set(&report, "dry_run", json_boolean(!saved));
    return cli_print_json(report);
}

static void print_text(const sv_import_result *result, const sv_summary *saved) {
    cli_progress_clear();
    printf("%s %zu tensor%s (%s) from %zu file%s%s as ", saved ? "Imported" : "Would import",
           result->tensor_count, cli_plural(result->tensor_count), CLI_SIZE(result->logical_bytes),
           result->file_count, cli_plural(result->file_count),
           result->has_config ? " and config.json" : "");
    if (saved)
        printf("%s, adding %s\n", CLI_NAME(saved->step, saved->id), CLI_SIZE(saved->stored_bytes));
    else
        printf("step %" PRId64 "\n", result->step);
}

static sv_status run(cli_call *call) {
    const char *source = call->arguments[0];
    sv_source_format format;
    CLI_TRY(sv_source_recognise(source, &format));
    if (format != SV_SOURCE_SAFETENSORS) {
        char job[PATH_MAX + 128];
        (void)snprintf(job, sizeof job, "import %s, which is %s", source,
                       sv_source_description(format));
        return cli_hand_over(call, job, "Name a .safetensors file or its index");
    }

    sv_import_options options = {.has_step = cli_has(call, "step"),
                                 .step = cli_integer(call, "step", 0),
                                 .dry_run = cli_has(call, "dry-run")};
    sv_import_result result;
    allow_many_files();
    CLI_TRY(cli_open_store(call, call->arguments[1], CLI_STORE_MAY_CREATE));
    cli_progress_start("importing");
    CLI_TRY(sv_import(call->store, source, &options, &result, &call->checkpoint));
    const sv_summary *saved = call->checkpoint ? sv_checkpoint_summary(call->checkpoint) : NULL;
    if (cli_has(call, "json"))
        return print_json(&result, saved);
    print_text(&result, saved);
    return SV_OK;
}

const cli_command cli_command_import = {
    .name = "import",
    .arguments = "SRC STORE",
    .summary = "bring in a foreign checkpoint",
    .description =
        "Saves SRC as a new checkpoint, which becomes latest. SRC is a safetensors file, the index "
        "of sharded ones, or the folder of either. A model's config.json is kept with it.\n"
        "The store is created if there is none. If anything is wrong with SRC, nothing is saved.",
    .example = "stepvault import models/gpt2 runs/gpt --step 1000",
    .options = {{"step", CLI_INTEGER, "N",
                 "the checkpoint's step (default: the one after latest's, or 0)", false},
                CLI_OPTION_DRY_RUN,
                CLI_OPTION_JSON},
    .run = run,
};
