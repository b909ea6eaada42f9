#include "recovery/supervise/attempt.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "recovery/supervise/warden.h"

enum { START_PATIENCE = 3 /* hang timeouts */, UNKILLABLE_MS = 60000 };

typedef struct minder {
    sv_journal *journal;
    sv_attempt *attempt;
    sv_warden warden;
    int64_t alive_ms; /* when it last showed life */
    int64_t ended_ms; /* when we began to end it; 0 until then */
    bool asked_to_stop, warned;
} minder;

uint32_t sv_stop_requests(const sv_supervisor_options *options) {
    return options->stop_requests ? options->stop_requests(options->context) : 0;
}

static char *fill_in(sv_arena *arena, const char *word, const char *ranks) {
    sv_buffer out = {0};
    for (const char *at; (at = strstr(word, SV_RANKS_PLACEHOLDER));) {
        sv_buffer_append(&out, word, (size_t)(at - word));
        sv_buffer_append(&out, ranks, strlen(ranks));
        word = at + strlen(SV_RANKS_PLACEHOLDER);
    }
    sv_buffer_append(&out, word, strlen(word) + 1);
    char *copy = sv_buffer_status(&out) == SV_OK ? sv_arena_copy(arena, out.data, out.size) : NULL;
    sv_buffer_free(&out);
    return copy;
}

static sv_status launch(minder *m, uint32_t ranks, sv_arena *arena) {
    const sv_supervisor_options *options = m->journal->options;
    char number[16];
    (void)snprintf(number, sizeof number, "%u", ranks);
    size_t count = 0;
    while (options->command[count])
        count++;
    char **words = (char **)sv_arena_alloc(arena, count + 1, sizeof *words);
    if (!words)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        words[i] = fill_in(arena, options->command[i], number);
        if (!words[i])
            return SV_ERR_NO_MEMORY;
    }
    return sv_warden_start(&m->warden, words, (int64_t)(options->grace_s * 1000));
}

static void listen_to_heart(minder *m) {
    sv_heartbeat beat;
    sv_status status = sv_heartbeat_read(m->journal->store, &beat);
    /* A job that is training well is not ended because the storage is away. */
    if (status != SV_OK && status != SV_ERR_CORRUPT) {
        m->alive_ms = sv_monotonic_ms();
        sv_error_prefix("a hang would go unnoticed");
        if (!m->warned)
            sv_warn_of_error(m->journal->store);
        m->warned = true;
    } else if (beat.serial != 0 && beat.serial != m->attempt->beat.serial) {
        m->attempt->beat = beat;
        m->alive_ms = sv_monotonic_ms();
        m->journal->tally.has_heartbeat = 1;
    }
}

static bool is_hung(const minder *m) {
    const sv_supervisor_options *o = m->journal->options;
    double silent_s = (double)(sv_monotonic_ms() - m->alive_ms) / 1000;
    if (m->attempt->beat.serial != 0)
        return silent_s > o->hang_timeout_s;
    if (o->start_timeout_s > 0)
        return silent_s > o->start_timeout_s;
    return m->journal->tally.has_heartbeat && silent_s > START_PATIENCE * o->hang_timeout_s;
}

/* Through a switch, since a launcher that gets a signal kills its ranks before they can save. */
static bool ask_to_stop(minder *m) {
    if (m->asked_to_stop)
        return true;
    /* Without a heartbeat it has no watch, or nothing to save yet. */
    if (m->attempt->beat.serial == 0)
        return false;
    m->asked_to_stop = sv_switch_set(m->journal->store, SV_SWITCH_STOP, true) == SV_OK;
    if (m->asked_to_stop)
        sv_journal_add(m->journal, "stopping",
                       "asking the job to save and exit. Ctrl-C now ends it at once");
    else
        sv_warn_of_error(m->journal->store);
    return m->asked_to_stop;
}

static void look_after(minder *m) {
    uint32_t requests = sv_stop_requests(m->journal->options);
    listen_to_heart(m);
    m->attempt->hung = is_hung(m);
    m->attempt->cut_short = requests > 1 || (requests == 1 && !ask_to_stop(m));
    if (m->attempt->hung || m->attempt->cut_short) {
        sv_warden_end(&m->warden);
        m->ended_ms = sv_monotonic_ms();
    }
}

static sv_status wait_for_end(minder *m) {
    int64_t longest_ms = (int64_t)(m->journal->options->grace_s * 1000) + UNKILLABLE_MS;
    m->alive_ms = sv_monotonic_ms();
    while (!sv_warden_poll(&m->warden, sv_control_poll_ms(m->journal->store))) {
        if (m->ended_ms == 0)
            look_after(m);
        else if (sv_monotonic_ms() - m->ended_ms > longest_ms)
            return sv_fail(SV_ERR_IO,
                           "a child of process %d outlives SIGKILL. It is stuck in a driver or a "
                           "file system: take this machine out of service.",
                           m->warden.process);
    }
    SV_TRY(sv_warden_finish(&m->warden, &m->attempt->wait_status));
    listen_to_heart(m);
    return SV_OK;
}

/* An operator's stop switch stays for the next attempt, if this one died before it could obey. */
static sv_status clear_messages(const minder *m) {
    SV_TRY(sv_heartbeat_remove(m->journal->store));
    return m->asked_to_stop ? sv_switch_set(m->journal->store, SV_SWITCH_STOP, false) : SV_OK;
}

sv_status sv_attempt_run(sv_journal *journal, uint32_t ranks, sv_attempt *attempt) {
    *attempt = (sv_attempt){0};
    minder m = {.journal = journal, .attempt = attempt};
    sv_arena arena = {0};
    SV_TRY(clear_messages(&m));
    sv_status status = launch(&m, ranks, &arena);
    sv_arena_free(&arena);
    SV_TRY(status);

    char size[32] = "";
    if (ranks > 0)
        (void)snprintf(size, sizeof size, ", on %u rank%s", ranks, ranks == 1 ? "" : "s");
    int64_t start_ms = sv_monotonic_ms();
    journal->tally.attempts++;
    journal->tally.running = 1;
    sv_journal_add(journal, "start", "attempt %" PRId64 "%s", journal->tally.attempts, size);
    SV_TRY(wait_for_end(&m));
    journal->tally.running = 0;
    journal->tally.running_ms += sv_monotonic_ms() - start_ms;
    if (clear_messages(&m) != SV_OK)
        sv_warn_of_error(journal->store);
    return SV_OK;
}
