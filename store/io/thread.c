#include "store/io/thread.h"

#include <signal.h>

sv_status sv_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t blocked;
    sigset_t before;
    (void)sigfillset(&blocked);
    /* Faults must still reach the host's crash reporter. */
    (void)sigdelset(&blocked, SIGSEGV);
    (void)sigdelset(&blocked, SIGBUS);
    (void)pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int number = pthread_create(thread, NULL, run, argument);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return number == 0 ? SV_OK : sv_fail_errno(number, "cannot start a thread");
}
