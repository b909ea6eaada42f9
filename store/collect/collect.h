/* Applying a store's retention rules after a save. */
#ifndef SV_STORE_COLLECT_COLLECT_H
#define SV_STORE_COLLECT_COLLECT_H

#include "format/entry.h"
#include "store/handle.h"

bool sv_has_retention(const sv_entry *head);
/* On the rank that committed, once its pin is released. A failure is only a warning. */
void sv_collect_after_save(sv_store *store, uint64_t commit);
/* When the store closes. */
void sv_collector_free(sv_store *store);

#endif
