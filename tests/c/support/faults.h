/* A file-system layer that counts calls and makes chosen ones fail. */
#ifndef SV_TESTS_FAULTS_H
#define SV_TESTS_FAULTS_H

#include <stdatomic.h>

#include "store/io/system.h"

/* Bits, so that a fault can choose several. */
typedef enum fault_call {
    CALL_OPEN = 1 << 0,
    CALL_CREATE = 1 << 1, /* open with O_CREAT */
    CALL_CLOSE = 1 << 2,
    CALL_SET_DIRECT = 1 << 3,
    CALL_PREAD = 1 << 4,
    CALL_PWRITE = 1 << 5,
    CALL_START_WRITEBACK = 1 << 6,
    CALL_FSYNC = 1 << 7,
    CALL_FALLOCATE = 1 << 8,
    CALL_FTRUNCATE = 1 << 9,
    CALL_STAT = 1 << 10, /* stat, fstat and statfs */
    CALL_LINK = 1 << 11,
    CALL_RENAME = 1 << 12,
    CALL_UNLINK = 1 << 13,
    CALL_MKDIR = 1 << 14,
    CALL_LIST = 1 << 15,
    CALL_ANY = (1 << 16) - 1
} fault_call;

typedef struct fault {
    unsigned calls;    /* which kinds of call it counts */
    const char *path;  /* if set, only calls on a path that contains this */
    uint64_t nth;      /* the first of them to fail, from 1; 0 only counts */
    uint64_t repeats;  /* how many more fail after it */
    int number;        /* the errno; 0 makes a transfer move only half of its bytes */
    bool takes_effect; /* the call is made all the same, as when a reply is lost */
} fault;

#define FOREVER UINT64_MAX

/* Change the fields only while no call is under way. */
typedef struct faults {
    sv_system system; /* a test may replace single calls */
    fault fault;
    bool pretend_nfs; /* statfs says so */
    bool skip_fsync;  /* for speed: a sync that is not to fail succeeds at once */
    _Atomic uint64_t call_count, failed_count, slept_ms;
    atomic_uint failed_calls; /* the kinds that have failed */
    atomic_int open_count;    /* descriptors not yet closed */
} faults;

/* Back ends and stores opened from now on go through `layer`, until faults_remove. */
void faults_install(faults *layer);
void faults_remove(void);
/* Replaces the fault, and starts counting again. */
void faults_arm(faults *layer, fault next);

#endif
