/* What rewind and reset share: the options that amend the directives, and the report. */
#ifndef CLI_MOVES_H
#define CLI_MOVES_H

#include "output.h"

// clang-format off
#define CLI_OPTIONS_OF_MOVES                                                                       \
    {"skip-steps", CLI_TEXT, "A-B", "never train on the batches of these steps; may be repeated",  \
     true},                                                                                        \
    {"seed", CLI_INTEGER, "N", "seed the job's generators anew", false},                           \
    {"lr-scale", CLI_REAL, "X", "multiply the schedule's learning rate by X from now on", false},  \
    {"hold", CLI_INTEGER, "N", "first take N steps at a learning rate of 0", false},               \
    {"warmup", CLI_INTEGER, "N", "raise the learning rate from 0 over N steps", false},            \
    {"set", CLI_TEXT, "NAME=VALUE", "override a setting of the job; may be repeated", true},       \
    {"unset", CLI_TEXT, "NAME", "drop an override; may be repeated", true},                        \
    {"clear", CLI_FLAG, NULL, "first drop all directives in force", false},                        \
    {"reason", CLI_TEXT, "TEXT", "why, for the log", false},                                       \
    CLI_OPTION_DRY_RUN,                                                                            \
    CLI_OPTION_JSON
// clang-format on

/* Free it either way. */
sv_status cli_read_amendment(cli_call *call, sv_amendment *amendment);
void cli_free_amendment(sv_amendment *amendment);
/* Prints and frees the move. */
sv_status cli_report_move(cli_call *call, sv_move *move);

json_t *cli_json_directives(const sv_directives *directives);
/* A line for each that is in force. */
void cli_print_directives(const sv_directives *directives);

#endif
