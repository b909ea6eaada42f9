/* This process as one of the job's: starting, speaking, and ending well or badly. */
#ifndef TRAINER_JOB_H
#define TRAINER_JOB_H

#include <stepvault/core.h>

enum { EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_DAMAGE = 3 };

/* Starts MPI if a launcher started this process. A lone process makes no MPI call at all. */
void job_start(int *argc, char ***argv);
void job_end(void);
int job_rank(void);
int job_size(void);

/* Prints a line on rank 0. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
/* Ends the job, from one rank or from all. If all fail, the reason is printed once. */
__attribute__((format(printf, 2, 3))) _Noreturn void fail(int exit_status, const char *format, ...);
/* Fails with the library's message. */
void must(sv_status status);

/* Zeroed and aligned for vector code; never NULL. Release it with free. */
void *allocate(size_t count, size_t size);

/* Allocations that are released together. All zeros is an empty pool. */
typedef struct pool {
    struct pool_entry *newest;
} pool;

void *pool_take(pool *self, size_t count, size_t size);
void pool_free(pool *self);

#endif
