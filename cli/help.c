#include "help.h"

#include <string.h>

#define LINE_WIDTH 80
#define OPTION_COLUMN 26
#define COMMAND_COLUMN 14

const cli_term cli_terms[] = {
    {"STORE", "a directory, or s3://bucket/prefix"},
    {"REF", "latest (the default), latest~N, a step number on the current line of history, "
            "a tag, or @ and the start of an id"},
    {"exit status", "0 fine, 1 failed, 2 wrong usage, 3 damage found"},
    {NULL, NULL},
};

/* Prints `text` in lines that start at `indent`. The cursor is at `column`. */
static void print_wrapped(FILE *out, const char *text, int column, int indent) {
    if (column >= indent && column > 0) {
        (void)fputc('\n', out);
        column = 0;
    }
    (void)fprintf(out, "%*s", indent - column, "");
    for (column = indent; *text;) {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > LINE_WIDTH)
            column = fprintf(out, "\n%*s", indent, "") - 1;
        column += fprintf(out, "%s%.*s", column > indent ? " " : "", length, text);
        text += length;
        if (*text == '\n')
            column = fprintf(out, "\n\n%*s", indent, "") - 2;
        text += *text != '\0';
    }
    (void)fputc('\n', out);
}

static void print_term(FILE *out, const cli_term *term) {
    print_wrapped(out, term->meaning, fprintf(out, "  %s", term->name), COMMAND_COLUMN);
}

void cli_print_usage(FILE *out, const cli_command *command) {
    (void)fprintf(out, "Usage: stepvault %s%s%s%s\n", command->name,
                  command->options[0].name ? " [OPTIONS]" : "", command->arguments ? " " : "",
                  command->arguments ? command->arguments : "");
}

void cli_print_overview(FILE *out) {
    (void)fputs("Stepvault: " CLI_TAGLINE "\n\nUsage: stepvault COMMAND ...\n\nCommands:\n", out);
    for (const cli_command *const *command = cli_commands; *command; command++)
        print_term(out, &(cli_term){(*command)->name, (*command)->summary});
    (void)fputc('\n', out);
    for (const cli_term *term = cli_terms; term->name; term++)
        print_term(out, term);
    (void)fputs("\nFor a command's options and an example: stepvault COMMAND --help\n", out);
}

static void print_options(const cli_command *command) {
    if (command->options[0].name)
        puts("\nOptions:");
    for (const cli_option *option = command->options; option->name; option++) {
        int column = printf("  --%s %s", option->name, option->value ? option->value : "");
        print_wrapped(stdout, option->help, column, OPTION_COLUMN);
    }
}

static bool takes(const cli_command *command, const char *word) {
    for (const cli_option *option = command->options; option->name; option++)
        if (option->value && strcmp(option->value, word) == 0)
            return true;
    return command->arguments && strstr(command->arguments, word);
}

void cli_print_help(const cli_command *command) {
    cli_print_usage(stdout, command);
    putchar('\n');
    print_wrapped(stdout, command->description, 0, 0);
    const char *gap = "\n";
    for (const cli_term *term = cli_terms; term->name; term++) {
        if (takes(command, term->name)) {
            (void)fputs(gap, stdout);
            print_term(stdout, term);
            gap = "";
        }
    }
    print_options(command);
    puts("\nExample:");
    for (const char *line = command->example; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        printf("  %.*s\n", length, line);
        line += length;
    }
}
