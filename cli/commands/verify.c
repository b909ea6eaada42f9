#include "damage.h"
#include "progress.h"

static sv_status verify(cli_call *call, json_t **damage) {
    sv_verify_options options;
    sv_verify_result result;
    CLI_TRY(cli_verify_options(call, damage, &options));
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    cli_progress_start("verifying");
    sv_status status = sv_verify(call->store, &options, &result);
    if (status != SV_OK && (status != SV_ERR_CORRUPT || result.damage_count == 0))
        return status;
    cli_progress_clear();
    if (cli_has(call, "json")) {
        CLI_TRY(cli_print_json(cli_json_verified(&result, *damage)));
    } else if (status == SV_OK) {
        printf(result.read_chunk_count == result.chunk_count ? "Intact: " : "No damage found: ");
        cli_print_checked(&result);
    }
    return status == SV_OK ? SV_OK : cli_advise_repair(call, &result);
}

static sv_status run(cli_call *call) {
    json_t *damage = json_array();
    sv_status status = verify(call, &damage);
    json_decref(damage);
    return status;
}

const cli_command cli_command_verify = {
    .name = "verify",
    .arguments = "STORE [REF]",
    .summary = "read and check everything, or one checkpoint",
    .description = "Reads and checks every byte of every checkpoint and of the log or, given REF, "
                   "of that checkpoint alone. It names each damaged checkpoint, tensor, region and "
                   "file, and the newest intact checkpoint, and then exits with 3.",
    .example = "stepvault verify runs/gpt\nstepvault verify runs/gpt latest\n"
               "stepvault verify runs/gpt --sample 5",
    .options = {CLI_OPTIONS_OF_VERIFY, CLI_OPTION_JSON},
    .run = run,
};
