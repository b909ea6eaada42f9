/* Runs ranks as threads of this process, joined by socket pairs. */
#ifndef SV_TESTS_RANKS_H
#define SV_TESTS_RANKS_H

#include "support/testing.h"

#define MOST_TEST_RANKS 16

typedef struct rank_outcome {
    sv_status status;
    char message[2048];
} rank_outcome;

/* Runs on each rank's thread, so it must return its failure and not use cmocka's assertions. A rank
 * that has returned looks dead to the others. */
typedef sv_status (*rank_fn)(const sv_group *group, void *context);

/* `outcomes` has `count` entries. */
void run_ranks(uint32_t count, rank_fn run, void *context, rank_outcome *outcomes);
/* Asserts that every rank ends with `status`, and with `words` (unless NULL) in its message. */
void assert_ranks(uint32_t count, rank_fn run, void *context, sv_status status, const char *words);

#endif
