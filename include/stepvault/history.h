/* The checkpoints of a store, newest first. */
#ifndef STEPVAULT_HISTORY_H
#define STEPVAULT_HISTORY_H

#include <stepvault/checkpoint.h>

typedef struct sv_history sv_history;

typedef struct sv_history_item {
    sv_summary summary;
    bool on_line; /* `latest` or one of its ancestors */
} sv_history_item;

/* Walks the current line of history or, with `all`, every checkpoint. */
SV_API sv_status sv_history_open(sv_store *store, bool all, sv_history **history);
/* `*item` is NULL at the end, and otherwise valid until the next call. */
SV_API sv_status sv_history_next(sv_history *history, const sv_history_item **item);
SV_API void sv_history_free(sv_history *history);

#endif
