/* Walking the log backwards, and finding the commit that a REF names. */
#ifndef SV_STORE_HISTORY_H
#define SV_STORE_HISTORY_H

#include <stepvault/history.h>

#include "store/kept.h"

struct sv_history {
    sv_store *store;
    bool all;
    uint64_t latest, epoch; /* as the head has them */
    uint64_t collection;    /* the last one's entry, or 0 */
    sv_kept kept;           /* read when it is first needed */
    uint64_t last_on_line;  /* the last item that was on the line */
    uint64_t next_on_line;  /* 0 at the end of the line; until the next step, it may be removed */
    bool taken;
    sv_entry entry;    /* the last one read; after a step, that of `item` */
    bool entry_is_new; /* the head, before the first step */
    uint64_t sequence; /* of the last one tried */
    sv_history_item item;
};

/* Moves the entry of the last item to the caller. If that checkpoint has been removed by the next
 * step, a walk along the line starts again from the new `latest`. */
void sv_history_take_entry(sv_history *history, sv_entry *entry);

/* `text` is a REF, as for sv_load. Sets `*epoch` if the commit is `latest`; it may be NULL. The
 * caller frees the entry, also after a failure. */
sv_status sv_resolve(sv_store *store, const char *text, sv_entry *entry, uint64_t *epoch);

#endif
