#include "store/load/share.h"

#include <string.h>

#include "store/crew.h"
#include "store/load/teams.h"
#include "store/load/window.h"

/* A slice is what one rank reads at a time, and one message. */
#define SLICE_BYTES ((size_t)32 << 20)
#define BUFFER_BYTES (SLICE_BYTES + SV_CHUNK_BYTES + sizeof(sv_fingerprint))
/* A window's pages are slow to fault in, so less of it is used. */
#define NEARBY_SLICE_BYTES ((size_t)8 << 20)
enum { MOST_NEARBY = 16 };

typedef struct entry {
    const sv_fetch *fetch;
    const sv_seat *seat;
    uint32_t size;
    uint32_t offset; /* in its slice, of its bytes and then their checksum */
    bool delivered;
} entry;

typedef struct slice {
    entry *first, *end;
    uint8_t *buffer;
    uint8_t is_present; /* false if its reader has failed */
} slice;

typedef struct sharing {
    sv_crew crew; /* it keeps this rank's failure */
    const sv_fetch_sink *sink;
    size_t count;
    entry *entries; /* by team */
    entry **slice_starts;
    sv_fetch *batch;
    sv_pages buffers;
    sv_arena arena;
    atomic_bool garbled;
    /* If a whole team is on one machine, slices stay in their readers' windows: */
    bool nearby;
    sv_window window;
    sv_pages views[MOST_NEARBY]; /* by position */
    /* The step that is under way: */
    pthread_t caller;
    const sv_seat *seat;
    slice held, coming;
    bool passes_on;
    atomic_size_t next_to_deliver;
} sharing;

static sv_fingerprint checksum_of(const entry *one, const uint8_t *bytes) {
    uint64_t seed;
    memcpy(&seed, one->fetch->chunk->id.bytes, sizeof seed);
    return sv_fingerprint_of(bytes, one->size, seed ^ one->fetch->leaves);
}

static size_t room_for(const entry *one) {
    return one->size + sizeof(sv_fingerprint);
}

static void note_failure(sharing *s, sv_status status) {
    sv_failure_keep(&s->crew.failure, status);
    if (status != SV_OK)
        s->crew.stopped = true;
}

static void keep_chunk(void *context, const sv_fetch *fetch, const uint8_t *leaves) {
    const sharing *s = context;
    const entry *one = &s->entries[fetch->tag];
    sv_fingerprint checksum = checksum_of(one, leaves);
    memcpy(s->held.buffer + one->offset, leaves, one->size);
    memcpy(s->held.buffer + one->offset + one->size, &checksum, sizeof checksum);
}

static sv_status pass_on_damage(void *context, const sv_fetch *fetch) {
    const sharing *s = context;
    return s->sink->damaged(s->sink->context, s->entries[fetch->tag].fetch);
}

static void read_slice(sharing *s) {
    size_t count = 0;
    for (const entry *one = s->held.first; one < s->held.end; one++)
        s->batch[count++] =
            (sv_fetch){one->fetch->chunk, one->fetch->leaves, (size_t)(one - s->entries)};
    sv_fetch_sink sink = {keep_chunk, pass_on_damage, s, .quiet = true};
    if (!s->crew.stopped)
        note_failure(s, sv_fetch_all(s->crew.store, s->batch, count, &sink));
    s->held.is_present = count > 0 && !s->crew.stopped;
}

/* Sends a message to the next rank and receives one from the previous; either may be empty. Sends
 * may block, so every other rank receives first. */
static void pass(sharing *s, const void *out, size_t out_size, void *in, size_t in_size) {
    sv_ranks *ranks = &s->crew.store->ranks;
    const sv_group *group = &ranks->group;
    for (uint32_t turn = 0; turn < 2 && ranks->broken.status == SV_OK; turn++) {
        bool sends = turn == s->seat->position % 2;
        uint32_t peer = sends ? s->seat->next : s->seat->previous;
        if ((sends ? out_size : in_size) > 0 &&
            (sends ? group->send(group->context, peer, out, out_size)
                   : group->receive(group->context, peer, in, in_size)) != SV_OK)
            sv_failure_keep(
                &ranks->broken,
                sv_fail_within(SV_ERR_GROUP, "rank %u lost rank %u in load", group->rank, peer));
    }
}

static size_t bytes_of(const slice *part) {
    return part->is_present ? part->end[-1].offset + room_for(&part->end[-1]) : 0;
}

static void exchange(sharing *s) {
    slice *out = &s->held;
    slice *in = &s->coming;
    pass(s, &out->is_present, out->first < out->end, &in->is_present, in->first < in->end);
    if (!s->nearby)
        pass(s, out->buffer, bytes_of(out), in->buffer, bytes_of(in));
}

static uint32_t position_before(const sv_seat *seat, uint32_t steps) {
    return (seat->position + seat->size - steps) % seat->size;
}

/* Whether it holds on every member. None returns before all have called. */
static bool holds_on_all(sharing *s, bool holds) {
    uint8_t so_far = holds;
    for (uint32_t step = 1; step < s->seat->size; step++) {
        uint8_t heard = 0;
        pass(s, &so_far, 1, &heard, 1);
        so_far &= heard;
    }
    return so_far;
}

static bool view_windows(sharing *s) {
    if (s->seat->size > MOST_NEARBY)
        return false;
    if (!s->window.pages.data)
        sv_window_open(&s->window, 2 * BUFFER_BYTES);
    sv_window_address address = s->window.address;
    bool sees_all = true;
    for (uint32_t step = 1; step < s->seat->size; step++) {
        sv_window_address heard = {0};
        sv_pages *view = &s->views[position_before(s->seat, step)];
        pass(s, &address, sizeof address, &heard, sizeof heard);
        address = heard;
        sv_window_view(&address, 2 * BUFFER_BYTES, view);
        sees_all &= view->data != NULL;
    }
    return holds_on_all(s, sees_all);
}

/* The calling thread talks, while the others deliver the slice that it sends. */
static sv_status work(sv_crew *crew) {
    sharing *s = crew->context;
    if (s->passes_on && pthread_equal(pthread_self(), s->caller))
        exchange(s);
    size_t count = s->held.is_present ? (size_t)(s->held.end - s->held.first) : 0;
    uint32_t bytes = 0;
    for (size_t i; sv_crew_advance(crew, bytes) && (i = s->next_to_deliver++) < count;) {
        entry *one = &s->held.first[i];
        const uint8_t *leaves = s->held.buffer + one->offset;
        sv_fingerprint checksum = checksum_of(one, leaves);
        one->delivered = memcmp(&checksum, leaves + one->size, sizeof checksum) == 0;
        if (one->delivered)
            s->sink->deliver(s->sink->context, one->fetch, leaves);
        else
            s->garbled = true;
        bytes = one->size;
    }
    return SV_OK;
}

/* Every member cuts alike. Returns the number of slices. */
static size_t cut_slices(sharing *s, entry *first, entry *end) {
    uint64_t total = 0;
    for (const entry *one = first; one < end; one++)
        total += room_for(one);
    uint64_t rounds =
        1 + total / first->seat->size / (s->nearby ? NEARBY_SLICE_BYTES : SLICE_BYTES);
    uint64_t enough = 1 + total / first->seat->size / rounds;
    size_t count = 0;
    size_t used = enough;
    for (entry *one = first; one < end; one++) {
        if (used >= enough) {
            s->slice_starts[count++] = one;
            used = 0;
        }
        one->offset = (uint32_t)used;
        used += room_for(one);
    }
    s->slice_starts[count] = end;
    return count;
}

/* The slice that arrives after `step` steps of a lap. Laps take turns between a window's halves: a
 * rank that has heard of all slices of a lap knows that everyone is done with the lap before. */
static slice slice_at(const sharing *s, size_t lap, uint32_t step, size_t count) {
    uint32_t reader = position_before(s->seat, step);
    size_t index = lap * s->seat->size + reader;
    const sv_pages *window =
        reader == s->seat->position ? &s->window.pages : &s->views[reader % MOST_NEARBY];
    uint8_t *buffer = s->nearby ? window->data + lap % 2 * BUFFER_BYTES
                                : s->buffers.data + step % 2 * BUFFER_BYTES;
    return (slice){s->slice_starts[SV_MIN(index, count)], s->slice_starts[SV_MIN(index + 1, count)],
                   buffer, false};
}

static void run_ring(sharing *s, entry *first, entry *end) {
    const sv_seat *seat = s->seat = first->seat;
    const sv_failure *broken = &s->crew.store->ranks.broken;
    s->nearby = view_windows(s);
    size_t count = cut_slices(s, first, end);
    for (size_t lap = 0; lap * seat->size < count && broken->status == SV_OK; lap++) {
        s->held = slice_at(s, lap, 0, count);
        read_slice(s);
        for (uint32_t step = 1; step <= seat->size && broken->status == SV_OK; step++) {
            s->coming = slice_at(s, lap, step, count);
            s->passes_on = step < seat->size;
            s->next_to_deliver = 0;
            if (s->held.first < s->held.end)
                (void)sv_crew_run(&s->crew);
            else if (s->passes_on)
                exchange(s);
            s->held = s->coming;
        }
    }
    /* The next ring must not write to a window that is still being read. */
    if (s->nearby)
        (void)holds_on_all(s, true);
    for (size_t i = 0; i < MOST_NEARBY; i++)
        sv_pages_unmap(&s->views[i]);
}

/* Those that only this rank wants, or else those that did not arrive. */
static void read_alone(sharing *s, bool shared) {
    size_t count = 0;
    for (const entry *one = s->entries; one < s->entries + s->count; one++) {
        if ((one->seat->size > 1) == shared && !one->delivered)
            s->batch[count++] = *one->fetch;
    }
    if (!s->crew.stopped)
        note_failure(s, sv_fetch_all(s->crew.store, s->batch, count, s->sink));
}

static int by_team(const void *a, const void *b) {
    const entry *one = a;
    const entry *other = b;
    if (one->seat->team != other->seat->team)
        return one->seat->team < other->seat->team ? -1 : 1;
    return (one->fetch > other->fetch) - (one->fetch < other->fetch);
}

/* All ranks take their teams in the same order, so none waits for one that waits for it. */
static sv_status run_teams(sharing *s) {
    sv_store *store = s->crew.store;
    qsort(s->entries, s->count, sizeof(entry), by_team);
    entry *end = s->entries + s->count;
    for (const entry *one = s->entries; one < end; one++)
        s->crew.total_bytes += one->seat->size > 1 ? one->size : 0;
    for (entry *first = s->entries, *next = first; first < end; first = next) {
        while (next < end && next->seat->team == first->seat->team)
            next++;
        if (first->seat->size > 1)
            run_ring(s, first, next);
    }
    SV_TRY(sv_failure_raise(&store->ranks.broken));
    if (s->garbled)
        sv_warn(store,
                "rank %u got damaged bytes from other ranks, and reads those from the store "
                "instead. Check the network and the memory of the machines.",
                store->ranks.group.rank);
    read_alone(s, true);
    read_alone(s, false);
    return sv_failure_raise(&s->crew.failure);
}

/* A tensor's key stands for all its fetches. */
typedef struct keys {
    sv_fingerprint *items;
    size_t count;
    sv_seat *seats;
} keys;

/* Takes all the memory that is needed, so that no rank drops out of a ring for lack of it. */
static sv_status prepare(sharing *s, const sv_wants *wants, keys *k) {
    size_t *key_numbers = sv_arena_alloc(&s->arena, wants->tensor_count, sizeof *key_numbers);
    k->items = sv_arena_alloc(&s->arena, wants->tensor_count, sizeof *k->items);
    k->seats = sv_arena_alloc(&s->arena, wants->tensor_count, sizeof *k->seats);
    s->entries = sv_arena_alloc(&s->arena, s->count, sizeof *s->entries);
    s->slice_starts = sv_arena_alloc(&s->arena, s->count + 1, sizeof(entry *));
    s->batch = sv_arena_alloc(&s->arena, s->count, sizeof *s->batch);
    if (!key_numbers || !k->items || !k->seats || !s->entries || !s->slice_starts || !s->batch)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < s->count; i++) {
        const sv_fetch *fetch = &wants->fetches[i];
        size_t *number = &key_numbers[wants->tensor_of(s->sink->context, fetch)];
        if (*number == 0)
            *number = ++k->count;
        sv_fingerprint *key = &k->items[*number - 1];
        sv_fingerprint chain[] = {
            *key, sv_fingerprint_of(fetch->chunk, sizeof *fetch->chunk, fetch->leaves)};
        *key = sv_fingerprint_of(chain, sizeof chain, 0);
        s->entries[i] = (entry){.fetch = fetch,
                                .seat = &k->seats[*number - 1],
                                .size = sv_leaves_size(fetch->chunk->chunk_bytes, fetch->leaves)};
    }
    return sv_pages_reserve(&s->buffers, 2 * BUFFER_BYTES);
}

sv_status sv_fetch_together(sv_store *store, sv_status prepared, const sv_wants *wants,
                            const sv_fetch_sink *sink, bool *agreed) {
    sharing s = {.crew = {SV_CREW_INIT, .store = store, .work = work, .context = &s},
                 .sink = sink,
                 .count = wants->count,
                 .caller = pthread_self()};
    keys k = {0};
    bool shares = store->ranks.group.size > 1 && !store->options.read_alone && prepared == SV_OK;
    sv_status status = shares ? prepare(&s, wants, &k) : prepared;
    shares = shares && status == SV_OK;
    status = sv_teams_find(&store->ranks, status, k.items, k.count, k.seats);
    *agreed = status != SV_OK;
    if (status == SV_OK)
        status = shares ? run_teams(&s) : sv_fetch_all(store, wants->fetches, wants->count, sink);
    sv_window_close(&s.window);
    sv_pages_unmap(&s.buffers);
    sv_arena_free(&s.arena);
    return status;
}
