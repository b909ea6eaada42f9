#include "help.h"
#include "arguments.h"

static sv_status run(cli_call *call) {
    if (!call->arguments[0]) {
        cli_print_overview(stdout);
        return SV_OK;
    }
    CLI_TRY(cli_find_command(call, call->arguments[0]));
    cli_print_help(call->command);
    return SV_OK;
}

const cli_command cli_command_help = {
    .name = "help",
    .arguments = "[COMMAND]",
    .summary = "list the commands, or explain one",
    .description = "Lists the commands, or explains one with its options and an example.",
    .example = "stepvault help export",
    .run = run,
};
