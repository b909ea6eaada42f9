/* Naming checkpoints. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "recovery/move.h"
#include "recovery/tags.h"
#include "store/checkpoint.h"
#include "store/history.h"

#define ENTRY_TAG "tag"

typedef struct tagging {
    sv_store *store;
    const sv_tag_options *options;
    sv_entry target;
} tagging;

static sv_status fail_unknown(const tagging *t) {
    return sv_fail(SV_ERR_NOT_FOUND, "%s has no tag \"%s\"", t->store->location, t->options->name);
}

static sv_status compose(void *context, const sv_entry *head, sv_entry *entry) {
    const tagging *t = context;
    const char *name = t->options->name;
    json_int_t sequence = (json_int_t)t->target.sequence;
    if (!t->options->remove)
        SV_TRY(sv_check_kept(t->store, head, t->target.sequence));
    if (!sv_tags_of(entry))
        SV_TRY(sv_set_standing(entry, SV_STANDING_TAGS, json_object()));
    json_t *tags = sv_tags_of(entry);
    json_int_t taken = sv_json_number(tags, name);
    if (t->options->remove) {
        if (json_object_del(tags, name) != 0)
            return fail_unknown(t);
    } else if (taken && taken != sequence && !t->options->replace) {
        return sv_fail(SV_ERR_EXISTS,
                       "the tag \"%s\" names another checkpoint. To move it, use --force.", name);
    } else if (json_object_set_new(tags, name, json_integer(sequence)) != 0) {
        return sv_fail_memory();
    }
    if (json_object_size(tags) > SV_MAX_TAGS)
        return sv_fail(SV_ERR_INVALID, "a store has at most %d tags. Delete some.", SV_MAX_TAGS);
    entry->kind = ENTRY_TAG;
    entry->details = json_pack("{ss sb}", "name", name, "removed", t->options->remove);
    return entry->details ? SV_OK : sv_fail_memory();
}

/* A tag on a lost log entry can still be listed, and removed. */
static sv_status read_tagged(sv_store *store, const json_t *sequence, sv_entry *entry) {
    sv_status status = sv_log_read(store, (uint64_t)json_integer_value(sequence), NULL, entry);
    if (status != SV_ERR_CORRUPT)
        return status;
    sv_error_prefix("a tagged checkpoint is lost");
    sv_warn_of_error(store);
    return SV_OK;
}

static sv_status find_tagged(tagging *t) {
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_head(t->store, NULL, &head, &exists);
    const json_t *sequence = json_object_get(sv_tags_of(&head), t->options->name);
    if (status == SV_OK)
        status = sequence ? read_tagged(t->store, sequence, &t->target) : fail_unknown(t);
    sv_entry_free(&head);
    return status;
}

static sv_status find_named(tagging *t) {
    SV_TRY(sv_resolve(t->store, t->options->ref, &t->target, NULL));
    sv_checkpoint *checkpoint;
    sv_status status = sv_checkpoint_of(t->store, &t->target, NULL, &checkpoint);
    sv_checkpoint_free(checkpoint);
    if (status != SV_OK)
        sv_error_prefix("cannot tag step %" PRId64, t->target.checkpoint.step);
    return status;
}

static void describe(const char *name, const sv_entry *commit, sv_tag_info *tag) {
    (void)snprintf(tag->name, sizeof tag->name, "%s", name);
    memcpy(tag->id, commit->checkpoint.id, sizeof tag->id);
    tag->step = commit->checkpoint.step;
}

sv_status sv_tag(sv_store *store, const sv_tag_options *options, sv_tag_info *tag) {
    SV_TRY(sv_store_usable(store));
    const char *name = options && options->name ? options->name : "";
    if (!options || !sv_is_tag_name(name, strlen(name)))
        return sv_fail(SV_ERR_INVALID,
                       "\"%.200s\" cannot be a tag. A tag is an ASCII letter, then letters, digits "
                       "and . _ - /, at most %d in all, and is not \"latest\".",
                       name, SV_MAX_TAG_BYTES);
    tagging t = {.store = store, .options = options};
    sv_status status = options->remove ? find_tagged(&t) : find_named(&t);
    if (status == SV_OK)
        status = sv_log_change(store, options->dry_run, compose, &t);
    if (status == SV_OK && tag)
        describe(name, &t.target, tag);
    sv_entry_free(&t.target);
    return status;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const sv_tag_info *)a)->name, ((const sv_tag_info *)b)->name);
}

static sv_status list(sv_store *store, json_t *tags, sv_tag_info *out) {
    size_t count = 0;
    for (void *at = json_object_iter(tags); at; at = json_object_iter_next(tags, at)) {
        sv_entry commit;
        SV_TRY(read_tagged(store, json_object_iter_value(at), &commit));
        describe(json_object_iter_key(at), &commit, &out[count++]);
        sv_entry_free(&commit);
    }
    qsort(out, count, sizeof *out, by_name);
    return SV_OK;
}

sv_status sv_tags_list(sv_store *store, sv_tag_info **tags, size_t *count) {
    *tags = NULL;
    *count = 0;
    SV_TRY(sv_store_usable(store));
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_head(store, NULL, &head, &exists);
    size_t size = json_object_size(sv_tags_of(&head));
    sv_tag_info *out = calloc(size + 1, sizeof *out);
    if (status == SV_OK)
        status = out ? list(store, sv_tags_of(&head), out) : sv_fail_memory();
    sv_entry_free(&head);
    if (status != SV_OK) {
        free(out);
        return status;
    }
    *tags = out;
    *count = size;
    return SV_OK;
}

void sv_tags_free(sv_tag_info *tags) {
    free(tags);
}
