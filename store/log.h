/* The append-only log. Callers free entries whether or not the call succeeded. */
#ifndef SV_STORE_LOG_H
#define SV_STORE_LOG_H

#include "format/entry.h"
#include "store/twins.h"

/* Buckets keep the listings that find the head short, however long the log is. */
#define SV_LOG_BUCKET_ENTRIES 128

sv_file_name sv_log_name(uint64_t sequence);

/* Finds the number of the last entry. Without one, the location must be missing or empty. */
sv_status sv_log_find_head(sv_store *store, uint64_t *sequence, bool *exists);
sv_status sv_log_read(sv_store *store, uint64_t sequence, const sv_watcher *watcher,
                      sv_entry *entry);
/* `head` is all zeros if no store exists yet. */
sv_status sv_log_read_head(sv_store *store, const sv_watcher *watcher, sv_entry *head,
                           bool *exists);
/* The same, but creates the store if need be. */
sv_status sv_log_begin(sv_store *store, sv_entry *head);

/* Signs the entry if the handle has a key, and writes both copies. */
sv_status sv_log_write(sv_store *store, sv_entry *entry, sv_put_mode mode);

/* Completes `entry`, which follows `head` and starts with its `latest`, `epoch` and `standing`.
 * It runs again, on a new head, whenever another writer was quicker. */
typedef sv_status (*sv_compose_fn)(void *context, const sv_entry *head, sv_entry *entry);

/* If this fails after `compose` succeeded, the entry may or may not be in the log. */
sv_status sv_log_append(sv_store *store, sv_compose_fn compose, void *context, sv_entry *entry);
/* Makes the entries up to `sequence` durable. Another process's can be seen before they are. */
sv_status sv_log_settle(sv_store *store, uint64_t sequence);

#endif
