#include "format/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "format/text.h"

static _Thread_local char current[SV_ERROR_BYTES];

static void print_escaped(char *out, size_t size, const char *format, va_list arguments) {
    char raw[SV_ERROR_BYTES];
    char marked[1024];
    /* The format's newlines pass through printf as a byte that UTF-8 never uses, so that a newline
     * in someone's tensor name cannot forge a line of the message. */
    (void)snprintf(marked, sizeof marked, "%s", format);
    for (char *at = strchr(marked, '\n'); at; at = strchr(at, '\n'))
        *at = SV_NEWLINE_MARK;
    (void)vsnprintf(raw, sizeof raw, marked, arguments);
    sv_text_escape(raw, SV_NEWLINE_MARK, out, size);
}

void sv_error_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_escaped(current, sizeof current, format, arguments);
    va_end(arguments);
}

void sv_error_append(const char *format, ...) {
    size_t used = strlen(current);
    va_list arguments;
    va_start(arguments, format);
    print_escaped(current + used, sizeof current - used, format, arguments);
    va_end(arguments);
}

void sv_error_prefix(const char *format, ...) {
    char cause[SV_ERROR_BYTES];
    memcpy(cause, current, strlen(current) + 1);
    va_list arguments;
    va_start(arguments, format);
    print_escaped(current, sizeof current, format, arguments);
    va_end(arguments);
    sv_error_append(": ");
    size_t used = strlen(current);
    sv_text_escape(cause, '\n', current + used, sizeof current - used);
}

void sv_error_append_errno(int number) {
    char text[128];
    sv_error_append(": %s", strerror_r(number, text, sizeof text));
}

sv_status sv_errno_status(int number) {
    switch (number) {
    case ENOENT:
        return SV_ERR_NOT_FOUND;
    case EEXIST:
        return SV_ERR_EXISTS;
    case ENOSPC:
    case EDQUOT:
        return SV_ERR_NO_SPACE;
    case ENOMEM:
        return SV_ERR_NO_MEMORY;
    default:
        return SV_ERR_IO;
    }
}

const char *sv_error_message(void) {
    return current;
}

sv_status sv_set_error(sv_status status, const char *message) {
    if (message != current)
        sv_text_escape(message ? message : "", '\n', current, sizeof current);
    return status;
}

void sv_failure_keep(sv_failure *failure, sv_status status) {
    if (status == SV_OK || failure->status != SV_OK)
        return;
    failure->status = status;
    memcpy(failure->message, current, strlen(current) + 1);
}

sv_status sv_failure_raise(const sv_failure *failure) {
    return failure->status == SV_OK ? SV_OK : sv_set_error(failure->status, failure->message);
}
