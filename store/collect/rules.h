/* Retention rules as the log keeps them. */
#ifndef SV_STORE_COLLECT_RULES_H
#define SV_STORE_COLLECT_RULES_H

#include <stepvault/retention.h>

#include "store/kept.h"

#define SV_STANDING_RETENTION "retention"

sv_status sv_retention_check(const sv_retention *rules);
bool sv_retention_has_keep_rule(const sv_retention *rules);
/* Those in force after `head`. */
sv_status sv_retention_of(const sv_entry *head, sv_retention *rules);

#endif
