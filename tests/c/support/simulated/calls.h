/* The file calls of a store, made on the simulated disk. */
#ifndef SV_TESTS_SIMULATED_CALLS_H
#define SV_TESTS_SIMULATED_CALLS_H

#include "support/faults.h"
#include "support/simulated/disk.h"

/* Change the fields only while no call is under way. */
typedef struct simulated_calls {
    fault fault; /* its `path` is not used */
    uint64_t call_count, failed_count;
    int open_count;
    /* These run while no other thread can make a call, and may be NULL. */
    void (*after_change)(void *context);
    bool (*skips_fsync)(void *context, unsigned node);
    void *context;
} simulated_calls;

extern simulated_calls calls;

/* Stores opened from now on live on the simulated disk. */
void calls_install(void);

#endif
