/* Copying checkpoints into another store's history. The destination keeps a log of its own, so what
 * the source's entries say by sequence number is translated. */
#include "store/copy.h"

#include <inttypes.h>
#include <stepvault/retention.h>
#include <string.h>

#include "recovery/directives.h"
#include "store/collect/catalog.h"
#include "store/history.h"
#include "store/ref.h"

#define ENTRY_COPY "copy"

typedef struct copying {
    sv_copier copier;
    sv_store *from, *to;
    sv_copy_result result;
    sv_entry source_head, destination_head;
    sv_catalog source, destination;
    sv_table ids; /* to the sequence numbers in the destination */
    sv_arena arena;
    uint64_t target;      /* the source's commit that is to be `latest` */
    bool whole;           /* not only the target is copied */
    bool shares_latest;   /* the destination's `latest` is none, or came from the source */
    bool follows;         /* it is to move to the target */
    uint64_t last_latest; /* the destination's, as this copy left it */
    uint64_t damaged_count;
    /* The commit that is being logged: */
    const sv_held *held;
    uint64_t ancestor;
} copying;

static uint64_t find_id(const copying *c, const char *id) {
    size_t sequence = sv_table_find(&c->ids, sv_text_key(id, 0));
    return sequence == SV_ABSENT ? 0 : sequence;
}

/* The destination's number for a commit of the source, or 0. */
static uint64_t translate(const copying *c, uint64_t sequence) {
    const sv_held *held = sv_catalog_find(&c->source, sequence);
    return held ? find_id(c, held->entry.checkpoint.id) : 0;
}

/* Collectors are kept out, so the destination only gains checkpoints. */
static sv_status learn_destination(copying *c, const sv_entry *head) {
    size_t known = c->destination.held.count;
    SV_TRY(known ? sv_catalog_extend(&c->destination, head)
                 : sv_catalog_update(&c->destination, head));
    for (size_t i = known; i < c->destination.held.count; i++) {
        const sv_entry *entry = &c->destination.held.items[i].entry;
        const char *id = sv_arena_text(&c->arena, entry->checkpoint.id);
        size_t unused;
        SV_TRY(id ? sv_table_add(&c->ids, sv_text_key(id, 0), entry->sequence, &unused)
                  : SV_ERR_NO_MEMORY);
    }
    return SV_OK;
}

static sv_status decide_following(copying *c) {
    const sv_held *latest = sv_catalog_find(&c->destination, c->destination_head.latest);
    uint64_t in_source = 0;
    for (size_t i = 0; latest && i < c->source.held.count; i++) {
        const sv_entry *entry = &c->source.held.items[i].entry;
        if (strcmp(entry->checkpoint.id, latest->entry.checkpoint.id) == 0)
            in_source = entry->sequence;
    }
    /* The source may have removed it since. */
    for (uint64_t at = c->source.collection; latest && !in_source && at > 0; at--) {
        sv_entry entry;
        SV_TRY(sv_log_read(c->from, at, NULL, &entry));
        if (strcmp(entry.checkpoint.id, latest->entry.checkpoint.id) == 0)
            in_source = at;
        sv_entry_free(&entry);
    }
    c->last_latest = c->destination_head.latest;
    c->shares_latest = !latest || in_source;
    c->follows = c->shares_latest && (c->target == c->source_head.latest || in_source <= c->target);
    return SV_OK;
}

static sv_status find_ancestor(copying *c, const sv_entry *commit) {
    c->ancestor = find_id(c, commit->checkpoint.parent);
    for (uint64_t at = commit->parent_sequence; !c->ancestor && at > 0 && c->ids.count > 0;) {
        sv_entry parent;
        SV_TRY(sv_log_read(c->from, at, NULL, &parent));
        c->ancestor = find_id(c, parent.checkpoint.parent);
        at = parent.parent_sequence;
        sv_entry_free(&parent);
    }
    return SV_OK;
}

/* A seed or warm-up says by a sequence number which commits came before it. */
static int translate_moment(const copying *c, json_t *object, const sv_entry *entry) {
    uint64_t moment = (uint64_t)sv_json_number(object, "sequence");
    uint64_t translated = 0;
    for (size_t i = 0; i < c->source.held.count; i++) {
        const sv_held *held = &c->source.held.items[i];
        if (held->entry.sequence <= moment)
            translated = SV_MAX(translated, held == c->held ? entry->sequence
                                                            : translate(c, held->entry.sequence));
    }
    return object ? json_object_set_new(object, "sequence", json_integer((json_int_t)translated))
                  : 0;
}

static sv_status carry_directives(const copying *c, const sv_entry *original, sv_entry *entry) {
    json_t *directives = json_deep_copy(sv_directives_of(original));
    if (!directives)
        return sv_directives_of(original) ? sv_fail_memory()
                                          : sv_set_standing(entry, SV_STANDING_DIRECTIVES, NULL);
    uint64_t accepted = translate(c, (uint64_t)sv_json_number(directives, "accepted"));
    /* The move that set them cannot be undone here. */
    (void)json_object_del(directives, "move");
    (void)json_object_del(directives, "accepted");
    if ((accepted &&
         json_object_set_new(directives, "accepted", json_integer((json_int_t)accepted)) != 0) ||
        translate_moment(c, json_object_get(directives, "seed"), entry) != 0 ||
        translate_moment(c, json_object_get(directives, "warmup"), entry) != 0) {
        json_decref(directives);
        return sv_fail_memory();
    }
    return sv_set_standing(entry, SV_STANDING_DIRECTIVES, directives);
}

static sv_status look_again(copying *c, const sv_entry *head) {
    SV_TRY(sv_pin_check(c->copier.pin, head));
    SV_TRY(learn_destination(c, head));
    /* A job is saving there. */
    const sv_held *latest = sv_catalog_find(&c->destination, head->latest);
    bool is_ours = !latest || head->latest == c->last_latest;
    for (size_t i = 0; !is_ours && i < c->source.held.count; i++)
        is_ours =
            strcmp(c->source.held.items[i].entry.checkpoint.id, latest->entry.checkpoint.id) == 0;
    c->follows &= is_ours;
    return SV_OK;
}

/* Like compose_end, it returns SV_ERR_EXISTS if there is nothing to log. */
static sv_status compose_commit(void *context, const sv_entry *head, sv_entry *entry) {
    copying *c = context;
    const sv_entry *original = &c->held->entry;
    SV_TRY(look_again(c, head));
    if (find_id(c, original->checkpoint.id))
        return SV_ERR_EXISTS;
    entry->kind = original->kind;
    entry->time_ms = original->time_ms;
    entry->details = json_incref(original->details);
    entry->checkpoint = original->checkpoint;
    entry->parent_sequence = c->ancestor;
    bool leads_to_target = original->sequence == c->target || c->held->on_line;
    if (c->follows && leads_to_target && c->ancestor == head->latest)
        entry->latest = entry->sequence;
    return c->follows ? carry_directives(c, original, entry) : SV_OK;
}

static sv_status append(copying *c, sv_compose_fn compose) {
    sv_entry entry;
    sv_status status = sv_log_append(c->to, compose, c, &entry);
    if (status == SV_OK) {
        c->last_latest = entry.latest;
        status = learn_destination(c, &entry);
    }
    sv_entry_free(&entry);
    return status == SV_ERR_EXISTS ? SV_OK : status;
}

static sv_status log_commit(copying *c, const sv_held *held) {
    SV_TRY(find_ancestor(c, &held->entry));
    c->held = held;
    SV_TRY(append(c, compose_commit));
    c->held = NULL;
    if (!c->follows && sv_directives_of(&held->entry))
        sv_warn(c->from,
                "step %" PRId64
                " was saved under directives, such as skipped batches. %s keeps its "
                "own `latest` and directives, so a job that goes on from this step there does not "
                "know of them.",
                held->entry.checkpoint.step, c->to->location);
    return SV_OK;
}

static sv_status copy_one(copying *c, const sv_held *held) {
    if (find_id(c, held->entry.checkpoint.id)) {
        c->result.present_count++;
        return SV_OK;
    }
    sv_checkpoint *checkpoint;
    sv_status status = sv_checkpoint_of(c->from, &held->entry, NULL, &checkpoint);
    if (status == SV_ERR_NOT_FOUND && held->entry.sequence != c->target)
        return SV_OK;
    if (status == SV_OK)
        status = sv_copier_bring(&c->copier, checkpoint);
    sv_checkpoint_free(checkpoint);
    if (status == SV_ERR_CORRUPT)
        status = sv_unless_removed(c->from, held->entry.sequence, status);
    if (status == SV_ERR_CORRUPT && c->whole) {
        sv_error_prefix("passing over step %" PRId64 ", which is DAMAGED",
                        held->entry.checkpoint.step);
        sv_warn_of_error(c->from);
        c->damaged_count++;
        return SV_OK;
    }
    if (status == SV_OK && !c->copier.dry_run)
        status = log_commit(c, held);
    if (status != SV_OK)
        return sv_fail_within(status, "cannot copy step %" PRId64, held->entry.checkpoint.step);
    c->result.copied_count++;
    return SV_OK;
}

static sv_status carry_tags(const copying *c, sv_entry *entry) {
    json_t *theirs = json_object_get(c->source_head.standing, SV_STANDING_TAGS);
    for (void *at = json_object_iter(theirs); at; at = json_object_iter_next(theirs, at)) {
        const char *name = json_object_iter_key(at);
        uint64_t sequence = translate(c, (uint64_t)json_integer_value(json_object_iter_value(at)));
        json_t *ours = json_object_get(entry->standing, SV_STANDING_TAGS);
        if (!sequence || (json_object_get(ours, name) && !c->shares_latest))
            continue;
        if (!ours) {
            ours = json_object();
            SV_TRY(ours ? sv_set_standing(entry, SV_STANDING_TAGS, ours) : sv_fail_memory());
        }
        if (json_object_set_new(ours, name, json_integer((json_int_t)sequence)) != 0)
            return sv_fail_memory();
    }
    return SV_OK;
}

static sv_status compose_end(void *context, const sv_entry *head, sv_entry *entry) {
    copying *c = context;
    SV_TRY(look_again(c, head));
    entry->kind = ENTRY_COPY;
    SV_TRY(carry_tags(c, entry));
    const sv_held *target = sv_catalog_find(&c->source, c->target);
    c->follows &= translate(c, c->target) > 0;
    if (c->follows && target) {
        entry->latest = translate(c, c->target);
        bool is_latest = c->target == c->source_head.latest;
        SV_TRY(carry_directives(c, is_latest ? &c->source_head : &target->entry, entry));
    }
    if (entry->latest != head->latest)
        entry->epoch = entry->sequence;
    bool same_standing = json_equal(entry->standing, head->standing) ||
                         json_object_size(entry->standing) + json_object_size(head->standing) == 0;
    return entry->latest == head->latest && same_standing ? SV_ERR_EXISTS : SV_OK;
}

/* The target is pinned, so that retention in the source cannot take it while older ones move. */
static sv_status look_at_source(copying *c, const char *ref, sv_checkpoint **target) {
    SV_TRY(sv_checkpoint_open(c->from, ref, target));
    bool exists;
    SV_TRY(sv_log_read_fresh_head(c->from, &c->source_head, &exists));
    SV_TRY(sv_catalog_update(&c->source, &c->source_head));
    c->target = (*target)->sequence;
    return sv_catalog_find(&c->source, c->target) ? SV_OK : SV_ERR_NOT_FOUND;
}

static sv_status choose_target(copying *c, const char *ref, sv_checkpoint **target) {
    for (unsigned tries = 1;; tries++) {
        sv_status status = look_at_source(c, ref, target);
        bool changed = status == SV_OK ? !ref && c->target != c->source_head.latest
                                       : status == SV_ERR_NOT_FOUND && *target;
        if (!changed)
            return status;
        if (tries == SV_MOST_PIN_TRIES)
            return sv_fail(SV_ERR_IO, "%s keeps changing. Try again.", c->from->location);
        sv_checkpoint_free(*target);
        sv_entry_free(&c->source_head);
    }
}

static sv_status copy_all(copying *c) {
    bool exists;
    SV_TRY(sv_copier_begin(&c->copier));
    SV_TRY(sv_log_read_fresh_head(c->to, &c->destination_head, &exists));
    SV_TRY(learn_destination(c, &c->destination_head));
    SV_TRY(decide_following(c));
    for (size_t i = 0; i < c->source.held.count; i++) {
        const sv_held *held = &c->source.held.items[i];
        if (c->whole || held->entry.sequence == c->target)
            SV_TRY(copy_one(c, held));
    }
    if (!c->copier.dry_run)
        SV_TRY(append(c, compose_end));
    c->result.is_latest = c->follows;
    if (c->damaged_count == 0)
        return SV_OK;
    return sv_fail(SV_ERR_CORRUPT,
                   "%" PRIu64 " checkpoints are in %s, and %" PRIu64
                   " damaged ones were left out. See: stepvault verify %s",
                   c->result.copied_count + c->result.present_count, c->to->location,
                   c->damaged_count, c->from->location);
}

sv_status sv_copy(sv_store *source, sv_store *destination, const sv_copy_options *options,
                  sv_copy_result *result) {
    if (result)
        *result = (sv_copy_result){0};
    SV_TRY(sv_store_usable(source));
    SV_TRY(sv_store_usable(destination));
    const char *ref = options ? options->ref : NULL;
    copying c = {.copier = {.relocator = {.from = source, .to = destination},
                            .dry_run = options && options->dry_run},
                 .from = source,
                 .to = destination,
                 .source.store = source,
                 .destination.store = destination,
                 .whole = !ref};
    sv_checkpoint *target;
    sv_status status = choose_target(&c, ref, &target);
    if (status == SV_OK)
        status = copy_all(&c);
    c.result.chunk_count = c.copier.chunk_count;
    c.result.moved_bytes = c.copier.moved_bytes;
    if (result)
        *result = c.result;
    sv_checkpoint_free(target);
    sv_copier_free(&c.copier);
    sv_entry_free(&c.source_head);
    sv_entry_free(&c.destination_head);
    sv_catalog_free(&c.source);
    sv_catalog_free(&c.destination);
    sv_table_free(&c.ids);
    sv_arena_free(&c.arena);
    return status;
}
