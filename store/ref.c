/* The names that users give checkpoints. */
#include "store/ref.h"

#include <errno.h>
#include <inttypes.h>
#include <stepvault/recover.h>
#include <string.h>

#include "store/history.h"

/* Two ids that share this many digits are not worth a walk through the whole log. */
enum { UNIQUE_PREFIX_DIGITS = 16 };

typedef struct parsed_ref {
    enum { BACK, STEP, PREFIX, TAG } kind;
    uint64_t number;
    const char *prefix; /* or the tag */
    size_t prefix_length;
} parsed_ref;

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

bool sv_is_tag_name(const char *text, size_t length) {
    bool is_latest = length == strlen("latest") && strncasecmp(text, "latest", length) == 0;
    return length <= SV_MAX_TAG_BYTES && strspn(text, LETTERS) > 0 &&
           strspn(text, LETTERS "0123456789._-/") == length && !is_latest;
}

static bool parse_number(const char *text, size_t length, uint64_t *number) {
    errno = 0;
    *number = strtoull(text, NULL, 10);
    return length > 0 && strspn(text, "0123456789") == length && errno == 0;
}

static sv_status parse_ref(const char *text, parsed_ref *ref) {
    static const char spaces[] = " \t\r\n";
    static const char back[] = "latest~";
    const size_t back_length = sizeof back - 1;
    const char *start = text + strspn(text, spaces);
    size_t length = strlen(start);
    while (length > 0 && strchr(spaces, start[length - 1]))
        length--;

    *ref = (parsed_ref){.kind = BACK};
    if (length == back_length - 1 && strncasecmp(start, back, length) == 0)
        return SV_OK;
    if (strncasecmp(start, back, back_length) == 0 &&
        parse_number(start + back_length, length - back_length, &ref->number))
        return SV_OK;
    ref->kind = STEP;
    if (parse_number(start, length, &ref->number))
        return SV_OK;
    if (start[0] == '@' && length > 1 &&
        strspn(start + 1, "0123456789abcdefABCDEF") == length - 1) {
        *ref = (parsed_ref){.kind = PREFIX, .prefix = start + 1, .prefix_length = length - 1};
        return SV_OK;
    }
    *ref = (parsed_ref){.kind = TAG, .prefix = start, .prefix_length = length};
    if (sv_is_tag_name(start, length))
        return SV_OK;
    return sv_fail(
        SV_ERR_INVALID,
        "\"%s\" does not name a checkpoint. Use latest, latest~N, a step number, a tag, or @ "
        "and the start of an id.",
        text);
}

static bool matches(const parsed_ref *ref, const sv_summary *summary, uint64_t seen) {
    if (ref->kind == PREFIX)
        return strncasecmp(summary->id, ref->prefix, ref->prefix_length) == 0;
    return ref->number == (ref->kind == STEP ? (uint64_t)summary->step : seen);
}

static sv_status search(sv_history *history, const char *text, const parsed_ref *ref,
                        sv_entry *entry) {
    const char *location = history->store->location;
    uint64_t seen = 0;
    for (;; seen++) {
        const sv_history_item *item;
        SV_TRY(sv_history_next(history, &item));
        if (!item)
            break;
        if (!matches(ref, &item->summary, seen))
            continue;
        if (sv_entry_is_commit(entry))
            return sv_fail(SV_ERR_INVALID, "%s is ambiguous: it starts both %s and %s", text,
                           entry->checkpoint.id, item->summary.id);
        sv_history_take_entry(history, entry);
        if (ref->kind != PREFIX || ref->prefix_length >= UNIQUE_PREFIX_DIGITS)
            break;
    }
    if (sv_entry_is_commit(entry))
        return SV_OK;
    if (seen == 0)
        return sv_fail(SV_ERR_NOT_FOUND, "%s has no checkpoint", location);
    return sv_fail(SV_ERR_NOT_FOUND,
                   "%s has no checkpoint %s%s among the %" PRIu64 "%s. See: stepvault log --all %s",
                   location, ref->kind == STEP ? "of step " : "", text, seen,
                   ref->kind == PREFIX ? " that it holds" : " on its current line of history",
                   location);
}

static sv_status find_tag(const sv_history *history, const parsed_ref *ref, sv_entry *entry) {
    const json_t *tags = json_object_get(history->entry.standing, SV_STANDING_TAGS);
    const json_t *sequence = json_object_getn(tags, ref->prefix, ref->prefix_length);
    if (sequence)
        return sv_log_read(history->store, (uint64_t)json_integer_value(sequence), NULL, entry);
    return sv_fail(SV_ERR_NOT_FOUND,
                   "\"%.*s\" does not name a checkpoint: %s has no such tag. Use latest, latest~N, "
                   "a step number, a tag, or @ and the start of an id.",
                   (int)ref->prefix_length, ref->prefix, history->store->location);
}

sv_status sv_resolve(sv_store *store, const char *text, sv_entry *entry, uint64_t *epoch) {
    *entry = (sv_entry){0};
    text = text ? text : "latest";
    parsed_ref ref;
    SV_TRY(parse_ref(text, &ref));
    sv_history *history;
    SV_TRY(sv_history_open(store, ref.kind == PREFIX, &history));
    sv_status status =
        ref.kind == TAG ? find_tag(history, &ref, entry) : search(history, text, &ref, entry);
    if (status == SV_OK && epoch && entry->sequence == history->latest)
        *epoch = history->epoch;
    sv_history_free(history);
    return status;
}
