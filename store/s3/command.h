/* Running the command that a profile's credential_process names. */
#ifndef SV_STORE_S3_COMMAND_H
#define SV_STORE_S3_COMMAND_H

#include "format/memory.h"

/* Runs `command` with /bin/sh, and adds its standard output to `output`. Messages hold neither. */
sv_status sv_command_output(const char *command, sv_buffer *output);

#endif
