/* Which checkpoints are still there. A collection's log entry lists all the earlier ones that it
 * kept, and every later entry points to it, so nobody has to walk the log to know. */
#ifndef SV_STORE_KEPT_H
#define SV_STORE_KEPT_H

#include "store/log.h"

#define SV_ENTRY_COLLECT "collect"
#define SV_STANDING_COLLECTED "collected"

typedef struct sv_kept_commit {
    uint64_t sequence;
    uint64_t ancestor; /* the nearest one that was kept too, or 0 */
} sv_kept_commit;

/* All zeros means that nothing was collected. The owner frees `commits.items`. */
typedef struct sv_kept {
    uint64_t sequence;                /* of the collection's entry */
    SV_ARRAY(sv_kept_commit) commits; /* ascending */
} sv_kept;

/* Takes over `value`. NULL removes the key. */
sv_status sv_set_standing(sv_entry *entry, const char *key, json_t *value);

/* The entry of the last collection up to `head`, or 0. */
uint64_t sv_last_collection(const sv_entry *head);
/* Takes the list from a collection's entry. */
sv_status sv_kept_decode(const sv_entry *collection, sv_kept *kept);
/* Makes `kept` that of entry `collection`, unless it is already. If that entry is lost, it warns,
 * and takes everything to be there. */
sv_status sv_kept_read(sv_store *store, uint64_t collection, sv_kept *kept);
/* NULL also for a commit after the collection. */
const sv_kept_commit *sv_kept_find(const sv_kept *kept, uint64_t sequence);
bool sv_kept_has(const sv_kept *kept, uint64_t sequence);

/* SV_ERR_NOT_FOUND if the commit had been removed by the time of `head`. An entry that names a
 * commit, as a rewind's or a tag's does, calls this as it is composed: the log then orders it
 * against collections, and it needs no pin. */
sv_status sv_check_kept(sv_store *store, const sv_entry *head, uint64_t sequence);
/* The same, as of now. Otherwise it keeps the thread's error message, and returns `status`. For a
 * reader without a pin, to tell removal from damage. */
sv_status sv_unless_removed(sv_store *store, uint64_t sequence, sv_status status);

/* Replaces `head` by the last entry. It asks for later ones by name, so a stale listing cannot hide
 * them. */
sv_status sv_log_catch_up(sv_store *store, sv_entry *head);
/* Like sv_log_read_head, and then catches up. */
sv_status sv_log_read_fresh_head(sv_store *store, sv_entry *head, bool *exists);

#endif
