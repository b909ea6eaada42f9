/* A progress line on the terminal, and stopping cleanly at Ctrl-C. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

/* Call before long work, with a word such as "importing". From then on SIGINT, SIGTERM and SIGHUP
 * make cli_progress return false, so that the work can clean up. A second one ends the process. */
void cli_progress_start(const char *label);
/* Fits sv_options.progress. */
bool cli_progress(void *context, uint64_t done_bytes, uint64_t total_bytes);
/* Wipes the line. Call it before printing. */
void cli_progress_clear(void);
/* The signal that asked to stop, or 0. */
int cli_interruption(void);

#endif
