/* Directives as the log keeps them: an object in `standing`, which docs/format.md specifies. */
#ifndef SV_RECOVERY_DIRECTIVES_H
#define SV_RECOVERY_DIRECTIVES_H

#include <stepvault/recover.h>

#include "format/entry.h"

#define SV_STANDING_DIRECTIVES "directives"
/* Keeps sums of steps and batches far from overflow. */
#define SV_MAX_BATCH (INT64_C(1) << 60)

/* NULL if history was never moved. Borrowed. */
json_t *sv_directives_of(const sv_entry *entry);
/* The number under `key`, or 0. */
int64_t sv_json_number(const json_t *object, const char *key);

/* The batch that `step` had while `stored` was in force. */
sv_status sv_stored_batch(json_t *stored, int64_t step, int64_t *batch);
/* Whether the commit's generators have yet to get this stored seed, which may be NULL. */
bool sv_predates_seed(const sv_entry *commit, const json_t *seed);
/* What `stored`, which may be NULL, asks of a job that goes on from `commit`, which may be empty.
 */
sv_status sv_directives_decode(json_t *stored, const sv_entry *commit, sv_directives **directives);
/* Whether they would change what such a job does. */
bool sv_directives_matter(const sv_directives *directives);

#endif
