/* Recording why a call failed. Each thread has one message. */
#ifndef SV_FORMAT_ERROR_H
#define SV_FORMAT_ERROR_H

#include <stepvault/core.h>

#define SV_ERROR_BYTES 8192

/* The format's own newlines are kept. Control characters in arguments are escaped. */
void sv_error_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Adds to the end of the message. */
void sv_error_append(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Puts context and ": " before the message. */
void sv_error_prefix(const char *format, ...) __attribute__((format(printf, 1, 2)));
void sv_error_append_errno(int number);
sv_status sv_errno_status(int number);

/* Macros, so that static analysis sees which status comes back. */
#define sv_fail(status, ...) (sv_error_format(__VA_ARGS__), (status))
#define sv_fail_within(status, ...) (sv_error_prefix(__VA_ARGS__), (status))
#define sv_fail_memory() sv_fail(SV_ERR_NO_MEMORY, "out of memory")
/* "<message>: <strerror>". Pass a saved errno, since formatting may change it. */
#define sv_fail_errno(number, ...)                                                                 \
    (sv_error_format(__VA_ARGS__), sv_error_append_errno(number), sv_errno_status(number))

/* Returns from a function that has nothing to clean up. */
#define SV_TRY(call)                                                                               \
    do {                                                                                           \
        sv_status try_status = (call);                                                             \
        if (try_status != SV_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

/* A failure kept for later, or for another thread. */
typedef struct sv_failure {
    sv_status status;
    char message[SV_ERROR_BYTES];
} sv_failure;

/* Keeps `status` with this thread's message, unless `failure` holds one already. */
void sv_failure_keep(sv_failure *failure, sv_status status);
/* Makes the kept failure this thread's, and returns its status. */
sv_status sv_failure_raise(const sv_failure *failure);

#endif
