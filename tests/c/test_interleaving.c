/* Writers, readers, collectors, a tagger and a copier on one store, interleaved by seed. The build
 * wraps the protocol's checks, so that each can be taken out to show that the test would notice.
 * $STEPVAULT_SCHEDULES sets the number of schedules. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "store/checkpoint.h"
#include "store/places.h"
#include "support/layers.h"
#include "support/stage.h"
#include "support/stores.h"

enum { SCHEDULES = 90, MOST_SCHEDULES_TO_NOTICE = 3000, TURNS = 5, ARCHIVED_STEP = 500 };

typedef enum removed_check {
    NO_CHECK,
    FENCE,
    LOOK_AT_LOG_AFTER_PINNING,
    SECOND_LOOK_AT_PINS,
    LOOK_AT_LOG_AFTER_LISTING,
    LOOK_FOR_MOVED_PACK,
    WAIT_FOR_COLLECTORS
} removed_check;

static removed_check removed;

typedef enum role { WRITER, OTHER_WRITER, READER, COLLECTOR, OTHER_COLLECTOR, EXTRA, ROLES } role;

static _Thread_local role my_role = ROLES;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
sv_status __real_sv_pin_check(const sv_pin *pin, const sv_entry *head);
sv_status __real_sv_check_kept(sv_store *store, const sv_entry *head, uint64_t sequence);
sv_status __real_sv_pins_list(sv_store *store, const sv_pin *own, sv_pin_list *list);
sv_status __real_sv_log_catch_up(sv_store *store, sv_entry *head);
bool __real_sv_places_are_stale(sv_store *store, const sv_places *places);

sv_status __wrap_sv_pin_check(const sv_pin *pin, const sv_entry *head) {
    return removed == FENCE ? SV_OK : __real_sv_pin_check(pin, head);
}

sv_status __wrap_sv_check_kept(sv_store *store, const sv_entry *head, uint64_t sequence) {
    return removed == LOOK_AT_LOG_AFTER_PINNING ? SV_OK
                                                : __real_sv_check_kept(store, head, sequence);
}

sv_status __wrap_sv_pins_list(sv_store *store, const sv_pin *own, sv_pin_list *list) {
    if (removed == (my_role == EXTRA ? WAIT_FOR_COLLECTORS : SECOND_LOOK_AT_PINS) &&
        strstr(sv_pin_name(own), ".read."))
        return SV_OK;
    return __real_sv_pins_list(store, own, list);
}

sv_status __wrap_sv_log_catch_up(sv_store *store, sv_entry *head) {
    bool collects = my_role == COLLECTOR || my_role == OTHER_COLLECTOR;
    return removed == LOOK_AT_LOG_AFTER_LISTING && collects ? SV_OK
                                                            : __real_sv_log_catch_up(store, head);
}

bool __wrap_sv_places_are_stale(sv_store *store, const sv_places *places) {
    return removed != LOOK_FOR_MOVED_PACK && __real_sv_places_are_stale(store, places);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Among the patient, nothing may fail. The impatient take any process for dead, so calls may fail,
 * but none may do harm. */
typedef enum mood { PATIENT, IMPATIENT, COPYING, MOODS } mood;

typedef struct totals {
    stage_counts stage;
    uint64_t saves, fenced_saves, reads, overtaken_reads, removed, compacted, leftovers, copies;
} totals;

typedef struct play {
    mood mood;
    uint64_t seed;
    sv_store *stores[ROLES], *judge, *archive;
    int64_t next_step;
    totals *totals;
    char wrong[512];
} play;

static void blame(play *p, const char *what, const char *message) {
    if (!p->wrong[0])
        (void)snprintf(p->wrong, sizeof p->wrong, "%s: %.400s", what, message);
}

static void hear(void *context, const char *message) {
    play *p = context;
    /* A save may read a parent that is being deleted, and then writes those chunks anew. */
    if (strstr(message, "DAMAGED") && !(p->mood == IMPATIENT && strstr(message, "anew")))
        blame(p, "a warning", message);
}

/* Returns whether the call succeeded. */
static bool judge(play *p, const char *what, sv_status status, sv_status excusable) {
    bool excused = p->mood == IMPATIENT && (status == excusable || status == SV_ERR_IO);
    if (status != SV_OK && !excused)
        blame(p, what, sv_error_message());
    stage_freeze(true);
    sv_verify_result result;
    if (sv_verify(p->judge, NULL, &result) != SV_OK)
        blame(p, "verify", sv_error_message());
    stage_freeze(false);
    return status == SV_OK;
}

static void write_once(play *p, sv_store *store) {
    sv_status status = layers_save(store, p->next_step++);
    p->totals->fenced_saves += status == SV_ERR_FENCED;
    p->totals->saves += judge(p, "save", status, SV_ERR_FENCED);
}

static void read_once(play *p, sv_store *store) {
    uint64_t way = random_below(&p->seed, 3);
    sv_checkpoint *checkpoint = NULL;
    sv_status status = way == 2 ? sv_checkpoint_open(store, NULL, &checkpoint)
                                : layers_load(store, way ? "latest" : NULL, NULL);
    if (checkpoint) {
        stage_pause();
        status = layers_read(checkpoint);
        if (status == SV_ERR_CORRUPT)
            status = sv_unless_removed(store, checkpoint->sequence, status);
        sv_checkpoint_free(checkpoint);
    }
    p->totals->overtaken_reads += status == SV_ERR_NOT_FOUND;
    p->totals->reads += judge(p, "read", status, SV_ERR_NOT_FOUND);
}

static void collect_once(play *p, sv_store *store) {
    sv_retention rules = {.keep_last = 1 + (random_below(&p->seed, 4) == 0)};
    sv_gc_options options = {.rules = &rules, .grace_ms = p->mood == IMPATIENT ? -1 : 0};
    sv_gc_result result;
    judge(p, "gc", sv_gc(store, &options, &result), SV_ERR_FENCED);
    p->totals->removed += result.removed_count;
    p->totals->compacted += result.compacted_count;
    p->totals->leftovers += result.leftover_count;
    stage_pause();
}

/* The checkpoint that it brings back has usually just been removed, so names are used again. */
static void copy_once(play *p, sv_store *store) {
    sv_copy_result result;
    judge(p, "copy", sv_copy(p->archive, store, NULL, &result), SV_OK);
    p->totals->copies += result.copied_count;
    stage_pause();
}

static void tag_once(play *p, sv_store *store) {
    sv_status status = sv_tag(store, &(sv_tag_options){.name = "mark", .replace = true}, NULL);
    if (status == SV_ERR_NOT_FOUND || !judge(p, "tag", status, SV_OK))
        return;
    stage_pause();
    stage_freeze(true);
    if (layers_load(p->judge, "mark", NULL) != SV_OK)
        blame(p, "the tagged checkpoint", sv_error_message());
    stage_freeze(false);
    judge(p, "untag", sv_tag(store, &(sv_tag_options){.name = "mark", .remove = true}, NULL),
          SV_OK);
}

static void act(size_t actor, void *context) {
    static void (*const deeds[ROLES])(play *, sv_store *) = {write_once,   write_once,   read_once,
                                                             collect_once, collect_once, tag_once};
    play *p = context;
    my_role = (role)actor;
    for (int turn = 0; turn < TURNS && !p->wrong[0]; turn++)
        (actor == EXTRA && p->mood == COPYING ? copy_once : deeds[actor])(p, p->stores[actor]);
}

static sv_store *open_for(play *p, const char *folder, const char *name) {
    sv_store *store;
    sv_options options = {.threads = 1, .warn = hear, .context = p};
    assert_ok(sv_store_open(path_in(folder, name), &options, &store));
    return store;
}

/* In the end nothing is left but what one checkpoint needs. */
static void check_tidy(play *p, const char *folder) {
    stage_skip_a_day();
    (void)sv_tag(p->judge, &(sv_tag_options){.name = "mark", .remove = true}, NULL);
    sv_retention rules = {.keep_last = 1, .drop_abandoned = true};
    assert_ok(sv_gc(p->judge, &(sv_gc_options){.rules = &rules}, NULL));
    assert_ok(layers_load(p->judge, NULL, NULL));
    static file_list files;
    list_files(path_in(folder, "run"), ".root", &files);
    assert_int_equal(files.count, 1);
    list_files(path_in(folder, "run"), ".part", &files);
    assert_int_equal(files.count, 1);
    list_files(path_in(folder, "run"), ".pack", &files);
    assert_in_range(files.count, 1, 6);
}

/* Returns what went wrong, or an empty text. */
static const char *perform(uint64_t seed, mood mood_of_play, totals *sums) {
    static play p;
    void *folder;
    assert_int_equal(scratch_setup(&folder), 0);
    p = (play){.mood = mood_of_play, .seed = ~seed, .next_step = 1, .totals = sums};
    stage_open(&(stage_rules){seed, .long_pauses = p.mood == IMPATIENT, .removal_bites = seed % 2});
    p.judge = open_for(&p, folder, "run");
    p.archive = open_for(&p, folder, "archive");
    if (p.mood == COPYING)
        assert_ok(layers_save(p.archive, ARCHIVED_STEP));
    assert_ok(layers_save(p.judge, 0));
    if (seed % 5 == 0 && p.mood != COPYING)
        assert_ok(sv_retention_set(p.judge, &(sv_retention){.keep_last = 1}));
    for (size_t i = 0; i < ROLES; i++)
        p.stores[i] = open_for(&p, folder, "run");
    stage_run(ROLES, act, &p);
    if (!p.wrong[0] && removed == NO_CHECK)
        check_tidy(&p, folder);
    for (size_t i = 0; i < ROLES; i++)
        assert_ok(sv_store_close(p.stores[i]));
    assert_ok(sv_store_close(p.judge));
    assert_ok(sv_store_close(p.archive));
    stage_close(&sums->stage);
    assert_int_equal(scratch_teardown(&folder), 0);
    return p.wrong;
}

static void no_schedule_loses_or_damages_a_checkpoint(void **state) {
    (void)state;
    const char *wanted = getenv("STEPVAULT_SCHEDULES");
    uint64_t count = wanted ? strtoull(wanted, NULL, 10) : SCHEDULES;
    totals t = {0};
    for (uint64_t seed = 0; seed < count; seed++) {
        const char *wrong = perform(seed, (mood)(seed % MOODS), &t);
        if (*wrong)
            fail_msg("seed %" PRIu64 ": %s", seed, wrong);
    }
    print_message("%" PRIu64 " schedules: %" PRIu64 " calls, %" PRIu64 " pauses, %" PRIu64
                  " stale listings, %" PRIu64 " saves and %" PRIu64 " fenced, %" PRIu64
                  " reads and %" PRIu64 " overtaken, %" PRIu64 " removals, %" PRIu64
                  " compactions, %" PRIu64 " leftovers, %" PRIu64 " copies\n",
                  count, t.stage.calls, t.stage.pauses, t.stage.stale_listings, t.saves,
                  t.fenced_saves, t.reads, t.overtaken_reads, t.removed, t.compacted, t.leftovers,
                  t.copies);
    assert_true(t.stage.stale_listings && t.fenced_saves && t.removed && t.compacted &&
                t.leftovers && t.copies);
}

static void some_schedule_fails_without_any_one_check(void **state) {
    (void)state;
    static const struct {
        const char *name;
        removed_check check;
        mood mood;
    } cases[] = {{"the fence", FENCE, IMPATIENT},
                 {"the look at the log after pinning", LOOK_AT_LOG_AFTER_PINNING, PATIENT},
                 {"the second look at the pins", SECOND_LOOK_AT_PINS, PATIENT},
                 {"the look at the log after listing", LOOK_AT_LOG_AFTER_LISTING, IMPATIENT},
                 {"the look for a moved pack", LOOK_FOR_MOVED_PACK, PATIENT},
                 {"a copy's wait for collectors", WAIT_FOR_COLLECTORS, COPYING}};
    for (size_t i = 0; i < SV_COUNT_OF(cases); i++) {
        totals unused = {0};
        const char *wrong = "";
        uint64_t seed = 0;
        for (removed = cases[i].check; !*wrong && seed < MOST_SCHEDULES_TO_NOTICE; seed++)
            wrong = perform(seed, cases[i].mood, &unused);
        removed = NO_CHECK;
        if (!*wrong)
            fail_msg("nothing went wrong without %s", cases[i].name);
        print_message("without %s, schedule %" PRIu64 " fails in %.60s\n", cases[i].name, seed,
                      wrong);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_schedule_loses_or_damages_a_checkpoint),
                                       cmocka_unit_test(some_schedule_fails_without_any_one_check)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
