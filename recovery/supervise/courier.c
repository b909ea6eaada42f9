#include "recovery/supervise/courier.h"

#include <semaphore.h>
#include <time.h>

#include "store/io/thread.h"

struct sv_courier {
    sv_store *store;
    pthread_t thread;
    sem_t ending;
    atomic_uint switches;
    bool stuck[SV_SWITCH_KILL + 1]; /* obeyed, but still there */
    atomic_bool warned;

    pthread_mutex_t writing; /* keeps heartbeats in order; taken before `posting` */
    int64_t written_serial;
    pthread_mutex_t posting;
    sv_heartbeat posted;
};

static void warn_once(sv_courier *c, const char *consequence) {
    if (atomic_exchange(&c->warned, true))
        return;
    sv_error_prefix("%s", consequence);
    sv_warn_of_error(c->store);
}

static void look_at(sv_courier *c, sv_switch which) {
    bool on;
    if (sv_switch_get(c->store, which, &on) != SV_OK) {
        warn_once(c, "the save and kill files may go unnoticed");
        return;
    }
    bool is_new = on && !c->stuck[which];
    c->stuck[which] = on && (which == SV_SWITCH_KILL || sv_switch_set(c->store, which, false));
    if (is_new)
        c->switches |= 1U << which;
}

static void look(sv_courier *c) {
    for (int which = 0; which <= SV_SWITCH_KILL; which++)
        look_at(c, (sv_switch)which);
}

static sv_heartbeat last_posted(sv_courier *c) {
    (void)pthread_mutex_lock(&c->posting);
    sv_heartbeat beat = c->posted;
    (void)pthread_mutex_unlock(&c->posting);
    return beat;
}

static bool write_news(sv_courier *c) {
    (void)pthread_mutex_lock(&c->writing);
    sv_heartbeat beat = last_posted(c);
    bool is_news = beat.serial != c->written_serial;
    if (is_news && sv_heartbeat_write(c->store, &beat) != SV_OK)
        warn_once(c, "a supervisor will take this job for hung");
    else
        c->written_serial = beat.serial;
    (void)pthread_mutex_unlock(&c->writing);
    return is_news;
}

static bool ends_within(sv_courier *c, int64_t wait_ms) {
    int64_t until_ms = sv_wall_clock_ms() + wait_ms;
    struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
    return sem_timedwait(&c->ending, &until) == 0;
}

static void *run(void *context) {
    sv_courier *c = context;
    for (int rest = 0; !ends_within(c, sv_control_poll_ms(c->store));) {
        look(c);
        if (rest > 0)
            rest--;
        else if (write_news(c))
            rest = SV_POLLS_PER_BEAT - 1;
    }
    return NULL;
}

static void destroy(sv_courier *c) {
    (void)sem_destroy(&c->ending);
    (void)pthread_mutex_destroy(&c->writing);
    (void)pthread_mutex_destroy(&c->posting);
    free(c);
}

sv_status sv_courier_start(sv_store *store, sv_courier **courier) {
    *courier = NULL;
    sv_courier *c = malloc(sizeof *c);
    if (!c)
        return sv_fail_memory();
    *c = (sv_courier){
        .store = store, .writing = PTHREAD_MUTEX_INITIALIZER, .posting = PTHREAD_MUTEX_INITIALIZER};
    (void)sem_init(&c->ending, 0, 0);
    look(c);
    sv_status status = sv_thread_start(&c->thread, run, c);
    if (status != SV_OK) {
        destroy(c);
        return status;
    }
    *courier = c;
    return SV_OK;
}

void sv_courier_stop(sv_courier *courier) {
    if (!courier)
        return;
    (void)sem_post(&courier->ending);
    (void)pthread_join(courier->thread, NULL);
    sv_courier_flush(courier);
    destroy(courier);
}

void sv_courier_post(sv_courier *courier, const sv_heartbeat *beat) {
    (void)pthread_mutex_lock(&courier->posting);
    int64_t serial = courier->posted.serial + 1;
    if (beat)
        courier->posted = *beat;
    courier->posted.serial = serial;
    (void)pthread_mutex_unlock(&courier->posting);
    /* Until it has seen one, a supervisor cannot know that silence means a hang. */
    if (serial == 1)
        sv_courier_flush(courier);
}

void sv_courier_flush(sv_courier *courier) {
    (void)write_news(courier);
}

unsigned sv_courier_take(sv_courier *courier) {
    return atomic_exchange(&courier->switches, 0);
}
