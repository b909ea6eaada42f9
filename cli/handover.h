/* Formats that are made of pickles are the Python package's work. */
#ifndef CLI_HANDOVER_H
#define CLI_HANDOVER_H

#include "command.h"

/* Import and export end here for every format that the library does not handle. `job` completes
 * "cannot ...", and `way_out` says what the user can do instead. */
sv_status cli_hand_over(cli_call *call, const char *job, const char *way_out);

#endif
