#include <string.h>

#include "output.h"

#define EACH_COMMAND(command)                                                                      \
    for (const cli_command *const *each = cli_commands, *(command); ((command) = *each); each++)
#define EACH_OPTION(option, command)                                                               \
    for (const cli_option *(option) = (command)->options; (option)->name; (option)++)

/* For use between single quotes. A backslash goes before each character of `special`. */
static void print_quoted(const char *text, const char *special) {
    for (; *text; text++) {
        if (*text == '\'')
            (void)fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_choices(const char *choices) {
    for (; *choices; choices++)
        putchar(*choices == '|' ? ' ' : *choices);
}

/* The words that the command's argument may be, or NULL if it may be a file. */
static const char *argument_choices(const cli_command *command) {
    const char *arguments = command->arguments ? command->arguments : "";
    return !*arguments || strchr(arguments, '|') ? arguments : NULL;
}

static void print_bash_command(const cli_command *command) {
    printf("    %s)\n        case $previous in\n", command->name);
    EACH_OPTION(option, command) {
        if (option->kind == CLI_FLAG || option->kind == CLI_PATH)
            continue;
        printf("        --%s) files= words='", option->name);
        print_choices(option->kind == CLI_CHOICE ? option->value : "");
        puts("' ;;");
    }
    printf("        *) options='--help");
    EACH_OPTION(option, command) {
        printf(" --%s", option->name);
    }
    const char *choices = argument_choices(command);
    printf("'%s words='", choices ? " files=" : "");
    print_choices(choices ? choices : "");
    puts("' ;;\n        esac ;;");
}

static void print_bash(void) {
    printf("_stepvault() {\n"
           "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]}\n"
           "    local command=${COMP_WORDS[1]} files=yes options= words=\n"
           "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}\n"
           "    [[ $current == = ]] && current=\n"
           "    ((COMP_CWORD == 1)) && command=help\n"
           "    case $command in\n"
           "    help) files= options=--help words='");
    EACH_COMMAND(command) {
        printf("%s ", command->name);
    }
    puts("' ;;");
    EACH_COMMAND(command) {
        if (strcmp(command->name, "help") != 0)
            print_bash_command(command);
    }
    puts("    esac\n"
         "    [[ $current == -* ]] && files= words=$options\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
         "    [[ $files ]] || compopt +o default 2>/dev/null\n"
         "    return 0\n"
         "}\n"
         "complete -o default -F _stepvault stepvault");
}

static void print_zsh_action(const char *choices, bool files) {
    putchar(choices ? '(' : ' ');
    print_choices(choices ? choices : "");
    (void)fputs(choices ? ")" : "", stdout);
    (void)fputs(files ? "_files'" : "'", stdout);
}

static void print_zsh_command(const cli_command *command) {
    printf("    %s) _arguments '--help[explain the command]'", command->name);
    EACH_OPTION(option, command) {
        bool flag = option->kind == CLI_FLAG;
        printf(" \\\n        '%s--%s%s[", option->repeatable ? "*" : "", option->name,
               flag ? "" : "=");
        print_quoted(option->help, "[]\\");
        (void)fputs(flag ? "]'" : "]:value:", stdout);
        if (!flag)
            print_zsh_action(option->kind == CLI_CHOICE ? option->value : NULL,
                             option->kind == CLI_PATH);
    }
    printf(" \\\n        '*:argument:");
    print_zsh_action(argument_choices(command), !argument_choices(command));
    puts(" ;;");
}

static void print_zsh(void) {
    puts("#compdef stepvault\n_stepvault() {\n    local -a names=(");
    EACH_COMMAND(command) {
        printf("        '%s:", command->name);
        print_quoted(command->summary, "");
        puts("'");
    }
    puts("    )\n"
         "    if ((CURRENT == 2)) || [[ $words[2] == help ]]; then\n"
         "        _describe command names\n"
         "        return\n"
         "    fi\n"
         "    shift words\n"
         "    ((CURRENT--))\n"
         "    case $words[1] in");
    EACH_COMMAND(command) {
        print_zsh_command(command);
    }
    puts("    esac\n}\n"
         "if [[ $funcstack[1] == _stepvault ]]; then _stepvault \"$@\"; "
         "else compdef _stepvault stepvault; fi");
}

static void print_fish_option(const cli_command *command, const cli_option *option) {
    printf("complete -c stepvault -n '__fish_seen_subcommand_from %s' -l %s -d '", command->name,
           option->name);
    print_quoted(option->help, "\\");
    putchar('\'');
    if (option->kind == CLI_PATH) {
        printf(" -r -F");
    } else if (option->kind != CLI_FLAG) {
        printf(" -x -a '");
        print_choices(option->kind == CLI_CHOICE ? option->value : "");
        putchar('\'');
    }
    putchar('\n');
}

static void print_fish(void) {
    puts("complete -c stepvault -l help -d 'explain the command'");
    EACH_COMMAND(command) {
        printf("complete -c stepvault -n '__fish_use_subcommand; or __fish_seen_subcommand_from "
               "help' -f -a %s -d '",
               command->name);
        print_quoted(command->summary, "\\");
        puts("'");
        if (argument_choices(command)) {
            printf("complete -c stepvault -n '__fish_seen_subcommand_from %s' -f -a '",
                   command->name);
            print_choices(argument_choices(command));
            puts("'");
        }
        EACH_OPTION(option, command) {
            print_fish_option(command, option);
        }
    }
}

static sv_status run(cli_call *call) {
    const char *shell = call->arguments[0];
    if (strcmp(shell, "bash") == 0)
        print_bash();
    else if (strcmp(shell, "zsh") == 0)
        print_zsh();
    else if (strcmp(shell, "fish") == 0)
        print_fish();
    else
        return cli_misuse(call, "there is no completion for \"%s\"", shell);
    return SV_OK;
}

const cli_command cli_command_completion = {
    .name = "completion",
    .arguments = "bash|zsh|fish",
    .summary = "print a shell's completion script",
    .description = "Prints a script that completes commands and options. An installation with "
                   "CMake puts these scripts where the shells look for them.",
    .example = "source <(stepvault completion bash)\nstepvault completion fish | source",
    .run = run,
};
