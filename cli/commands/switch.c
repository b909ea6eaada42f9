#include <strings.h>

#include "output.h"

static sv_status run(cli_call *call) {
    static const char *const names[] = {
        [SV_SWITCH_SAVE] = "save", [SV_SWITCH_STOP] = "stop", [SV_SWITCH_KILL] = "kill"};
    const char *wanted = call->arguments[1];
    size_t which = 0;
    while (which < CLI_COUNT_OF(names) && strcasecmp(wanted, names[which]) != 0)
        which++;
    if (which == CLI_COUNT_OF(names) && strcasecmp(wanted, "clear") != 0)
        return cli_misuse(call, "SWITCH is save, stop, kill or clear, not \"%s\"", wanted);
    /* A job that has not saved yet has no store. */
    CLI_TRY(cli_open_store(call, call->arguments[0], CLI_STORE_MAY_CREATE));
    if (which < CLI_COUNT_OF(names)) {
        CLI_TRY(sv_switch_set(call->store, (sv_switch)which, true));
        printf("Wrote %s/.control/%s\n", CLI_SAFE(call->arguments[0]), names[which]);
        return SV_OK;
    }
    for (which = 0; which < CLI_COUNT_OF(names); which++)
        CLI_TRY(sv_switch_set(call->store, (sv_switch)which, false));
    printf("No switch is set.\n");
    return SV_OK;
}

const cli_command cli_command_switch = {
    .name = "switch",
    .arguments = "STORE SWITCH",
    .summary = "tell a running job to save, or to save and exit",
    .description =
        "Writes a file under .control/ in the store, which a job with a watch obeys on all ranks "
        "at the same step. With save it saves and goes on. With stop it saves and exits. With kill "
        "it does the same, but the file stays, and stepvault run starts nothing until clear.",
    .example = "stepvault switch runs/gpt save\n"
               "stepvault switch runs/gpt kill\n"
               "stepvault switch runs/gpt clear",
    .run = run,
};
