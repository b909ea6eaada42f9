/* The operations that are crashed and made to fail. */
#ifndef SV_TESTS_SIMULATED_SCENARIOS_H
#define SV_TESTS_SIMULATED_SCENARIOS_H

#include "support/simulated/job.h"

enum { MOST_SCENARIO_STATES = 4, MOST_SCENARIOS = 32 };

typedef sv_status (*operation)(sv_store *store);

typedef struct scenario {
    const char *name;
    operation prepare; /* may be NULL */
    operation act;
    /* As job_describe lists them: the state before, and then each that `act` leads through. Success
     * promises at least the second, if there is one. */
    const char *states[MOST_SCENARIO_STATES];
    uint32_t ranks;  /* 0 for one */
    bool only_reads; /* so there is nothing to crash */
    bool repeatable; /* running it again finishes what was begun */
    bool mends;      /* until it succeeds, there is damage */
    bool costly;     /* it gets fewer schedules */
} scenario;

extern const scenario scenarios[];
extern const size_t scenario_count;

#endif
