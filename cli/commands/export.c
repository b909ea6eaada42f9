#include <string.h>
#include <strings.h>

#include "handover.h"
#include "output.h"
#include "progress.h"

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot + 1, extension) == 0;
}

static const char *choose_format(const cli_call *call, const char *destination) {
    bool torch = has_extension(destination, "pt") || has_extension(destination, "pth") ||
                 has_extension(destination, "bin") || has_extension(destination, "ckpt");
    return cli_text(call, "format", torch ? "torch" : "safetensors");
}

static sv_status check_usage(cli_call *call, const char *destination, bool hf) {
    bool one_file = has_extension(destination, "safetensors");
    if (one_file && (hf || cli_has(call, "max-shard-size")))
        return cli_misuse(call, "%s writes a folder, but DEST names one file",
                          hf ? "--format hf" : "--max-shard-size");
    if (!hf && (cli_has(call, "config") || cli_has(call, "module")))
        return cli_misuse(call, "--config and --module need --format hf");
    return SV_OK;
}

static void note_damaged(void *context, const char *name, const char *cause) {
    cli_progress_clear();
    (void)fprintf(stderr, "stepvault: leaving out \"%s\": %s\n", CLI_SAFE(name), cause);
    cli_json_append(context, json_string(name));
}

static sv_status print_result(cli_call *call, const sv_export_result *result, json_t *damaged) {
    const sv_summary *summary = sv_checkpoint_summary(call->checkpoint);
    if (cli_has(call, "json"))
        return cli_print_json(json_pack(
            "{ss sI sI sI sI sO}", "id", summary->id, "step", (json_int_t)summary->step, "tensors",
            (json_int_t)result->tensor_count, "bytes", (json_int_t)result->tensor_bytes, "files",
            (json_int_t)result->file_count, "damaged", damaged));
    cli_progress_clear();
    printf("Exported %zu tensor%s (%s) of %s to %s", result->tensor_count,
           cli_plural(result->tensor_count), CLI_SIZE(result->tensor_bytes),
           CLI_NAME(summary->step, summary->id), CLI_SAFE(call->arguments[1]));
    if (result->file_count > 1)
        printf(", in %zu shards", result->file_count);
    putchar('\n');
    return SV_OK;
}

static sv_status export_safetensors(cli_call *call, bool hf, json_t **damaged) {
    sv_export_options options = {
        .read = cli_read_options(call),
        .format = hf ? SV_EXPORT_HF : SV_EXPORT_SAFETENSORS,
        .max_shard_bytes = (uint64_t)cli_integer(call, "max-shard-size", 0),
        .cast = cli_has(call, "dtype"),
        .config_path = cli_text(call, "config", NULL),
        .module = cli_text(call, "module", NULL),
        .force = cli_has(call, "force"),
        .on_damaged = cli_has(call, "skip-damaged") ? note_damaged : NULL,
    };
    options.read.context = damaged;
    if (options.cast)
        CLI_TRY(sv_dtype_parse(cli_text(call, "dtype", NULL), &options.dtype));
    CLI_TRY(cli_open_checkpoint(call, call->arguments[0], cli_text(call, "ref", NULL),
                                CLI_STORE_NO_PROGRESS));
    cli_progress_start("exporting");
    sv_export_result result;
    CLI_TRY(sv_export(call->checkpoint, call->arguments[1], &options, &result));
    CLI_TRY(print_result(call, &result, *damaged));
    if (result.damaged_count > 0)
        return cli_fail(SV_ERR_CORRUPT, "the export lacks %zu damaged tensor%s",
                        result.damaged_count, cli_plural(result.damaged_count));
    return SV_OK;
}

static sv_status run(cli_call *call) {
    const char *format = choose_format(call, call->arguments[1]);
    bool hf = strcmp(format, "hf") == 0;
    if (!hf && strcmp(format, "safetensors") != 0) {
        char job[64];
        (void)snprintf(job, sizeof job, "export to the %s format", format);
        return cli_hand_over(call, job, "Use --format safetensors or --format hf");
    }
    CLI_TRY(check_usage(call, call->arguments[1], hf));
    json_t *damaged = json_array();
    sv_status status = export_safetensors(call, hf, &damaged);
    json_decref(damaged);
    return status;
}

const cli_command cli_command_export = {
    .name = "export",
    .arguments = "STORE DEST",
    .summary = "write a checkpoint's whole tensors in a foreign format",
    .description =
        "Writes whole tensors, however they were split over ranks, and checks every byte on the "
        "way. A DEST that ends in .safetensors is one file. Any other is a folder, with an index "
        "if there are several shards. A per-rank tensor is named NAME.rankN.\n"
        "With --format hf the folder holds only the model's weights and buffers, with config.json, "
        "ready for from_pretrained.",
    .example = "stepvault export runs/gpt all.safetensors --ref 1200\n"
               "stepvault export runs/gpt release --format hf --dtype bf16",
    .options =
        {
            CLI_OPTION_REF,
            {"format", CLI_CHOICE, "safetensors|hf|dcp|torch|deepspeed-universal",
             "what to write (default: safetensors)", false},
            CLI_OPTION_ONLY,
            {"dtype", CLI_CHOICE, "bf16|f16|f32|f64",
             "round tensors of these four dtypes to this one", false},
            {"max-shard-size", CLI_BYTES, "SIZE", "of each file in a folder (default: 5GB)", false},
            {"config", CLI_PATH, "FILE", "for hf: the config.json, if not the checkpoint's", false},
            {"module", CLI_TEXT, "NAME",
             "for hf: the model's key in the state, or . for all of it (default: told from the "
             "names)",
             false},
            {"skip-damaged", CLI_FLAG, NULL,
             "export the intact tensors, list the others, and exit with 3 if there are any", false},
            {"force", CLI_FLAG, NULL, "replace existing files", false},
            CLI_OPTION_JSON,
        },
    .run = run,
};
