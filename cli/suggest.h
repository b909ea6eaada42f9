/* Finding the name that someone meant to type. */
#ifndef CLI_SUGGEST_H
#define CLI_SUGGEST_H

#include <stddef.h>

typedef struct cli_suggestion {
    const char *typed;
    size_t length;
    const char *best; /* NULL while no name was near enough */
    size_t best_distance;
} cli_suggestion;

void cli_consider(cli_suggestion *suggestion, const char *name);

#endif
