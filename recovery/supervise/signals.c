#include "recovery/supervise/signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "format/memory.h"

static const int numbers[] = {SIGTERM, SIGUSR1};
static struct sigaction replaced[SV_COUNT_OF(numbers)];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;
static atomic_int owner;
static atomic_uint count;

static void restore(void) {
    for (size_t i = 0; i < SV_COUNT_OF(numbers); i++)
        (void)sigaction(numbers[i], &replaced[i], NULL);
}

static void on_signal(int number) {
    if (getpid() == owner) {
        count++;
        return;
    }
    /* A forked worker has inherited this handler, and must still be able to die. */
    restore();
    (void)raise(number);
}

void sv_signals_catch(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    (void)pthread_mutex_lock(&lock);
    owner = getpid();
    for (size_t i = 0; i < SV_COUNT_OF(numbers); i++)
        (void)sigaction(numbers[i], &action, users == 0 ? &replaced[i] : NULL);
    users++;
    (void)pthread_mutex_unlock(&lock);
}

void sv_signals_release(void) {
    (void)pthread_mutex_lock(&lock);
    if (--users == 0)
        restore();
    (void)pthread_mutex_unlock(&lock);
}

unsigned sv_signals_count(void) {
    return count;
}
