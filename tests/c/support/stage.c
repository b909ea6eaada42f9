#include "support/stage.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/memory.h"
#include "store/io/system.h"

enum { MOST_FDS = 1024, PATH_BYTES = 256, CACHED_FOLDERS = 16, HOUR_MS = 3600000 };

/* As an NFS client keeps it: until the client itself changes the folder. */
typedef struct cached_listing {
    char folder[PATH_BYTES];
    sv_buffer names; /* each ends with a NUL */
    bool valid;
} cached_listing;

typedef struct actor {
    pthread_t thread;
    sem_t turn;
    uint64_t wakes_at;
    bool done;
    cached_listing listings[CACHED_FOLDERS];
} actor;

static struct {
    sv_system system;
    stage_rules rules;
    stage_counts counts;
    int64_t clock_ms;
    bool frozen;
    size_t actor_count;
    actor actors[MOST_ACTORS];
    void (*act)(size_t actor, void *context);
    void *context;
    char paths[MOST_FDS][PATH_BYTES];
} stage;

static _Thread_local actor *me;

static bool one_in(uint64_t count) {
    return random_below(&stage.rules.seed, count) == 0;
}

/* One that is awake, or else the first to wake. */
static actor *pick(void) {
    actor *best = NULL;
    size_t first = random_below(&stage.rules.seed, stage.actor_count);
    for (size_t i = 0; i < stage.actor_count; i++) {
        actor *one = &stage.actors[(first + i) % stage.actor_count];
        if (!one->done && one->wakes_at <= stage.counts.calls)
            return one;
        if (!one->done && (!best || one->wakes_at < best->wakes_at))
            best = one;
    }
    return best;
}

static void wait_for_turn(void) {
    while (sem_wait(&me->turn) != 0)
        continue;
}

static void give_way(void) {
    actor *next = pick();
    if (next == me)
        return;
    sem_post(&next->turn);
    wait_for_turn();
}

void stage_pause(void) {
    stage.counts.pauses++;
    me->wakes_at = stage.counts.calls + random_below(&stage.rules.seed, one_in(2) ? 300 : 2000);
    if (stage.rules.long_pauses && one_in(4))
        stage.clock_ms += 2 * HOUR_MS;
    give_way();
}

/* Races are decided at the calls that are `decisive`, so most pauses fall there. */
static void step(bool decisive) {
    stage.clock_ms++;
    if (!me || stage.frozen)
        return;
    stage.counts.calls++;
    if (one_in(decisive ? 5 : 150))
        stage_pause();
    else if (one_in(40))
        give_way();
}

static cached_listing *cache_of(const char *folder, size_t length) {
    for (size_t i = 0; me && i < CACHED_FOLDERS; i++) {
        cached_listing *cached = &me->listings[i];
        if (!cached->folder[0])
            (void)snprintf(cached->folder, PATH_BYTES, "%.*s", (int)length, folder);
        if (strlen(cached->folder) == length && memcmp(cached->folder, folder, length) == 0)
            return cached;
    }
    return NULL;
}

static void note_change(const char *path) {
    cached_listing *cached = cache_of(path, (size_t)(strrchr(path, '/') - path));
    if (cached)
        cached->valid = false;
}

static bool is_pack(const char *path) {
    return strstr(path, ".pack");
}

static int staged_open(sv_system *self, const char *path, int flags) {
    step((flags & O_CREAT) && strstr(path, "/.pins/"));
    int fd = sv_system_real()->open(self, path, flags);
    if (fd >= MOST_FDS)
        abort();
    if (fd >= 0)
        (void)snprintf(stage.paths[fd], PATH_BYTES, "%s", path);
    if (fd >= 0 && (flags & O_CREAT)) {
        struct timespec now = {stage.clock_ms / 1000, stage.clock_ms % 1000 * 1000000};
        (void)futimens(fd, (struct timespec[]){now, now});
        note_change(path);
    }
    return fd;
}

/* Writes move a file's modification time, so the stage keeps its own time as the access time. */
static int staged_fstat(sv_system *self, int fd, struct stat *info) {
    int result = sv_system_real()->fstat(self, fd, info);
    info->st_mtim = info->st_atim;
    return result;
}

static ssize_t staged_pread(sv_system *self, int fd, void *data, size_t size, uint64_t offset) {
    struct stat info;
    bool reads_pack = is_pack(stage.paths[fd]);
    step(reads_pack && one_in(3));
    if (reads_pack && stage.rules.removal_bites && fstat(fd, &info) == 0 && info.st_nlink == 0)
        return -ESTALE;
    (void)fcntl(fd, F_SETFL, O_NOATIME);
    return sv_system_real()->pread(self, fd, data, size, offset);
}

static int staged_link(sv_system *self, const char *from, const char *to) {
    step(true);
    note_change(to);
    return sv_system_real()->link(self, from, to);
}

static int staged_unlink(sv_system *self, const char *path) {
    step(is_pack(path) && one_in(2));
    note_change(path);
    return sv_system_real()->unlink(self, path);
}

static int keep_name(void *names, const char *name) {
    sv_buffer_append(names, name, strlen(name) + 1);
    return 0;
}

static int staged_list(sv_system *self, int fd, sv_visit_fn visit, void *context) {
    step(false);
    const char *folder = stage.paths[fd];
    cached_listing *cached = stage.frozen ? NULL : cache_of(folder, strlen(folder));
    if (!cached)
        return sv_system_real()->list(self, fd, visit, context);
    int result = 0;
    if (cached->valid && one_in(2)) {
        stage.counts.stale_listings++;
    } else {
        cached->names.size = 0;
        cached->valid = true;
        result = sv_system_real()->list(self, fd, keep_name, &cached->names);
    }
    step(strstr(folder, "/.pins"));
    const char *names = (const char *)cached->names.data;
    for (size_t at = 0; at < cached->names.size && result == 0; at += strlen(names + at) + 1)
        result = visit(context, names + at);
    return result;
}

static int skip_call(sv_system *self, int fd) {
    (void)self;
    (void)fd;
    return 0;
}

static int stay_buffered(sv_system *self, int fd, bool direct) {
    return direct ? -EINVAL : skip_call(self, fd);
}

static void staged_sleep(sv_system *self, unsigned duration_ms) {
    (void)self;
    (void)duration_ms;
    if (me)
        stage_pause();
}

void stage_open(const stage_rules *rules) {
    stage.system = *sv_system_real();
    stage.system.open = staged_open;
    stage.system.fstat = staged_fstat;
    stage.system.pread = staged_pread;
    stage.system.link = staged_link;
    stage.system.unlink = staged_unlink;
    stage.system.list = staged_list;
    stage.system.fsync = stage.system.start_writeback = skip_call;
    stage.system.set_direct = stay_buffered;
    stage.system.sleep = staged_sleep;
    stage.rules = *rules;
    stage.counts = (stage_counts){0};
    stage.clock_ms = INT64_C(1000000) * HOUR_MS / 10;
    sv_system_substitute(&stage.system);
}

static void *perform(void *argument) {
    me = argument;
    wait_for_turn();
    stage.act((size_t)(me - stage.actors), stage.context);
    me->done = true;
    for (size_t i = 0; i < CACHED_FOLDERS; i++)
        sv_buffer_free(&me->listings[i].names);
    actor *next = pick();
    if (next)
        sem_post(&next->turn);
    return NULL;
}

void stage_run(size_t actor_count, void (*act)(size_t, void *), void *context) {
    assert_true(actor_count <= MOST_ACTORS);
    memset(stage.actors, 0, sizeof stage.actors);
    stage.actor_count = actor_count;
    stage.act = act;
    stage.context = context;
    for (actor *one = stage.actors; one < stage.actors + actor_count; one++) {
        assert_int_equal(sem_init(&one->turn, 0, 0), 0);
        assert_int_equal(pthread_create(&one->thread, NULL, perform, one), 0);
    }
    sem_post(&pick()->turn);
    for (size_t i = 0; i < actor_count; i++)
        assert_int_equal(pthread_join(stage.actors[i].thread, NULL), 0);
}

void stage_freeze(bool frozen) {
    stage.frozen = frozen;
}

void stage_skip_a_day(void) {
    stage.clock_ms += 24 * HOUR_MS;
}

void stage_close(stage_counts *counts) {
    sv_system_substitute(NULL);
    counts->calls += stage.counts.calls;
    counts->pauses += stage.counts.pauses;
    counts->stale_listings += stage.counts.stale_listings;
}
