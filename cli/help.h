/* --help, and the text that it shares with the man page. */
#ifndef CLI_HELP_H
#define CLI_HELP_H

#include <stdio.h>

#include "command.h"

#define CLI_TAGLINE "a checkpoint store for large-model training"

typedef struct cli_term {
    const char *name;
    const char *meaning;
} cli_term;

/* What holds for every command. Ends with a NULL name. */
extern const cli_term cli_terms[];

void cli_print_usage(FILE *out, const cli_command *command);
void cli_print_overview(FILE *out);
void cli_print_help(const cli_command *command);

#endif
