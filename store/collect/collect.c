#include "store/collect/collect.h"

#include <string.h>

#include "store/collect/run.h"
#include "store/fresh.h"

/* What one save's collection leaves for the next, so that it reads only what is new. */
struct sv_collector {
    sv_catalog catalog;
    int64_t next_thorough_ms;
    sv_failure warned_of;
};

static bool is_dead(const sv_collection *run, const sv_listed_pin *pin) {
    int64_t limit_ms = run->options.grace_ms;
    return pin->silent_ms >= (pin->kind == SV_PIN_COLLECT ? SV_PIN_LEASE_MS : limit_ms);
}

static bool was_fenced(const sv_collection *run, const sv_listed_pin *pin) {
    for (size_t i = 0; i < json_array_size(run->dead); i++) {
        if (strcmp(json_string_value(json_array_get(run->dead, i)), pin->name.text) == 0)
            return true;
    }
    return false;
}

/* The first look decides who is dead. It spares checkpoints in use, but safety is the second's. */
static sv_status look_at_pins(sv_collection *run) {
    SV_TRY(sv_pins_list(run->store, run->pin, &run->pins));
    size_t living = 0;
    for (size_t i = 0; i < run->pins.pins.count; i++) {
        const sv_listed_pin *pin = &run->pins.pins.items[i];
        if (!is_dead(run, pin)) {
            run->result.postponed |= pin->kind == SV_PIN_COPY;
            run->pins.pins.items[living++] = *pin;
        } else if (json_array_append_new(run->dead, json_string(pin->name.text)) != 0) {
            return sv_fail_memory();
        }
    }
    run->pins.pins.count = living;
    return SV_OK;
}

static sv_status look_at_pins_again(sv_collection *run) {
    sv_pin *probe = NULL;
    if (!run->options.dry_run)
        SV_TRY(sv_pin_publish(run->store, SV_PIN_READ, 0, NULL, &probe));
    sv_status status = sv_pins_list(run->store, probe, &run->pins);
    sv_pin_release(probe);
    size_t living = 0;
    for (size_t i = 0; i < run->pins.pins.count; i++) {
        const sv_listed_pin *pin = &run->pins.pins.items[i];
        if (!was_fenced(run, pin) && !(run->pin && !strcmp(pin->name.text, sv_pin_name(run->pin))))
            run->pins.pins.items[living++] = *pin;
    }
    run->pins.pins.count = living;
    return status;
}

/* SV_ERR_EXISTS means that there is nothing to log. */
static sv_status choose(sv_collection *run, const sv_entry *head) {
    sv_retention rules;
    if (run->options.rules)
        rules = *run->options.rules;
    else
        SV_TRY(sv_retention_of(head, &rules));
    SV_TRY(sv_catalog_update(run->catalog, head));
    SV_TRY(sv_choose_kept(run->catalog, &(sv_grounds){&rules, head, &run->pins, run->just_saved}));
    bool has_news = json_array_size(run->dead) > 0;
    for (size_t i = 0; i < run->catalog->held.count; i++)
        has_news |= !run->catalog->held.items[i].kept_because;
    return has_news ? SV_OK : SV_ERR_EXISTS;
}

static sv_status compose(void *context, const sv_entry *head, sv_entry *entry) {
    sv_collection *run = context;
    SV_TRY(choose(run, head));
    json_t *kept = json_array();
    json_t *removed = json_array();
    int failed = 0;
    for (size_t i = 0; i < run->catalog->held.count; i++) {
        const sv_held *held = &run->catalog->held.items[i];
        json_int_t sequence = (json_int_t)held->entry.sequence;
        if (held->kept_because)
            failed |= json_array_append_new(
                kept, json_pack("[II]", sequence,
                                (json_int_t)sv_catalog_kept_ancestor(run->catalog, held)));
        else
            failed |= json_array_append_new(removed, json_integer(sequence));
    }
    entry->kind = SV_ENTRY_COLLECT;
    entry->details = json_pack("{sO sO sO sI}", "kept", kept, "removed", removed, "fenced",
                               run->dead, "after", (json_int_t)sv_last_collection(head));
    json_decref(kept);
    json_decref(removed);
    json_t *sequence = json_integer((json_int_t)entry->sequence);
    if (!failed && entry->details && sequence)
        return sv_set_standing(entry, SV_STANDING_COLLECTED, sequence);
    json_decref(sequence);
    return sv_fail_memory();
}

static sv_status log_removals(sv_collection *run) {
    sv_entry entry = {0};
    sv_status status = run->options.dry_run ? choose(run, &run->head)
                                            : sv_log_append(run->store, compose, run, &entry);
    if (status != SV_OK || run->options.dry_run) {
        sv_entry_free(&entry);
        return status == SV_ERR_EXISTS ? SV_OK : status;
    }
    sv_entry_free(&run->head);
    run->head = entry;
    run->catalog->collection = run->catalog->sequence = entry.sequence;
    run->catalog->hash = entry.hash;
    return SV_OK;
}

static void report(sv_collection *run) {
    for (size_t i = run->catalog->held.count; i-- > 0;) {
        const sv_held *held = &run->catalog->held.items[i];
        ++*(held->kept_because ? &run->result.kept_count : &run->result.removed_count);
        if (run->options.on_checkpoint)
            run->options.on_checkpoint(run->options.context, &held->entry.checkpoint,
                                       held->kept_because);
    }
    run->result.dead_count = json_array_size(run->dead);
}

static sv_status reclaim(sv_collection *run) {
    for (size_t i = 0; i < json_array_size(run->dead) && !run->options.dry_run; i++)
        SV_TRY(sv_pin_remove(run->store, json_string_value(json_array_get(run->dead, i))));
    if (!run->thorough && run->removed.count == 0)
        return SV_OK;
    if (run->thorough)
        SV_TRY(sv_list_files(run));
    SV_TRY(look_at_pins_again(run));
    SV_TRY(sv_mark(run));
    SV_TRY(sv_delete_removed(run));
    SV_TRY(sv_delete_leftovers(run));
    return run->options.no_compaction ? SV_OK : sv_compact(run);
}

static sv_status run_stages(sv_collection *run) {
    bool exists;
    SV_TRY(sv_log_read_fresh_head(run->store, &run->head, &exists));
    if (!exists)
        return SV_OK;
    SV_TRY(sv_catalog_check(run->catalog));
    if (!run->options.dry_run)
        SV_TRY(sv_pin_publish(run->store, SV_PIN_COLLECT, 0, &run->head, &run->pin));
    SV_TRY(look_at_pins(run));
    if (run->result.postponed)
        return SV_OK;
    /* Checkpoints whose entries are lost would look like leftovers. */
    if (run->head.latest == 0)
        SV_TRY(sv_check_fresh_start(run->store, NULL));
    sv_status status = log_removals(run);
    if (status == SV_ERR_CORRUPT)
        sv_error_append(". Nothing was removed, since what it needs is unknown. Run: stepvault "
                        "verify %s",
                        run->store->location);
    if (status == SV_ERR_NO_SPACE)
        sv_error_append(
            ". Removals are logged before anything is deleted, so free a few kilobytes first");
    SV_TRY(status);
    report(run);
    SV_TRY(sv_catalog_drop(run->catalog, &run->removed));
    return reclaim(run);
}

static sv_status collect(sv_collection *run) {
    run->dead = json_array();
    sv_status status = run->dead ? run_stages(run) : sv_fail_memory();
    sv_pin_release(run->pin);
    json_decref(run->dead);
    sv_entry_free(&run->head);
    sv_held_list_free(&run->removed);
    sv_held_list_free(&run->pinned);
    sv_table_free(&run->live);
    sv_table_free(&run->deleted);
    sv_arena_free(&run->arena);
    free(run->pins.pins.items);
    free(run->files.items);
    free(run->live_packs.items);
    return status;
}

sv_status sv_gc(sv_store *store, const sv_gc_options *options, sv_gc_result *result) {
    if (result)
        *result = (sv_gc_result){0};
    SV_TRY(sv_store_usable(store));
    sv_catalog catalog = {.store = store};
    sv_collection run = {.store = store, .thorough = true, .catalog = &catalog};
    if (options)
        run.options = *options;
    if (run.options.rules)
        SV_TRY(sv_retention_check(run.options.rules));
    int64_t grace_ms = run.options.grace_ms;
    run.options.grace_ms = grace_ms == 0 ? SV_DEFAULT_GRACE_MS : SV_MAX(grace_ms, 0);
    sv_status status = collect(&run);
    sv_catalog_free(&catalog);
    if (result)
        *result = run.result;
    return status;
}

bool sv_has_retention(const sv_entry *head) {
    return json_object_get(head->standing, SV_STANDING_RETENTION);
}

static void warn_once(sv_store *store, sv_status status) {
    sv_error_prefix("the checkpoint was saved, but retention failed in %s", store->location);
    sv_failure *before = store->collector ? &store->collector->warned_of : NULL;
    if (before && strcmp(before->message, sv_error_message()) == 0)
        return;
    if (before) {
        before->status = SV_OK;
        sv_failure_keep(before, status);
    }
    sv_warn_of_error(store);
}

void sv_collect_after_save(sv_store *store, uint64_t commit) {
    if (!store->collector)
        store->collector = calloc(1, sizeof *store->collector);
    struct sv_collector *collector = store->collector;
    if (!collector) {
        warn_once(store, sv_fail_memory());
        return;
    }
    collector->catalog.store = store;
    sv_collection run = {.store = store,
                         .options.grace_ms = SV_DEFAULT_GRACE_MS,
                         .thorough = sv_monotonic_ms() >= collector->next_thorough_ms,
                         .just_saved = commit,
                         .catalog = &collector->catalog};
    sv_status status = collect(&run);
    if (status != SV_OK) {
        sv_catalog_free(&collector->catalog);
        warn_once(store, status);
    } else if (run.thorough && !run.result.postponed) {
        collector->next_thorough_ms = sv_monotonic_ms() + SV_DEFAULT_GRACE_MS;
    }
}

void sv_collector_free(sv_store *store) {
    if (store->collector)
        sv_catalog_free(&store->collector->catalog);
    free(store->collector);
}
