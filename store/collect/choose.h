/* Deciding which checkpoints stay. */
#ifndef SV_STORE_COLLECT_CHOOSE_H
#define SV_STORE_COLLECT_CHOOSE_H

#include "store/collect/catalog.h"
#include "store/collect/rules.h"

typedef struct sv_grounds {
    const sv_retention *rules;
    const sv_entry *head;    /* which the catalog is up to date with */
    const sv_pin_list *pins; /* of living processes */
    uint64_t just_saved;     /* a commit whose packs need not be looked for, or 0 */
} sv_grounds;

/* Sets each checkpoint's `kept_because`, and reads the usage of those that stay. */
sv_status sv_choose_kept(sv_catalog *catalog, const sv_grounds *grounds);

#endif
