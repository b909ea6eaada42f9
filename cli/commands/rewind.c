#include "moves.h"

static sv_status rewind_store(cli_call *call, sv_rewind_options *options) {
    if (options->undo == (options->ref != NULL))
        return cli_misuse(call, "give either REF or --undo");
    CLI_TRY(cli_read_amendment(call, &options->amendment));
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    sv_move *move;
    CLI_TRY(sv_rewind(call->store, options, &move));
    return cli_report_move(call, move);
}

static sv_status run(cli_call *call) {
    sv_rewind_options options = {.ref = call->arguments[1],
                                 .undo = cli_has(call, "undo"),
                                 .allow_nonfinite = cli_has(call, "allow-nonfinite"),
                                 .dry_run = cli_has(call, "dry-run")};
    sv_status status = rewind_store(call, &options);
    cli_free_amendment(&options.amendment);
    return status;
}

const cli_command cli_command_rewind = {
    .name = "rewind",
    .arguments = "STORE [REF]",
    .summary = "move latest to another checkpoint",
    .description =
        "Moves latest, and deletes nothing. A job that is still running can no longer save.\n"
        "The options are directives for the job that resumes. They stay in force until they are "
        "replaced or cleared, and ranges to skip add up. To change only them, rewind to latest.",
    .example = "stepvault rewind runs/gpt 1200 --skip-steps 1201-1400 --reason \"loss spike\"\n"
               "stepvault rewind runs/gpt --undo",
    .options = {{"undo", CLI_FLAG, NULL, "undo the last rewind or reset, with its directives",
                 false},
                {"allow-nonfinite", CLI_FLAG, NULL,
                 "go to a checkpoint that has turned non-finite, and let jobs resume from it",
                 false},
                CLI_OPTIONS_OF_MOVES},
    .run = run,
};
