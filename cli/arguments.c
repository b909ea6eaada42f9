#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "suggest.h"

/* What getopt_long returns: 1 for an argument, and from here on for the command's options. */
enum { POSITIONAL = 1, FIRST_OPTION = 256 };

static bool parse_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !*end && errno == 0;
}

static bool parse_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end && isfinite(*value);
}

static bool parse_bytes(const char *text, int64_t *value) {
    static const char prefixes[] = "KMGT";
    char *unit;
    double bytes = strtod(text, &unit);
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        bool binary = tolower((unsigned char)unit[1]) == 'i';
        bytes *= pow(binary ? 1024 : 1000, (double)(prefix - prefixes + 1));
        unit += binary ? 2 : 1;
    }
    if (!(bytes >= 1 && bytes < 0x1p63) || (*unit && strcasecmp(unit, "B") != 0))
        return false;
    *value = llround(bytes);
    return true;
}

static bool is_choice(const char *choices, const char *text) {
    for (const char *at = choices; *at; at += *at == '|') {
        size_t length = strcspn(at, "|");
        if (length == strlen(text) && strncasecmp(at, text, length) == 0)
            return true;
        at += length;
    }
    return false;
}

/* NULL if `text` will do, and otherwise what the option takes. Choices become lower case. */
static const char *check_value(const cli_option *option, char *text) {
    int64_t integer;
    double real;
    switch (option->kind) {
    case CLI_FLAG:
        return NULL;
    case CLI_INTEGER:
        return parse_integer(text, &integer) ? NULL : "a whole number, 0 or more";
    case CLI_REAL:
        return parse_real(text, &real) ? NULL : "a number";
    case CLI_BYTES:
        return parse_bytes(text, &integer) ? NULL : "a size such as 500MB or 2GiB";
    case CLI_CHOICE:
        if (!is_choice(option->value, text))
            return option->value;
        for (; *text; text++)
            *text = (char)tolower((unsigned char)*text);
        return NULL;
    default:
        return *text ? NULL : option->value;
    }
}

static sv_status take_option(cli_call *call, int index, char *text, size_t most) {
    const cli_option *option = &call->command->options[index];
    cli_given *given = &call->given[index];
    const char *wanted = check_value(option, text);
    if (wanted)
        return cli_misuse(call, "--%s takes %s, not \"%s\"", option->name, wanted, text);
    if (given->count > 0 && !option->repeatable && option->kind != CLI_FLAG)
        return cli_misuse(call, "--%s is given twice", option->name);
    if (!given->texts)
        given->texts = (const char **)calloc(most + 1, sizeof *given->texts);
    if (!given->texts)
        return cli_fail(SV_ERR_NO_MEMORY, "out of memory");
    given->texts[given->count++] = text;
    return SV_OK;
}

static sv_status refuse_option(cli_call *call, const char *word) {
    const cli_option *options = call->command->options;
    if (optopt >= FIRST_OPTION) {
        const cli_option *option = &options[optopt - FIRST_OPTION];
        return cli_misuse(call, "--%s %s", option->name,
                          option->kind == CLI_FLAG ? "takes no value" : "needs a value");
    }
    if (optopt != 0)
        return cli_misuse(call, "unknown option -%c", optopt);
    cli_suggestion suggestion = {.typed = word + 2, .length = strcspn(word + 2, "=")};
    for (const cli_option *option = options; option->name; option++)
        cli_consider(&suggestion, option->name);
    if (suggestion.best)
        return cli_misuse(call, "unknown option %s. Did you mean --%s?", word, suggestion.best);
    return cli_misuse(call, "unknown option %s", word);
}

static sv_status check_arguments(cli_call *call) {
    size_t index = 0;
    const char *at = call->command->arguments;
    for (size_t length; at && *at; at += length + (at[length] == ' ')) {
        length = strcspn(at, " ");
        if (*at == '-')
            continue;
        const char *given = call->arguments[index];
        if (!given && *at != '[')
            return cli_misuse(call, "%.*s is missing", (int)length, at);
        if (given && !*given)
            return cli_misuse(call, "%.*s is empty", (int)length, at);
        if (memmem(at, length, "...", 3))
            return SV_OK;
        index++;
    }
    if (index < call->argument_count)
        return cli_misuse(call, "unexpected argument \"%s\"", call->arguments[index]);
    return SV_OK;
}

sv_status cli_parse(cli_call *call, int count, char **words) {
    struct option table[CLI_MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    const cli_option *options = call->command->options;
    for (int i = 0; options[i].name; i++) {
        int has_value = options[i].kind == CLI_FLAG ? no_argument : required_argument;
        table[i + 1] = (struct option){options[i].name, has_value, NULL, FIRST_OPTION + i};
    }
    /* Room to spare, so that optional arguments read as NULL. */
    call->arguments = (const char **)calloc((size_t)count + 8, sizeof *call->arguments);
    if (!call->arguments)
        return cli_fail(SV_ERR_NO_MEMORY, "out of memory");

    opterr = 0;
    for (int found; (found = getopt_long(count, words, "-h", table, NULL)) != -1;) {
        if (found == 'h') {
            call->wants_help = true;
            return SV_OK;
        }
        if (found == '?')
            return refuse_option(call, words[optind - 1]);
        if (found == POSITIONAL)
            call->arguments[call->argument_count++] = optarg;
        else
            CLI_TRY(take_option(call, found - FIRST_OPTION, optarg, (size_t)count));
    }
    for (int i = optind; i < count; i++)
        call->arguments[call->argument_count++] = words[i];
    return check_arguments(call);
}

void cli_free_arguments(cli_call *call) {
    for (size_t i = 0; i < CLI_MAX_OPTIONS; i++)
        free((void *)call->given[i].texts);
    free((void *)call->arguments);
}

sv_status cli_find_command(cli_call *call, const char *name) {
    cli_suggestion suggestion = {.typed = name, .length = strlen(name)};
    for (const cli_command *const *command = cli_commands; *command; command++) {
        if (strcmp((*command)->name, name) == 0) {
            call->command = *command;
            return SV_OK;
        }
        cli_consider(&suggestion, (*command)->name);
    }
    call->command = NULL;
    if (suggestion.best)
        return cli_misuse(call, "unknown command \"%s\". Did you mean %s?", name, suggestion.best);
    return cli_misuse(call, "unknown command \"%s\"", name);
}

cli_given cli_texts(const cli_call *call, const char *name) {
    for (size_t i = 0; call->command->options[i].name; i++)
        if (strcmp(call->command->options[i].name, name) == 0)
            return call->given[i];
    return (cli_given){0};
}

bool cli_has(const cli_call *call, const char *name) {
    return cli_texts(call, name).count > 0;
}

const char *cli_text(const cli_call *call, const char *name, const char *fallback) {
    cli_given given = cli_texts(call, name);
    return given.count > 0 ? given.texts[0] : fallback;
}

int64_t cli_integer(const cli_call *call, const char *name, int64_t fallback) {
    const char *text = cli_text(call, name, NULL);
    int64_t value;
    return text && (parse_integer(text, &value) || parse_bytes(text, &value)) ? value : fallback;
}

double cli_real(const cli_call *call, const char *name, double fallback) {
    const char *text = cli_text(call, name, NULL);
    double value;
    return text && parse_real(text, &value) ? value : fallback;
}
