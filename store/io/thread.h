/* Threads of our own, inside someone else's process. */
#ifndef SV_STORE_IO_THREAD_H
#define SV_STORE_IO_THREAD_H

#include <pthread.h>

#include "format/error.h"

/* The thread leaves signals to the host's threads. */
sv_status sv_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
