#include "store/collect/choose.h"

#include <math.h>
#include <string.h>

#include "store/pack.h"
#include "store/places.h"
#include "store/ref.h"

static void keep(sv_held *held, const char *reason) {
    if (held && !held->kept_because)
        held->kept_because = reason;
}

static void keep_named(const sv_catalog *catalog, const sv_grounds *grounds) {
    keep(sv_catalog_find(catalog, grounds->head->latest), "latest");
    json_t *tags = json_object_get(grounds->head->standing, SV_STANDING_TAGS);
    for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at))
        keep(sv_catalog_find(catalog, (uint64_t)json_integer_value(json_object_iter_value(at))),
             "tagged");
}

static void keep_by_order(const sv_catalog *catalog, const sv_retention *rules, bool line_only) {
    int64_t now_ms = sv_wall_clock_ms();
    uint64_t seen = 0;
    for (size_t i = catalog->held.count; i-- > 0;) {
        sv_held *held = &catalog->held.items[i];
        const sv_summary *summary = &held->entry.checkpoint;
        if (line_only && !held->on_line)
            continue;
        if (!sv_retention_has_keep_rule(rules))
            keep(held, "no rule");
        if (seen++ < rules->keep_last)
            keep(held, "last");
        if (rules->keep_every && (uint64_t)summary->step % rules->keep_every == 0)
            keep(held, "every");
        if (rules->keep_within_ms && now_ms - summary->time_ms <= (int64_t)rules->keep_within_ms)
            keep(held, "recent");
    }
}

static const sv_metric *find_metric(const sv_held *held, const char *name) {
    const sv_summary *summary = &held->entry.checkpoint;
    for (size_t i = 0; i < summary->metric_count; i++) {
        if (strcmp(summary->metrics[i].name, name) == 0)
            return &summary->metrics[i];
    }
    return NULL;
}

typedef struct score {
    double badness;
    sv_held *held;
} score;

/* Of equals, the newer comes first. */
static int best_first(const void *left, const void *right) {
    const score *a = left;
    const score *b = right;
    if (a->badness != b->badness)
        return a->badness < b->badness ? -1 : 1;
    return (a->held < b->held) - (a->held > b->held);
}

static sv_status keep_best(const sv_catalog *catalog, const sv_retention *rules) {
    if (rules->keep_best == 0 || catalog->held.count == 0)
        return SV_OK;
    score *scores = calloc(catalog->held.count, sizeof *scores);
    if (!scores)
        return sv_fail_memory();
    size_t count = 0;
    bool is_known = false;
    for (size_t i = 0; i < catalog->held.count; i++) {
        sv_held *held = &catalog->held.items[i];
        const sv_metric *metric = find_metric(held, rules->best_metric);
        is_known |= metric != NULL;
        if (metric && isfinite(metric->value))
            scores[count++] =
                (score){rules->best_is_highest ? -metric->value : metric->value, held};
    }
    qsort(scores, count, sizeof *scores, best_first);
    for (size_t i = 0, on_line = 0; i < count && on_line < rules->keep_best; i++) {
        on_line += scores[i].held->on_line;
        if (scores[i].held->on_line || (i < rules->keep_best && !rules->drop_abandoned))
            keep(scores[i].held, "best");
    }
    free(scores);
    return is_known ? SV_OK
                    : sv_fail(SV_ERR_INVALID,
                              "no checkpoint has a metric \"%s\" to keep the best by. See: "
                              "stepvault log %s",
                              rules->best_metric, catalog->store->location);
}

static sv_status is_in_place(sv_store *store, const sv_chunk_ref *chunk, bool *in_place) {
    sv_places places = {0};
    uint64_t offset;
    sv_status status = sv_places_read(store, &chunk->pack, SV_PLACES_STAT, NULL, &places);
    *in_place = sv_places_find(&places, chunk, &offset);
    sv_places_free(store, &places);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

/* As far as can be told without reading chunks. */
static sv_status seems_intact(sv_store *store, const sv_grounds *grounds, const sv_held *held,
                              bool *intact) {
    *intact = true;
    for (size_t i = 0; i < held->usage.packs.count && *intact; i++) {
        const sv_chunk_ref *last = &held->usage.packs.items[i].last;
        *intact = !sv_pack_is_marked(store, &last->pack);
        if (*intact && held->entry.sequence != grounds->just_saved)
            SV_TRY(is_in_place(store, last, intact));
    }
    return SV_OK;
}

/* A mask has infinities in every checkpoint, so the healthy ones are those with the fewest
 * non-finite tensors. Unlike a comparison with ancestors, that holds once those are removed. */
static sv_status keep_way_back(const sv_catalog *catalog, const sv_grounds *grounds, bool on_line,
                               sv_held **healthiest) {
    for (size_t i = catalog->held.count; i-- > 0;) {
        sv_held *held = &catalog->held.items[i];
        size_t fewest = *healthiest ? (*healthiest)->usage.nonfinite_tensor_count : SIZE_MAX;
        if (held->on_line != on_line || fewest == 0)
            continue;
        sv_status status = sv_usage_read(catalog->store, &held->entry, &held->usage);
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            return status;
        bool intact = false;
        if (held->usage.state == SV_USAGE_READ && held->usage.nonfinite_tensor_count < fewest)
            SV_TRY(seems_intact(catalog->store, grounds, held, &intact));
        if (intact && !*healthiest)
            keep(held, "newest intact");
        if (intact)
            *healthiest = held;
    }
    keep(*healthiest, "newest healthy");
    return SV_OK;
}

sv_status sv_choose_kept(sv_catalog *catalog, const sv_grounds *grounds) {
    for (size_t i = 0; i < catalog->held.count; i++)
        catalog->held.items[i].kept_because = NULL;
    keep_named(catalog, grounds);
    SV_TRY(keep_best(catalog, grounds->rules));
    keep_by_order(catalog, grounds->rules, true);
    if (!grounds->rules->drop_abandoned)
        keep_by_order(catalog, grounds->rules, false);
    SV_TRY(sv_packs_read_marks(catalog->store));
    sv_held *healthiest = NULL;
    SV_TRY(keep_way_back(catalog, grounds, true, &healthiest));
    SV_TRY(keep_way_back(catalog, grounds, false, &healthiest));
    for (size_t i = 0; i < grounds->pins->pins.count; i++)
        keep(sv_catalog_find(catalog, grounds->pins->pins.items[i].sequence), "in use");
    for (size_t i = 0; i < catalog->held.count; i++) {
        sv_held *held = &catalog->held.items[i];
        if (held->kept_because)
            SV_TRY(sv_usage_read(catalog->store, &held->entry, &held->usage));
    }
    return SV_OK;
}
