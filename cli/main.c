/* The stepvault command: finds the command, runs it, and turns its result into an exit status. */
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "arguments.h"
#include "help.h"
#include "progress.h"

static sv_status run(cli_call *call, int count, char **words) {
    const char *name = words[0];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
        name = "help";
    if (strcmp(name, "--version") == 0)
        name = "version";
    CLI_TRY(cli_find_command(call, name));
    CLI_TRY(cli_parse(call, count, words));
    if (!call->wants_help)
        return call->command->run(call);
    cli_print_help(call->command);
    return SV_OK;
}

/* Prints a failure, and lets the first one decide the exit status. */
static void report(cli_call *call, sv_status status) {
    if (status == SV_OK)
        return;
    cli_progress_clear();
    (void)fflush(stdout);
    (void)fprintf(stderr, "stepvault: %s\n", sv_error_message());
    if (call->exit_status == CLI_EXIT_OK) {
        call->exit_status = status == SV_ERR_CORRUPT ? CLI_EXIT_DAMAGE : CLI_EXIT_FAILED;
    } else if (call->exit_status == CLI_EXIT_USAGE && call->command) {
        cli_print_usage(stderr, call->command);
        (void)fprintf(stderr, "Try: stepvault %s --help\n", call->command->name);
    } else if (call->exit_status == CLI_EXIT_USAGE) {
        (void)fputs("Try: stepvault --help\n", stderr);
    }
}

static sv_status flush_output(void) {
    if (fflush(stdout) != 0)
        return cli_fail(SV_ERR_IO, "cannot write to standard output: %s", strerror(errno));
    return ferror(stdout) ? cli_fail(SV_ERR_IO, "cannot write to standard output") : SV_OK;
}

static void ignore(int number) {
    (void)number;
}

int main(int count, char **words) {
    if (count < 2) {
        cli_print_overview(stderr);
        return CLI_EXIT_USAGE;
    }
    /* A file size limit is then an error that can be reported and cleaned up after. Unlike SIG_IGN,
     * a handler is not passed on to the programs that a command starts. */
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = ignore}, NULL);

    cli_call call = {0};
    sv_status status = run(&call, count - 1, words + 1);
    report(&call, status);
    if (call.checkpoint)
        sv_checkpoint_free(call.checkpoint);
    if (call.store)
        report(&call, sv_store_close(call.store));
    cli_progress_clear();
    report(&call, flush_output());
    cli_free_arguments(&call);
    /* Dying of the signal tells a shell to stop its script too. The handler has reset itself. */
    if (cli_interruption() && status != SV_OK)
        (void)raise(cli_interruption());
    return call.exit_status;
}
