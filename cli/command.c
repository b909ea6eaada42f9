#include "command.h"

#include <stdarg.h>
#include <stdio.h>

#include "output.h"

#define CLI_COMMAND(name) extern const cli_command cli_command_##name;
#include "command_list.h"
#undef CLI_COMMAND

#define CLI_COMMAND(name) &cli_command_##name,
const cli_command *const cli_commands[] = {
#include "command_list.h"
    NULL};

static void record(const char *format, va_list arguments) {
    char message[8192];
    (void)vsnprintf(message, sizeof message, format, arguments);
    (void)sv_set_error(SV_ERR_INVALID, CLI_SAFE(message));
}

sv_status cli_fail(sv_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(format, arguments);
    va_end(arguments);
    return status;
}

sv_status cli_misuse(cli_call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(format, arguments);
    va_end(arguments);
    call->exit_status = CLI_EXIT_USAGE;
    return SV_ERR_INVALID;
}
