/* What verify, audit and repair share: their options, and how they report damage. */
#ifndef CLI_DAMAGE_H
#define CLI_DAMAGE_H

#include "output.h"

#define CLI_OPTIONS_OF_VERIFY                                                                      \
    {"metadata-only", CLI_FLAG, NULL, "check only that packs are there and long enough", false}, { \
        "sample", CLI_REAL, "PERCENT", "read only this share of the chunks, chosen at random",     \
            false                                                                                  \
    }

/* Prints damage or, if `context` is not NULL, appends it to the JSON array there. */
void cli_report_damage(void *context, const sv_damage *damage);
/* REF, the options above, and that callback. `damage` is used only with --json. */
sv_status cli_verify_options(cli_call *call, json_t **damage, sv_verify_options *options);
json_t *cli_json_verified(const sv_verify_result *result, json_t *damage);
/* "3 checkpoints, 80 chunks, 1.2 GB read" */
void cli_print_checked(const sv_verify_result *result);
/* Sums up the damage, and ends with `advice`. */
sv_status cli_fail_damaged(const sv_verify_result *result, bool whole_store, const char *advice);
/* The same, with the advice to repair the store. */
sv_status cli_advise_repair(const cli_call *call, const sv_verify_result *result);

#endif
