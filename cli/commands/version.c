#include "output.h"

static sv_status run(cli_call *call) {
    if (cli_has(call, "json"))
        return cli_print_json(
            json_pack("{ss si}", "version", sv_version(), "format", SV_FORMAT_VERSION));
    printf("stepvault %s (store format %d)\n", sv_version(), SV_FORMAT_VERSION);
    return SV_OK;
}

const cli_command cli_command_version = {
    .name = "version",
    .summary = "print the version",
    .description = "Prints the version, and the newest store format that it reads.",
    .example = "stepvault version --json",
    .options = {CLI_OPTION_JSON},
    .run = run,
};
