#include "recovery/supervise/journal.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Past the first size, the older half is dropped. */
enum { KEPT_BYTES = 1 << 20, MOST_BYTES = 2 * KEPT_BYTES };

#define FIELD(name)                                                                                \
    { #name, offsetof(sv_tally, name) }

static const struct {
    const char *name;
    size_t offset;
} fields[] = {FIELD(attempts),   FIELD(running),       FIELD(failures),     FIELD(fruitless),
              FIELD(running_ms), FIELD(has_heartbeat), FIELD(rewinds),      FIELD(gave_up),
              FIELD(level),      FIELD(rewound_to),    FIELD(trouble_until)};

static int64_t *field_of(sv_tally *tally, size_t index) {
    return (int64_t *)((char *)tally + fields[index].offset);
}

static sv_status read_tally(sv_journal *journal) {
    const char *text = (const char *)journal->lines.data;
    size_t end = journal->lines.size;
    while (end > 0 && (text[end - 1] == '\n' || text[end - 1] == '\r'))
        end--;
    if (end == 0)
        return SV_OK;
    const char *newline = memrchr(text, '\n', end), *start = newline ? newline + 1 : text;
    json_t *line = json_loadb(start, end - (size_t)(start - text), 0, NULL);
    bool sound = true;
    for (size_t i = 0; i < SV_COUNT_OF(fields); i++) {
        const json_t *number = json_object_get(json_object_get(line, "tally"), fields[i].name);
        int64_t value = *field_of(&journal->tally, i) = json_integer_value(number);
        sound = sound && json_is_integer(number) && value >= 0 && value < INT64_MAX - INT32_MAX;
    }
    json_decref(line);
    if (sound)
        return SV_OK;
    return sv_fail(SV_ERR_INVALID,
                   "the last line of %s/" SV_JOURNAL_NAME " is damaged, so earlier attempts cannot "
                   "be counted. Start with --fresh.",
                   journal->store->location);
}

sv_status sv_journal_open(sv_journal *journal, sv_store *store,
                          const sv_supervisor_options *options) {
    *journal = (sv_journal){.store = store, .options = options};
    sv_buffer *lines = &journal->lines;
    sv_status status = store->backend->get(store->backend, SV_JOURNAL_NAME, MOST_BYTES, lines);
    if (status != SV_OK) {
        lines->size = 0;
        return status == SV_ERR_NOT_FOUND ? SV_OK : status;
    }
    if (lines->size > 0 && lines->data[lines->size - 1] != '\n')
        sv_buffer_append(lines, "\n", 1);
    return options->fresh ? SV_OK : read_tally(journal);
}

void sv_journal_close(sv_journal *journal) {
    sv_buffer_free(&journal->lines);
}

static void drop_old_lines(sv_buffer *lines) {
    if (lines->size <= KEPT_BYTES)
        return;
    const uint8_t *end = lines->data + lines->size;
    const uint8_t *newline = memchr(end - KEPT_BYTES / 2, '\n', KEPT_BYTES / 2);
    lines->size = newline ? (size_t)(end - newline - 1) : 0;
    memmove(lines->data, end - lines->size, lines->size);
}

static sv_status record(sv_journal *journal, const char *event, const char *message) {
    json_t *tally = json_object();
    bool failed = false;
    for (size_t i = 0; i < SV_COUNT_OF(fields); i++)
        failed |= json_object_set_new(tally, fields[i].name,
                                      json_integer(*field_of(&journal->tally, i))) != 0;
    json_t *line = json_pack("{sI ss ss so}", "time_ms", (json_int_t)sv_wall_clock_ms(), "event",
                             event, "message", message, "tally", tally);
    char *text = failed ? NULL : json_dumps(line, 0);
    json_decref(line);
    if (!text)
        return sv_fail_memory();
    drop_old_lines(&journal->lines);
    sv_buffer_append(&journal->lines, text, strlen(text));
    sv_buffer_append(&journal->lines, "\n", 1);
    free(text);
    SV_TRY(sv_buffer_status(&journal->lines));
    sv_backend *backend = journal->store->backend;
    sv_object file = {SV_JOURNAL_NAME, sv_buffer_view(&journal->lines)};
    return backend->put(backend, &file, 1, SV_PUT_REPLACE);
}

void sv_journal_add(sv_journal *journal, const char *event, const char *format, ...) {
    char raw[SV_ERROR_BYTES], message[SV_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    sv_printable(raw, message, sizeof message);
    if (record(journal, event, message) != SV_OK) {
        sv_error_prefix("the next supervisor will not know of this event");
        sv_warn_of_error(journal->store);
    }
    if (journal->options->say)
        journal->options->say(journal->options->context, message);
}
