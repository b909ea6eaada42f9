#include <ctype.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "output.h"

#define MAX_SIZES 64

static atomic_uint requests;

/* A scheduler may send SIGUSR1 and then SIGTERM, and neither means "do not save". */
static void on_signal(int number) {
    requests = number == SIGINT || requests == 0 ? requests + 1 : requests;
}

static uint32_t stop_requests(void *context) {
    (void)context;
    return requests;
}

static void on_broken_pipe(int number) {
    (void)number;
}

static void catch_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};
    for (size_t i = 0; i < CLI_COUNT_OF(numbers); i++) {
        struct sigaction before, action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
        /* Under nohup, what was ignored stays ignored. */
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = on_broken_pipe}, NULL);
}

static void say(void *context, const char *message) {
    (void)context;
    (void)fprintf(stderr, "stepvault run, %s: %s\n", CLI_TIME(time(NULL) * 1000), message);
}

static sv_status read_ranks(cli_call *call, uint32_t *ranks, size_t *count) {
    const char *list = cli_text(call, "ranks", NULL);
    for (const char *at = list; at; at = *at ? at + 1 : NULL) {
        char *end;
        at += strspn(at, " ");
        unsigned long size = isdigit((unsigned char)*at) ? strtoul(at, &end, 10) : 0;
        if (size > 0)
            at = end + strspn(end, " ");
        if (size < 1 || size > SV_MAX_RANKS || (*at && *at != ',') || *count == MAX_SIZES)
            return cli_misuse(call, "--ranks takes up to %d numbers, such as 8,4,2, not \"%s\"",
                              MAX_SIZES, list);
        ranks[(*count)++] = (uint32_t)size;
    }
    return SV_OK;
}

static void read_count(const cli_call *call, const char *name, uint32_t *count) {
    int64_t given = cli_integer(call, name, *count);
    *count = given < UINT32_MAX ? (uint32_t)given : UINT32_MAX;
}

static sv_status run(cli_call *call) {
    uint32_t ranks[MAX_SIZES];
    sv_supervisor_options options = sv_supervisor_defaults();
    options.command = call->arguments + 1;
    options.ranks = ranks;
    CLI_TRY(read_ranks(call, ranks, &options.rank_count));
    read_count(call, "max-restarts", &options.max_restarts);
    if (cli_has(call, "max-restarts"))
        options.max_fruitless = options.max_restarts;
    read_count(call, "max-fruitless", &options.max_fruitless);
    read_count(call, "max-rewinds", &options.max_rewinds);
    read_count(call, "shrink-after", &options.shrink_after);
    options.hang_timeout_s = cli_real(call, "hang-timeout", options.hang_timeout_s);
    options.start_timeout_s = cli_real(call, "start-timeout", options.start_timeout_s);
    options.grace_s = cli_real(call, "grace", options.grace_s);
    options.backoff_s = cli_real(call, "backoff", options.backoff_s);
    options.fresh = cli_has(call, "fresh");
    options.say = say;
    options.stop_requests = stop_requests;

    CLI_TRY(cli_open_store(call, call->arguments[0], CLI_STORE_MAY_CREATE | CLI_STORE_NO_PROGRESS));
    catch_signals();
    sv_status status = sv_supervise(call->store, &options);
    if (status == SV_ERR_INVALID)
        call->exit_status = CLI_EXIT_USAGE;
    return status;
}

const cli_command cli_command_run = {
    .name = "run",
    .arguments = "STORE -- COMMAND...",
    .summary = "supervise a job",
    .description =
        "Runs a job that resumes by itself from STORE, and starts it again when it crashes or "
        "hangs. When the job reports a divergence, it rewinds and skips data; if that comes back, "
        "it goes further back and resets the optimizer; then it also halves the learning rate; "
        "then it stops. Attempts are recorded in the store, and count until the job has finished.\n"
        "SIGTERM, SIGUSR1, SIGHUP and Ctrl-C make the job save and exit. Hangs, divergences and "
        "saving on request need a job with a watch, such as stepvault-train.",
    .example = "stepvault run runs/gpt -- torchrun --nproc-per-node 8 train.py runs/gpt\n"
               "stepvault run runs/gpt --ranks 8,4 -- mpirun -n {ranks} ./train runs/gpt",
    .options =
        {
            {"max-restarts", CLI_INTEGER, "N", "after crashes and hangs (default: 100)", false},
            {"max-fruitless", CLI_INTEGER, "N",
             "restarts in a row with nothing saved (default: 10, or --max-restarts)", false},
            {"max-rewinds", CLI_INTEGER, "N", "after divergences (default: 10)", false},
            {"hang-timeout", CLI_REAL, "SECONDS", "between heartbeats (default: 600)", false},
            {"start-timeout", CLI_REAL, "SECONDS",
             "until the first heartbeat (default: 3 hang timeouts, if it has ever had one)", false},
            {"grace", CLI_REAL, "SECONDS", "between SIGTERM and SIGKILL (default: 10)", false},
            {"backoff", CLI_REAL, "SECONDS",
             "before a restart; doubles while nothing is saved (default: 1)", false},
            {"ranks", CLI_TEXT, "N,N...", "what {ranks} in COMMAND is, and falls back to", false},
            {"shrink-after", CLI_INTEGER, "N",
             "fall back after N attempts in a row with nothing saved (default: 2)", false},
            {"fresh", CLI_FLAG, NULL, "do not count earlier attempts", false},
        },
    .run = run,
};
