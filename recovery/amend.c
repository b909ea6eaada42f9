#include "recovery/amend.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "format/text.h"
#include "store/history.h"

enum { MOST_CLAUSE_BYTES = 512 };

void sv_say(sv_buffer *words, const char *format, ...) {
    char clause[MOST_CLAUSE_BYTES], safe[4 * MOST_CLAUSE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(clause, sizeof clause, format, arguments);
    va_end(arguments);
    if (words->size > 0)
        sv_buffer_append(words, ", ", 2);
    sv_printable(clause, safe, sizeof safe);
    sv_buffer_append(words, safe, strlen(safe));
}

void sv_amendment_describe(const sv_amendment *a, sv_buffer *words) {
    if (a->clear)
        sv_say(words, "clear the directives");
    for (size_t i = 0; i < a->skip_count; i++)
        sv_say(words, "skip steps %" PRId64 "-%" PRId64, a->skip_steps[i].first,
               a->skip_steps[i].last);
    if (a->has_seed)
        sv_say(words, "seed %" PRId64, a->seed);
    if (a->lr_scale > 0)
        sv_say(words, "lr scale %g", a->lr_scale);
    if (a->hold_steps > 0)
        sv_say(words, "hold for %" PRId64 " steps", a->hold_steps);
    if (a->warmup_steps > 0)
        sv_say(words, "warm up for %" PRId64 " steps", a->warmup_steps);
    for (size_t i = 0; i < a->override_count; i++) {
        const sv_override *one = &a->overrides[i];
        if (one->value)
            sv_say(words, "set %s=%s", one->name, one->value);
        else
            sv_say(words, "unset %s", one->name);
    }
}

static sv_status check_text(const char *text, const char *what) {
    size_t size = text ? strnlen(text, SV_MAX_REASON_BYTES + 1) : 0;
    if (size > SV_MAX_REASON_BYTES || !sv_text_is_utf8(text ? text : "", size))
        return sv_fail(SV_ERR_INVALID, "%s must be UTF-8, of at most %d bytes", what,
                       SV_MAX_REASON_BYTES);
    return SV_OK;
}

static sv_status check(const sv_amendment *a) {
    if (a->skip_count > SV_MAX_SKIPS || a->override_count > SV_MAX_OVERRIDES)
        return sv_fail(SV_ERR_INVALID, "the limits are %d ranges to skip and %d overrides",
                       SV_MAX_SKIPS, SV_MAX_OVERRIDES);
    if (!isfinite(a->lr_scale) || a->lr_scale < 0)
        return sv_fail(SV_ERR_INVALID, "the learning-rate scale is %g, and must be above 0",
                       a->lr_scale);
    if ((a->seed | a->hold_steps | a->warmup_steps) < 0)
        return sv_fail(SV_ERR_INVALID, "a seed, hold or warm-up cannot be negative");
    if (a->hold_steps > SV_MAX_BATCH || a->warmup_steps > SV_MAX_BATCH)
        return sv_fail(SV_ERR_INVALID, "a hold or warm-up lasts at most 2^60 steps");
    for (size_t i = 0; i < a->override_count; i++) {
        if (!a->overrides[i].name || !a->overrides[i].name[0])
            return sv_fail(SV_ERR_INVALID, "an override has no name");
        SV_TRY(check_text(a->overrides[i].name, "an override's name"));
        SV_TRY(check_text(a->overrides[i].value, "an override's value"));
    }
    return check_text(a->reason, "the reason");
}

/* A step that is behind `latest` had the batch that the first save after it recorded. */
static sv_status renumber_past(const sv_amending *amending, const sv_entry *commit) {
    for (size_t i = 0; i < amending->batches.count; i++) {
        const sv_interval *steps = &amending->amendment.skip_steps[i];
        sv_interval *batches = &amending->batches.items[i];
        if (steps->first <= commit->checkpoint.step)
            SV_TRY(sv_stored_batch(sv_directives_of(commit), steps->first, &batches->first));
        if (steps->last <= commit->checkpoint.step)
            SV_TRY(sv_stored_batch(sv_directives_of(commit), steps->last, &batches->last));
    }
    return SV_OK;
}

static sv_status look_up_batches(sv_history *history, sv_amending *amending) {
    const sv_amendment *a = &amending->amendment;
    int64_t earliest = INT64_MAX;
    for (size_t i = 0; i < a->skip_count; i++) {
        sv_interval steps = a->skip_steps[i], batches;
        SV_TRY(sv_stored_batch(sv_directives_of(&history->entry), steps.first, &batches.first));
        SV_TRY(sv_stored_batch(sv_directives_of(&history->entry), steps.last, &batches.last));
        if (steps.first < 0 || steps.first > steps.last || batches.last > SV_MAX_BATCH)
            return sv_fail(SV_ERR_INVALID,
                           "cannot skip steps %" PRId64 "-%" PRId64
                           ": a range goes upwards, from 0 to at most 2^60",
                           steps.first, steps.last);
        SV_TRY(SV_PUSH(&amending->batches, batches));
        earliest = SV_MIN(earliest, steps.first);
    }
    for (;;) {
        const sv_history_item *item;
        SV_TRY(sv_history_next(history, &item));
        if (!item || item->summary.step < earliest)
            return SV_OK;
        SV_TRY(renumber_past(amending, &history->entry));
    }
}

sv_status sv_amending_prepare(sv_store *store, sv_amending *amending) {
    const sv_amendment *a = &amending->amendment;
    SV_TRY(check(a));
    if (a->skip_count == 0)
        return SV_OK;
    sv_history *history;
    SV_TRY(sv_history_open(store, false, &history));
    sv_status status = look_up_batches(history, amending);
    sv_history_free(history);
    SV_TRY(status);
    int64_t step = amending->target->checkpoint.step, trained;
    SV_TRY(sv_stored_batch(sv_directives_of(amending->target), step, &trained));
    for (size_t i = 0; i < a->skip_count; i++) {
        sv_interval *batches = &amending->batches.items[i];
        batches->first = SV_MAX(SV_MIN(batches->first, batches->last), 0);
        if (batches->last <= trained)
            return sv_fail(SV_ERR_INVALID,
                           "the checkpoint of step %" PRId64 " is already trained on steps %" PRId64
                           "-%" PRId64 ". To skip them, go back further.",
                           step, a->skip_steps[i].first, a->skip_steps[i].last);
    }
    return SV_OK;
}

/* Takes over `value`. */
static sv_status put(json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 ? SV_OK : sv_fail_memory();
}

static int by_first(const void *a, const void *b) {
    int64_t x = ((const sv_interval *)a)->first, y = ((const sv_interval *)b)->first;
    return (x > y) - (x < y);
}

static sv_status put_union(json_t *directives, sv_interval *all, size_t count) {
    qsort(all, count, sizeof *all, by_first);
    json_t *list = json_array();
    SV_TRY(put(directives, "skips", list));
    for (size_t i = 0; i < count;) {
        sv_interval run = all[i];
        for (i++; i < count && all[i].first <= run.last + 1; i++)
            run.last = SV_MAX(run.last, all[i].last);
        if (json_array_append_new(list,
                                  json_pack("[II]", (json_int_t)run.first, (json_int_t)run.last)))
            return sv_fail_memory();
    }
    if (json_array_size(list) > SV_MAX_SKIPS)
        return sv_fail(SV_ERR_INVALID, "more than %d ranges would be skipped. Join some of them.",
                       SV_MAX_SKIPS);
    return SV_OK;
}

static sv_status add_skips(const sv_amending *amending, json_t *directives) {
    size_t added = amending->batches.count;
    if (added == 0)
        return SV_OK;
    sv_directives *old;
    SV_TRY(sv_directives_decode(directives, amending->target, &old));
    sv_interval *all = calloc(old->skip_count + added, sizeof *all);
    sv_status status = all ? SV_OK : sv_fail_memory();
    if (all) {
        memcpy(all, amending->batches.items, added * sizeof *all);
        memcpy(all + added, old->skips, old->skip_count * sizeof *all);
        status = put_union(directives, all, old->skip_count + added);
    }
    free(all);
    sv_directives_free(old);
    return status;
}

static sv_status add_overrides(const sv_amendment *a, json_t *directives) {
    if (a->override_count > 0 && !json_object_get(directives, "overrides"))
        SV_TRY(put(directives, "overrides", json_object()));
    json_t *overrides = json_object_get(directives, "overrides");
    for (const sv_override *one = a->overrides; one && one < a->overrides + a->override_count;
         one++) {
        if (one->value)
            SV_TRY(put(overrides, one->name, json_string(one->value)));
        else if (json_object_del(overrides, one->name) != 0)
            return sv_fail(SV_ERR_NOT_FOUND, "no override \"%s\" is in force", one->name);
    }
    if (json_object_size(overrides) > SV_MAX_OVERRIDES)
        return sv_fail(SV_ERR_INVALID, "more than %d overrides would be in force. Unset some.",
                       SV_MAX_OVERRIDES);
    return SV_OK;
}

/* The seed and the warm-up of a reset belong to its checkpoint and those that descend from it. */
static sv_status follow_line(json_t *directives, const sv_entry *target, const char *key) {
    const json_t *present = json_object_get(directives, key);
    json_t *own = json_object_get(sv_directives_of(target), key);
    bool own_is_newer = json_is_true(json_object_get(own, "by_reset")) &&
                        sv_json_number(own, "sequence") > sv_json_number(present, "sequence");
    if (!own_is_newer && !json_is_true(json_object_get(present, "by_reset")))
        return SV_OK;
    (void)json_object_del(directives, key);
    return own ? put(directives, key, json_deep_copy(own)) : SV_OK;
}

/* A hold may be guarding zeroed moments, so a new warm-up comes after it. */
static int64_t hold_left(const json_t *directives, int64_t step) {
    const json_t *warmup = json_object_get(directives, "warmup");
    int64_t start = json_integer_value(json_object_get(warmup, "start"));
    int64_t hold = json_integer_value(json_object_get(warmup, "hold"));
    return start >= 0 && start <= step && hold > step - start ? hold - (step - start) : 0;
}

static sv_status set_numbers(const sv_amending *amending, json_int_t sequence, json_t *directives) {
    const sv_amendment *a = &amending->amendment;
    int64_t step = amending->target->checkpoint.step, batch;
    SV_TRY(sv_stored_batch(sv_directives_of(amending->target), step, &batch));
    SV_TRY(put(directives, "move", json_integer(sequence)));
    SV_TRY(put(directives, "step", json_integer(step)));
    SV_TRY(put(directives, "batch", json_integer(batch)));
    if (a->lr_scale > 0)
        SV_TRY(put(directives, "lr_scale", json_real(a->lr_scale)));
    if (a->has_seed)
        SV_TRY(put(directives, "seed",
                   json_pack("{sI sI sb}", "value", (json_int_t)a->seed, "sequence", sequence,
                             "by_reset", amending->by_reset)));
    json_t *seed = json_object_get(directives, "seed");
    if (sv_predates_seed(amending->target, seed))
        SV_TRY(put(seed, "step", json_integer(step)));
    int64_t hold = a->hold_steps > 0 ? a->hold_steps : hold_left(directives, step);
    if (a->hold_steps > 0 || a->warmup_steps > 0)
        SV_TRY(put(directives, "warmup",
                   json_pack("{sI sI sI sI sb}", "start", (json_int_t)step, "hold",
                             (json_int_t)hold, "steps", (json_int_t)a->warmup_steps, "sequence",
                             sequence, "by_reset", amending->by_reset)));
    return SV_OK;
}

sv_status sv_amend(const sv_amending *amending, const sv_entry *head, json_t **out) {
    const sv_amendment *a = &amending->amendment;
    const json_t *old = a->clear ? NULL : sv_directives_of(head);
    json_t *directives = *out = old ? json_deep_copy(old) : json_object();
    if (!directives)
        return sv_fail_memory();
    (void)json_object_del(directives, "accepted");
    if (!a->clear) {
        SV_TRY(follow_line(directives, amending->target, "seed"));
        SV_TRY(follow_line(directives, amending->target, "warmup"));
    }
    SV_TRY(set_numbers(amending, (json_int_t)head->sequence + 1, directives));
    SV_TRY(add_skips(amending, directives));
    SV_TRY(add_overrides(a, directives));
    return put(directives, "reason", json_string(a->reason ? a->reason : ""));
}
