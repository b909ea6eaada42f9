#include "output.h"
#include "progress.h"

static sv_status print_result(const cli_call *call, const sv_copy_result *result) {
    bool dry_run = cli_has(call, "dry-run");
    if (cli_has(call, "json"))
        return cli_print_json(json_pack(
            "{sb sI sI sI sI sb}", "dry_run", dry_run, "copied", (json_int_t)result->copied_count,
            "present", (json_int_t)result->present_count, "moved_chunks",
            (json_int_t)result->chunk_count, "moved_bytes", (json_int_t)result->moved_bytes,
            "is_latest", result->is_latest));
    printf("%s %" PRIu64 " checkpoint%s, moving %s. %" PRIu64 " there already.\n",
           dry_run ? "Would copy" : "Copied", result->copied_count,
           cli_plural(result->copied_count), CLI_SIZE(result->moved_bytes), result->present_count);
    if (!result->is_latest)
        printf("The destination keeps its own latest. See: stepvault log --all %s\n",
               CLI_SAFE(call->arguments[1]));
    return SV_OK;
}

static sv_status run(cli_call *call) {
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    sv_store *destination;
    CLI_TRY(sv_store_open(call->arguments[1], &(sv_options){.warn = cli_warn}, &destination));
    sv_copy_options options = {cli_text(call, "ref", NULL), cli_has(call, "dry-run")};
    sv_copy_result result;
    cli_progress_start("copying");
    sv_status status = sv_copy(call->store, destination, &options, &result);
    cli_progress_clear();
    (void)sv_store_close(destination);
    return status == SV_OK ? print_result(call, &result) : status;
}

const cli_command cli_command_copy = {
    .name = "copy",
    .arguments = "SRC DEST",
    .summary = "copy checkpoints to another store",
    .description =
        "Adds checkpoints to DEST, which is created if need be, with their ids, ancestry and tags. "
        "It moves only the chunks that DEST lacks, and verifies them. If it is stopped, run it "
        "again: it goes on where it was. Nothing is removed from either store.\n"
        "The latest of DEST follows, unless it is a checkpoint that SRC never had, or is newer "
        "than REF.",
    .example = "stepvault copy runs/gpt s3://archive/gpt\n"
               "stepvault copy s3://archive/gpt runs/restart --ref 12000",
    .options = {{"ref", CLI_TEXT, "REF", "only this checkpoint (default: all)", false},
                CLI_OPTION_DRY_RUN,
                CLI_OPTION_JSON},
    .run = run,
};
