/* The tags in force, which each log entry carries in `standing`. */
#ifndef SV_RECOVERY_TAGS_H
#define SV_RECOVERY_TAGS_H

#include "store/ref.h"

/* An object from each name to the sequence number of its commit, or NULL. Borrowed. */
static inline json_t *sv_tags_of(const sv_entry *head) {
    return json_object_get(head->standing, SV_STANDING_TAGS);
}

#endif
