/* What a command is made of. To add one, write commands/NAME.c and define in it
 * `const cli_command cli_command_NAME`. Parsing, --help, completion and the man page follow. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <stepvault/stepvault.h>

#define CLI_MAX_OPTIONS 32
#define CLI_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define CLI_TRY(call)                                                                              \
    do {                                                                                           \
        sv_status try_status = (call);                                                             \
        if (try_status != SV_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

enum { CLI_EXIT_OK = 0, CLI_EXIT_FAILED = 1, CLI_EXIT_USAGE = 2, CLI_EXIT_DAMAGE = 3 };

/* Values are checked before the command runs. */
typedef enum cli_kind {
    CLI_FLAG,
    CLI_TEXT,
    CLI_PATH,
    CLI_CHOICE,  /* `value` lists the choices, as "a|b|c" */
    CLI_INTEGER, /* 0 or more */
    CLI_REAL,    /* finite */
    CLI_BYTES    /* 1 or more, such as 4096, 500MB or 2GiB */
} cli_kind;

typedef struct cli_option {
    const char *name; /* without the dashes */
    cli_kind kind;
    const char *value; /* what help calls its value, such as "N"; NULL for a flag */
    const char *help;
    bool repeatable;
} cli_option;

#define CLI_OPTION_JSON                                                                            \
    { "json", CLI_FLAG, NULL, "print the result as JSON", false }
#define CLI_OPTION_DRY_RUN                                                                         \
    { "dry-run", CLI_FLAG, NULL, "say what would be done, and change nothing", false }
#define CLI_OPTION_REF                                                                             \
    { "ref", CLI_TEXT, "REF", "the checkpoint (default: latest)", false }
#define CLI_OPTION_ONLY                                                                            \
    { "only", CLI_TEXT, "GLOB", "only tensors whose names match; may be repeated", true }

typedef struct cli_call cli_call;

typedef struct cli_command {
    const char *name;
    /* Such as "STORE [REF]" or "STORE -- COMMAND...". The number of arguments is checked from it.
     */
    const char *arguments;
    const char *summary;     /* one line, in lower case */
    const char *description; /* sentences; a newline starts a paragraph */
    const char *example;     /* command lines, separated by newlines */
    cli_option options[CLI_MAX_OPTIONS + 1];
    /* A failure's message is printed. SV_ERR_CORRUPT exits with 3, and any other failure with 1. */
    sv_status (*run)(cli_call *call);
} cli_command;

/* In the order of their names, then NULL. */
extern const cli_command *const cli_commands[];

typedef struct cli_given {
    const char **texts; /* ends with NULL; itself NULL if the option was not given */
    size_t count;
} cli_given;

struct cli_call {
    const cli_command *command;
    const char **arguments; /* NULL for an optional one that was left out, and after the last */
    size_t argument_count;
    cli_given given[CLI_MAX_OPTIONS];
    bool wants_help;
    /* Closed after the command returns. */
    sv_store *store;
    sv_checkpoint *checkpoint;
    int exit_status; /* if not 0, replaces the one that the command's result would give */
};

/* Options, by name. */
bool cli_has(const cli_call *call, const char *name);
const char *cli_text(const cli_call *call, const char *name, const char *fallback);
/* Every value of a repeatable option. */
cli_given cli_texts(const cli_call *call, const char *name);
/* For CLI_INTEGER and CLI_BYTES. */
int64_t cli_integer(const cli_call *call, const char *name, int64_t fallback);
double cli_real(const cli_call *call, const char *name, double fallback);

/* These record a message, escaped for the terminal, and return a status for `run` to return. */
sv_status cli_fail(sv_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Exits with 2. */
sv_status cli_misuse(cli_call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));

enum {
    CLI_STORE_MAY_CREATE = 1,
    CLI_STORE_NO_PROGRESS = 2 /* the command reports its own, through cli_progress */
};

/* Sets call->store. */
sv_status cli_open_store(cli_call *call, const char *location, unsigned flags);
/* Sets call->store and call->checkpoint. A NULL `ref` is latest. */
sv_status cli_open_checkpoint(cli_call *call, const char *location, const char *ref,
                              unsigned flags);
/* --only, with warnings and progress going to the terminal. */
sv_read_options cli_read_options(const cli_call *call);

#endif
