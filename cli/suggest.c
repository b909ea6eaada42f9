#include "suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#define MAX_LENGTH 32

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Edits between the two, where swapping neighbours is one edit and case is free. */
static size_t distance(const char *typed, size_t rows, const char *name, size_t columns) {
    size_t edits[MAX_LENGTH + 1][MAX_LENGTH + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            size_t replace = tolower((unsigned char)typed[i - 1]) != name[j - 1];
            edits[i][j] =
                least(edits[i - 1][j - 1] + replace, least(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1])
                edits[i][j] = least(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    }
    return edits[rows][columns];
}

void cli_consider(cli_suggestion *suggestion, const char *name) {
    size_t length = strlen(name);
    if (suggestion->length > MAX_LENGTH || length > MAX_LENGTH)
        return;
    size_t edits = distance(suggestion->typed, suggestion->length, name, length);
    bool starts = suggestion->length > 1 && !strncmp(suggestion->typed, name, suggestion->length);
    if (!starts && edits > (length > 4 ? 2 : 1))
        return;
    if (!suggestion->best || edits < suggestion->best_distance) {
        suggestion->best = name;
        suggestion->best_distance = edits;
    }
}
