#include "output.h"
#include "progress.h"

static sv_status print_line(void *context, const char *name, const char *hex) {
    (void)context;
    cli_progress_clear();
    printf("%s  %s\n", hex, CLI_SAFE(name));
    return SV_OK;
}

static sv_status add_member(void *context, const char *name, const char *hex) {
    cli_json_set(context, name, json_string(hex));
    return SV_OK;
}

static sv_status run(cli_call *call) {
    CLI_TRY(
        cli_open_checkpoint(call, call->arguments[0], call->arguments[1], CLI_STORE_NO_PROGRESS));
    cli_progress_start("hashing");
    sv_read_options options = cli_read_options(call);
    if (!cli_has(call, "json"))
        return sv_digest_tensors(call->checkpoint, &options, print_line);
    json_t *digests = json_object();
    options.context = &digests;
    sv_status status = sv_digest_tensors(call->checkpoint, &options, add_member);
    if (status == SV_OK)
        return cli_print_json(digests);
    json_decref(digests);
    return status;
}

const cli_command cli_command_digest = {
    .name = "digest",
    .arguments = "STORE [REF]",
    .summary = "print the SHA-256 of each tensor",
    .description =
        "Prints the plain SHA-256 of each tensor's row-major bytes, which is the same "
        "however the tensor was split over ranks. A per-rank tensor is named NAME.rankN.",
    .example = "diff <(stepvault digest runs/a 1200) <(stepvault digest runs/b 1200)",
    .options = {CLI_OPTION_ONLY, CLI_OPTION_JSON},
    .run = run,
};
