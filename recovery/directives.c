#include "recovery/directives.h"

#include "store/log.h"

typedef struct held_directives {
    sv_directives directives;
    sv_arena arena;
} held_directives;

json_t *sv_directives_of(const sv_entry *entry) {
    return json_object_get(entry->standing, SV_STANDING_DIRECTIVES);
}

int64_t sv_json_number(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static sv_status fail_malformed(void) {
    return sv_fail(SV_ERR_CORRUPT, "the directives in the log are malformed");
}

static bool in_range(int64_t number) {
    return number >= 0 && number <= SV_MAX_BATCH;
}

static sv_status decode_skips(const json_t *list, held_directives *held) {
    size_t count = json_array_size(list);
    sv_interval *skips = sv_arena_alloc(&held->arena, count, sizeof *skips);
    if (!skips)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        json_int_t first, last;
        if (json_unpack(json_array_get(list, i), "[II]", &first, &last) != 0 || !in_range(first) ||
            !in_range(last) || first > last || (i > 0 && first <= skips[i - 1].last))
            return fail_malformed();
        skips[i] = (sv_interval){first, last};
    }
    held->directives.skips = skips;
    held->directives.skip_count = count;
    return SV_OK;
}

static sv_status decode_overrides(json_t *object, held_directives *held) {
    sv_override *overrides =
        sv_arena_alloc(&held->arena, json_object_size(object), sizeof *overrides);
    if (!overrides)
        return SV_ERR_NO_MEMORY;
    held->directives.overrides = overrides;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *value = json_string_value(json_object_iter_value(at));
        if (!value)
            return fail_malformed();
        sv_override *one = &overrides[held->directives.override_count++];
        *one = (sv_override){sv_arena_text(&held->arena, json_object_iter_key(at)),
                             sv_arena_text(&held->arena, value)};
        if (!one->name || !one->value)
            return SV_ERR_NO_MEMORY;
    }
    return SV_OK;
}

static sv_status decode(json_t *stored, held_directives *held) {
    sv_directives *d = &held->directives;
    const json_t *seed = json_object_get(stored, "seed");
    const json_t *warmup = json_object_get(stored, "warmup");
    const json_t *scale = json_object_get(stored, "lr_scale");
    const char *reason = json_string_value(json_object_get(stored, "reason"));
    *d = (sv_directives){.step = sv_json_number(stored, "step"),
                         .batch = sv_json_number(stored, "batch"),
                         .has_seed = seed != NULL,
                         .seed = sv_json_number(seed, "value"),
                         .lr_scale = scale ? json_number_value(scale) : 1,
                         .warmup_start = sv_json_number(warmup, "start"),
                         .hold_steps = sv_json_number(warmup, "hold"),
                         .warmup_steps = sv_json_number(warmup, "steps"),
                         .reason = sv_arena_text(&held->arena, reason ? reason : "")};
    if (!d->reason)
        return SV_ERR_NO_MEMORY;
    if ((d->step | d->batch | d->seed | d->warmup_start) < 0 || !in_range(d->hold_steps) ||
        !in_range(d->warmup_steps) || d->lr_scale <= 0)
        return fail_malformed();
    SV_TRY(decode_skips(json_object_get(stored, "skips"), held));
    return decode_overrides(json_object_get(stored, "overrides"), held);
}

sv_status sv_stored_batch(json_t *stored, int64_t step, int64_t *batch) {
    held_directives held = {0};
    sv_status status = decode(stored, &held);
    *batch = status == SV_OK ? sv_directives_batch(&held.directives, step) : 0;
    sv_arena_free(&held.arena);
    return status;
}

bool sv_predates_seed(const sv_entry *commit, const json_t *seed) {
    /* A later commit of the same step is a copy, made by a reset or a reshard. */
    return seed && (commit->sequence <= (uint64_t)sv_json_number(seed, "sequence") ||
                    commit->checkpoint.step == sv_json_number(seed, "step"));
}

sv_status sv_directives_decode(json_t *stored, const sv_entry *commit, sv_directives **out) {
    *out = NULL;
    held_directives *held = calloc(1, sizeof *held);
    if (!held)
        return sv_fail_memory();
    sv_directives *d = &held->directives;
    sv_status status = decode(stored, held);
    d->step = commit->checkpoint.step;
    d->reseed = sv_predates_seed(commit, json_object_get(stored, "seed"));
    if (status == SV_OK)
        status = sv_stored_batch(sv_directives_of(commit), d->step, &d->batch);
    if (status == SV_OK)
        *out = d;
    else
        sv_directives_free(d);
    return status;
}

sv_status sv_directives_read(sv_store *store, sv_directives **directives) {
    *directives = NULL;
    SV_TRY(sv_store_usable(store));
    sv_entry head, latest = {0};
    bool exists;
    sv_status status = sv_log_read_head(store, NULL, &head, &exists);
    if (status == SV_OK && head.latest > 0)
        status = sv_log_read(store, head.latest, NULL, &latest);
    if (status == SV_OK)
        status = sv_directives_decode(sv_directives_of(&head), &latest, directives);
    sv_entry_free(&head);
    sv_entry_free(&latest);
    return status;
}

void sv_directives_free(sv_directives *directives) {
    held_directives *held = (held_directives *)directives;
    if (held)
        sv_arena_free(&held->arena);
    free(held);
}

static int64_t saturating_sum(int64_t a, int64_t b) {
    int64_t sum;
    if (__builtin_add_overflow(a, b, &sum))
        return b > 0 ? INT64_MAX : INT64_MIN;
    return sum;
}

int64_t sv_directives_batch(const sv_directives *d, int64_t step) {
    if (step == d->step)
        return d->batch;
    /* First the batch's place among those that are not skipped, then its number among all. */
    int64_t batch = d->batch;
    for (size_t i = 0; i < d->skip_count && d->skips[i].first <= d->batch; i++)
        batch -= SV_MIN(d->skips[i].last, d->batch) - d->skips[i].first + 1;
    batch = saturating_sum(batch, saturating_sum(step, -d->step));
    for (size_t i = 0; i < d->skip_count && d->skips[i].first <= batch; i++)
        batch = saturating_sum(batch, d->skips[i].last - d->skips[i].first + 1);
    return batch;
}

double sv_directives_lr_factor(const sv_directives *d, int64_t step) {
    if (step <= d->warmup_start)
        return d->lr_scale;
    int64_t ramped = step - d->warmup_start - d->hold_steps;
    if (ramped <= 0)
        return 0;
    return ramped < d->warmup_steps ? d->lr_scale * (double)ramped / (double)d->warmup_steps
                                    : d->lr_scale;
}

bool sv_directives_matter(const sv_directives *d) {
    bool warming = d->step - d->warmup_start < d->hold_steps + d->warmup_steps;
    return d->skip_count > 0 || d->batch != d->step || d->reseed || d->lr_scale != 1 || warming ||
           d->override_count > 0;
}
