/* Turning a command line into a call. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "command.h"

/* Sets call->command, or fails with the nearest name. */
sv_status cli_find_command(cli_call *call, const char *name);
/* `words[0]` is the command's name. */
sv_status cli_parse(cli_call *call, int count, char **words);
void cli_free_arguments(cli_call *call);

#endif
