#include "progress.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "output.h"

#define REDRAW_SECONDS 0.1

static atomic_int interruption;
static atomic_bool drawn;
static const char *terminal_label; /* NULL if nothing is to be drawn */
static double started, last_drawn;

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void note_signal(int number) {
    interruption = number;
}

void cli_progress_start(const char *label) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < CLI_COUNT_OF(signals); i++) {
        struct sigaction before;
        struct sigaction action = {.sa_handler = note_signal,
                                   .sa_flags = SA_RESTART | SA_RESETHAND};
        /* Under nohup, what was ignored stays ignored. */
        if (sigaction(signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    }
    terminal_label = isatty(STDERR_FILENO) ? label : NULL;
    started = last_drawn = seconds_now();
}

bool cli_progress(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    (void)context;
    double now = seconds_now();
    if (terminal_label && total_bytes > 0 && now - last_drawn >= REDRAW_SECONDS) {
        uint64_t rate = (uint64_t)((double)done_bytes / (now - started));
        (void)fprintf(stderr, "\r%s %3.0f%%  %s of %s  %s/s\033[K", terminal_label,
                      100.0 * (double)done_bytes / (double)total_bytes, CLI_SIZE(done_bytes),
                      CLI_SIZE(total_bytes), CLI_SIZE(rate));
        last_drawn = now;
        drawn = true;
    }
    return interruption == 0;
}

void cli_progress_clear(void) {
    if (atomic_exchange(&drawn, false))
        (void)fputs("\r\033[K", stderr);
}

int cli_interruption(void) {
    return interruption;
}
