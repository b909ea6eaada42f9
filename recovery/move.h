/* What rewinds and resets share: their log entry, which fences, and their result. */
#ifndef SV_RECOVERY_MOVE_H
#define SV_RECOVERY_MOVE_H

#include "recovery/amend.h"
#include "store/log.h"

#define SV_ENTRY_REWIND "rewind"
#define SV_ENTRY_UNDO "undo"
#define SV_ENTRY_RESET "reset"

typedef struct sv_mover {
    sv_move move; /* first, since the public API hands out its address */
    sv_store *store;
    const char *kind;
    sv_amending amending;
    sv_buffer what;
    /* For an undo: the move to undo, and the entry before that. */
    uint64_t undone;
    const sv_entry *restored;
    bool accepts_nonfinite;
    SV_ARRAY(sv_change) changes;
    sv_arena arena;
} sv_mover;

sv_status sv_mover_new(sv_store *store, const sv_amendment *amendment, sv_mover **mover);
/* An sv_compose_fn. For a reset, the entry has its checkpoint already. */
sv_status sv_mover_compose(void *mover, const sv_entry *head, sv_entry *entry);
/* Hands the result to a caller who wants it, or frees it. Returns `status`. */
sv_status sv_mover_end(sv_mover *mover, sv_status status, sv_move **move);

/* Appends the entry or, in a dry run, only composes it. */
sv_status sv_log_change(sv_store *store, bool dry_run, sv_compose_fn compose, void *context);

#endif
