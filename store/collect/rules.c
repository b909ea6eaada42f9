#include "store/collect/rules.h"

#include <string.h>

#include "format/json.h"
#include "format/text.h"

#define RULES_LAYOUT "sI sI sI ss sb sI sb"

bool sv_retention_has_keep_rule(const sv_retention *rules) {
    return rules->keep_last || rules->keep_every || rules->keep_best || rules->keep_within_ms;
}

sv_status sv_retention_check(const sv_retention *rules) {
    size_t length = strnlen(rules->best_metric, sizeof rules->best_metric);
    if ((rules->keep_last | rules->keep_every | rules->keep_best | rules->keep_within_ms) >
        INT64_MAX)
        return sv_fail(SV_ERR_INVALID, "a retention rule's number is negative or too large");
    if (length == sizeof rules->best_metric || !sv_text_is_utf8(rules->best_metric, length))
        return sv_fail(SV_ERR_INVALID, "the metric's name must be UTF-8 of under %d bytes",
                       SV_RETENTION_METRIC_SIZE);
    if ((rules->keep_best > 0) != (length > 0))
        return sv_fail(SV_ERR_INVALID, "keeping the best needs both a count and a metric");
    return SV_OK;
}

sv_status sv_retention_of(const sv_entry *head, sv_retention *rules) {
    *rules = (sv_retention){0};
    json_t *stored = json_object_get(head->standing, SV_STANDING_RETENTION);
    if (!stored)
        return SV_OK;
    json_int_t last, every, best, within_ms;
    const char *metric;
    int highest, drop_abandoned;
    sv_status status =
        sv_json_unpack(stored, "{" RULES_LAYOUT "!}", "keep_last", &last, "keep_every", &every,
                       "keep_best", &best, "best_metric", &metric, "best_is_highest", &highest,
                       "keep_within_ms", &within_ms, "drop_abandoned", &drop_abandoned);
    if (status == SV_ERR_NO_MEMORY)
        return status;
    /* A rule that is not understood might be one that keeps something. */
    if (status != SV_OK || strlen(metric) >= sizeof rules->best_metric)
        return sv_fail(SV_ERR_VERSION, "this Stepvault does not understand the store's retention "
                                       "rules. Upgrade it, or set them anew.");
    *rules = (sv_retention){.keep_last = (uint64_t)last,
                            .keep_every = (uint64_t)every,
                            .keep_best = (uint64_t)best,
                            .best_is_highest = highest,
                            .keep_within_ms = (uint64_t)within_ms,
                            .drop_abandoned = drop_abandoned};
    memcpy(rules->best_metric, metric, strlen(metric));
    return sv_retention_check(rules);
}

sv_status sv_retention_get(sv_store *store, sv_retention *rules) {
    *rules = (sv_retention){0};
    SV_TRY(sv_store_usable(store));
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_fresh_head(store, &head, &exists);
    if (status == SV_OK)
        status = sv_retention_of(&head, rules);
    sv_entry_free(&head);
    return status;
}

static sv_status compose(void *wanted, const sv_entry *head, sv_entry *entry) {
    const json_t *stored = json_object_get(head->standing, SV_STANDING_RETENTION);
    if (stored == wanted || json_equal(stored, wanted))
        return SV_ERR_EXISTS;
    entry->kind = SV_STANDING_RETENTION;
    return sv_set_standing(entry, SV_STANDING_RETENTION, json_incref(wanted));
}

sv_status sv_retention_set(sv_store *store, const sv_retention *rules) {
    SV_TRY(sv_store_usable(store));
    if (rules)
        SV_TRY(sv_retention_check(rules));
    json_t *wanted = NULL;
    if (rules && (sv_retention_has_keep_rule(rules) || rules->drop_abandoned)) {
        wanted = json_pack(
            "{" RULES_LAYOUT "}", "keep_last", (json_int_t)rules->keep_last, "keep_every",
            (json_int_t)rules->keep_every, "keep_best", (json_int_t)rules->keep_best, "best_metric",
            rules->best_metric, "best_is_highest", rules->best_is_highest, "keep_within_ms",
            (json_int_t)rules->keep_within_ms, "drop_abandoned", rules->drop_abandoned);
        if (!wanted)
            return sv_fail_memory();
    }
    sv_entry entry;
    sv_status status = sv_log_append(store, compose, wanted, &entry);
    sv_entry_free(&entry);
    json_decref(wanted);
    return status == SV_ERR_EXISTS ? SV_OK : status;
}
