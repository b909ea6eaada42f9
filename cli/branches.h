/* What the log shows beside its checkpoints: branches, tags, and the rewinds and resets. */
#ifndef CLI_BRANCHES_H
#define CLI_BRANCHES_H

#include "output.h"

/* More branches side by side than this share the last lane. */
#define CLI_MOST_LANES 8

/* Start it as all zeros. */
typedef struct cli_branches {
    json_t *tags, *moves; /* from an id to a list */
    /* The id that each lane leads to next, or "". Lane 0 is the current line. */
    char lanes[CLI_MOST_LANES][SV_ID_TEXT_SIZE];
    bool drawn;
} cli_branches;

/* Free it either way. */
sv_status cli_branches_read(cli_branches *branches, sv_store *store);
void cli_branches_free(cli_branches *branches);

/* Sets "tags" and "moves" in a checkpoint's object. */
void cli_branches_json(const cli_branches *branches, const char *id, json_t **object);
/* These go before a checkpoint's row, and after it in place of its newline. */
void cli_branches_start_row(cli_branches *branches, const sv_history_item *item);
void cli_branches_end_row(const cli_branches *branches, const char *id);

#endif
