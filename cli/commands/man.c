#include <string.h>

#include "help.h"

/* Prints text as roff. `line_break` stands for each newline. */
static void print_text(const char *text, const char *line_break) {
    (void)fputs("\\&", stdout);
    for (; *text; text++) {
        if (*text == '\n')
            printf("%s\\&", line_break);
        else if (*text == '\\')
            (void)fputs("\\e", stdout);
        else if (*text == '-')
            (void)fputs("\\-", stdout);
        else if (strchr("'~^`", *text))
            printf("\\[char%d]", *text);
        else
            putchar(*text);
    }
}

static void print_item(const char *dashes, const char *name, const char *value, const char *text) {
    printf(".TP\n\\fB%s", dashes);
    print_text(name, "");
    (void)fputs(value ? "\\fR \\fI" : "", stdout);
    print_text(value ? value : "", "");
    puts("\\fR");
    print_text(text, "\n");
    putchar('\n');
}

static void print_command(const cli_command *command) {
    printf(".SS stepvault %s ", command->name);
    print_text(command->arguments ? command->arguments : "", "");
    putchar('\n');
    print_text(command->description, "\n.PP\n");
    putchar('\n');
    for (const cli_option *option = command->options; option->name; option++)
        print_item("\\-\\-", option->name, option->value, option->help);
    puts(".PP\nExample:\n.RS 2\n.EX");
    print_text(command->example, "\n");
    puts("\n.EE\n.RE");
}

static sv_status run(cli_call *call) {
    (void)call;
    printf(".TH STEPVAULT 1 \"\" \"stepvault %s\"\n.nh\n.ad l\n", sv_version());
    puts(".SH NAME\nstepvault \\- " CLI_TAGLINE);
    puts(".SH SYNOPSIS\n.B stepvault\n.I COMMAND\n[\\fIOPTIONS\\fR] [\\fIARGUMENTS\\fR]");
    puts(".SH DESCRIPTION\nEvery command takes \\fB\\-\\-help\\fR.");
    for (const cli_term *term = cli_terms; term->name; term++)
        print_item("", term->name, NULL, term->meaning);
    puts(".SH COMMANDS");
    for (const cli_command *const *command = cli_commands; *command; command++)
        print_command(*command);
    puts(".SH ENVIRONMENT");
    print_item("", "STEPVAULT_ENGINE", NULL,
               "io_uring, libaio or threads. By default, the first of them that works.");
    return SV_OK;
}

const cli_command cli_command_man = {
    .name = "man",
    .summary = "print the man page",
    .description = "Prints the man page as roff. An installation with CMake includes it.",
    .example = "stepvault man | man -l -",
    .run = run,
};
