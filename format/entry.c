#include "format/entry.h"

#include <math.h>
#include <string.h>

#include "format/json.h"
#include "format/part.h"
#include "format/text.h"

#define SIGNATURE_START ",\"signature\":\""
#define SIGNATURE_END "\"}\n"

enum {
    HASH_LINE_BYTES = SV_ID_TEXT_SIZE,
    SIGNATURE_DIGITS = 2 * SV_SIGNATURE_BYTES,
    SIGNATURE_TAIL_BYTES = sizeof SIGNATURE_START - 1 + SIGNATURE_DIGITS + sizeof SIGNATURE_END - 1
};

bool sv_entry_is_commit(const sv_entry *entry) {
    return entry->checkpoint.id[0] != '\0';
}

/* JSON has no numbers for these. */
static json_t *encode_real(double value) {
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

static json_t *encode_commit(const sv_entry *entry) {
    const sv_summary *summary = &entry->checkpoint;
    json_t *metrics = json_object();
    for (size_t i = 0; i < summary->metric_count && metrics; i++) {
        const sv_metric *metric = &summary->metrics[i];
        if (json_object_set_new(metrics, metric->name, encode_real(metric->value)) != 0) {
            json_decref(metrics);
            return NULL;
        }
    }
    return json_pack("{ss sI ss sI sI sI sI so}", "id", summary->id, "step",
                     (json_int_t)summary->step, "parent", summary->parent, "parent_sequence",
                     (json_int_t)entry->parent_sequence, "ranks", (json_int_t)summary->ranks,
                     "logical_bytes", (json_int_t)summary->logical_bytes, "stored_bytes",
                     (json_int_t)summary->stored_bytes, "metrics", metrics);
}

static int append_json(const char *text, size_t size, void *out) {
    sv_buffer_append(out, text, size);
    return 0;
}

static void write_hash_line(const sv_digest *hash, char *line) {
    sv_hex_encode(hash->bytes, sizeof hash->bytes, line);
    line[HASH_LINE_BYTES - 1] = '\n';
}

/* The signature is the line's last key, so what it covers is found without parsing. */
static sv_status hash_signed_part(const uint8_t *line, size_t line_bytes, sv_entry *entry) {
    return entry->is_signed
               ? sv_sha256(line, line_bytes - SIGNATURE_TAIL_BYTES, &entry->signed_hash)
               : SV_OK;
}

static json_t *encode_signature(const sv_entry *entry) {
    char hex[SIGNATURE_DIGITS + 1];
    sv_hex_encode(entry->signature, sizeof entry->signature, hex);
    return json_string(hex);
}

static sv_status decode_signature(const uint8_t *line, size_t line_bytes, sv_entry *entry) {
    if (line_bytes <= SIGNATURE_TAIL_BYTES)
        return SV_OK;
    const char *tail = (const char *)line + line_bytes - SIGNATURE_TAIL_BYTES;
    const char *digits = tail + strlen(SIGNATURE_START);
    entry->is_signed = !memcmp(tail, SIGNATURE_START, strlen(SIGNATURE_START)) &&
                       !memcmp(digits + SIGNATURE_DIGITS, SIGNATURE_END, strlen(SIGNATURE_END)) &&
                       sv_hex_decode(digits, entry->signature, sizeof entry->signature);
    return hash_signed_part(line, line_bytes, entry);
}

sv_status sv_entry_encode(sv_entry *entry, sv_buffer *out) {
    char hex[SV_ID_TEXT_SIZE];
    sv_hex_encode(entry->previous.bytes, sizeof entry->previous.bytes, hex);
    json_t *root =
        json_pack("{si sI ss ss sI sI sI sO* sO*}", "format", SV_FORMAT_VERSION, "sequence",
                  (json_int_t)entry->sequence, "previous", hex, "kind", entry->kind, "time_ms",
                  (json_int_t)entry->time_ms, "latest", (json_int_t)entry->latest, "epoch",
                  (json_int_t)entry->epoch, "standing", entry->standing, "details", entry->details);
    size_t start = out->size;
    out->failed |= !root ||
                   (sv_entry_is_commit(entry) &&
                    json_object_set_new(root, "checkpoint", encode_commit(entry)) != 0) ||
                   (entry->is_signed &&
                    json_object_set_new(root, "signature", encode_signature(entry)) != 0) ||
                   json_dump_callback(root, append_json, out, JSON_COMPACT) != 0;
    json_decref(root);
    sv_buffer_append(out, "\n", 1);
    SV_TRY(sv_buffer_status(out));
    SV_TRY(sv_sha256(out->data + start, out->size - start, &entry->hash));
    SV_TRY(hash_signed_part(out->data + start, out->size - start, entry));
    write_hash_line(&entry->hash, hex);
    sv_buffer_append(out, hex, HASH_LINE_BYTES);
    if (out->size - start > SV_MAX_ENTRY_BYTES)
        return sv_fail(SV_ERR_INVALID, "the log entry would pass its limit of 32 MiB");
    return sv_buffer_status(out);
}

static sv_status fail_malformed(void) {
    return sv_fail(SV_ERR_CORRUPT, "malformed log entry");
}

static bool parse_digest(const char *text, sv_digest *digest) {
    return strlen(text) == SV_ID_TEXT_SIZE - 1 &&
           sv_hex_decode(text, digest->bytes, sizeof digest->bytes);
}

static sv_status decode_metrics(json_t *object, sv_entry *entry) {
    sv_metric *metrics = sv_arena_alloc(&entry->arena, json_object_size(object), sizeof *metrics);
    if (!metrics)
        return SV_ERR_NO_MEMORY;
    entry->checkpoint.metrics = metrics;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const json_t *value = json_object_iter_value(at);
        sv_metric *metric = &metrics[entry->checkpoint.metric_count++];
        metric->name = sv_arena_text(&entry->arena, json_object_iter_key(at));
        if (!metric->name)
            return SV_ERR_NO_MEMORY;
        metric->value = json_is_string(value) ? strtod(json_string_value(value), NULL)
                                              : json_number_value(value);
    }
    return SV_OK;
}

static sv_status decode_commit(json_t *commit, sv_entry *entry) {
    const char *id;
    const char *parent;
    json_int_t step, parent_sequence, ranks, logical, stored;
    json_t *metrics;
    sv_digest unused;
    SV_TRY(sv_json_unpack(commit, "{ss sI ss sI sI sI sI so}", "id", &id, "step", &step, "parent",
                          &parent, "parent_sequence", &parent_sequence, "ranks", &ranks,
                          "logical_bytes", &logical, "stored_bytes", &stored, "metrics", &metrics));
    if (!parse_digest(id, &unused) || (*parent && !parse_digest(parent, &unused)) ||
        (step | logical | stored) < 0 || (uint64_t)parent_sequence >= entry->sequence ||
        ranks < 1 || ranks > SV_MAX_RANKS)
        return fail_malformed();
    entry->parent_sequence = (uint64_t)parent_sequence;
    entry->checkpoint = (sv_summary){.step = step,
                                     .time_ms = entry->time_ms,
                                     .ranks = (uint32_t)ranks,
                                     .logical_bytes = (uint64_t)logical,
                                     .stored_bytes = (uint64_t)stored};
    memcpy(entry->checkpoint.id, id, SV_ID_TEXT_SIZE);
    memcpy(entry->checkpoint.parent, parent, strlen(parent));
    return decode_metrics(metrics, entry);
}

static sv_status decode_fields(json_t *root, sv_entry *entry) {
    const char *previous;
    const char *kind;
    json_int_t sequence, time_ms, latest, epoch;
    SV_TRY(sv_json_unpack(root, "{sI ss ss sI sI sI}", "sequence", &sequence, "previous", &previous,
                          "kind", &kind, "time_ms", &time_ms, "latest", &latest, "epoch", &epoch));
    if (!parse_digest(previous, &entry->previous) || (sequence | latest | epoch) < 0 ||
        latest > sequence || epoch > sequence)
        return fail_malformed();
    entry->sequence = (uint64_t)sequence;
    entry->time_ms = time_ms;
    entry->latest = (uint64_t)latest;
    entry->epoch = (uint64_t)epoch;
    entry->standing = json_incref(json_object_get(root, "standing"));
    entry->details = json_incref(json_object_get(root, "details"));
    if ((entry->standing && !json_is_object(entry->standing)) ||
        (entry->details && !json_is_object(entry->details)))
        return fail_malformed();
    entry->kind = sv_arena_text(&entry->arena, kind);
    if (!entry->kind)
        return SV_ERR_NO_MEMORY;
    json_t *commit = json_object_get(root, "checkpoint");
    return commit ? decode_commit(commit, entry) : SV_OK;
}

static sv_status check_hash(sv_view bytes, size_t line_bytes, sv_entry *entry) {
    char expected[HASH_LINE_BYTES];
    SV_TRY(sv_sha256(bytes.data, line_bytes, &entry->hash));
    write_hash_line(&entry->hash, expected);
    if (bytes.size - line_bytes != HASH_LINE_BYTES ||
        memcmp(bytes.data + line_bytes, expected, HASH_LINE_BYTES) != 0)
        return sv_fail(SV_ERR_CORRUPT, "hash mismatch");
    return SV_OK;
}

sv_status sv_entry_decode(sv_view bytes, sv_entry *entry) {
    *entry = (sv_entry){0};
    const uint8_t *line_end = bytes.size ? memchr(bytes.data, '\n', bytes.size) : NULL;
    if (!line_end)
        return sv_fail(SV_ERR_CORRUPT, "the log entry is cut short");
    size_t line_bytes = (size_t)(line_end - bytes.data) + 1;
    json_t *root;
    SV_TRY(sv_json_parse((sv_view){bytes.data, line_bytes}, JSON_REJECT_DUPLICATES, &root));
    /* The version comes first, since a later format may be hashed in another way. */
    json_int_t version = json_integer_value(json_object_get(root, "format"));
    sv_status status = version > SV_FORMAT_VERSION ? sv_fail_newer_format((uint64_t)version)
                                                   : check_hash(bytes, line_bytes, entry);
    if (status == SV_OK)
        status = version == SV_FORMAT_VERSION ? decode_fields(root, entry) : fail_malformed();
    json_decref(root);
    return status == SV_OK ? decode_signature(bytes.data, line_bytes, entry) : status;
}

void sv_entry_free(sv_entry *entry) {
    json_decref(entry->standing);
    json_decref(entry->details);
    sv_arena_free(&entry->arena);
    *entry = (sv_entry){0};
}
