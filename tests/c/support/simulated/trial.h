/* Running a scenario's processes on the simulated disk, and judging what they leave. */
#ifndef SV_TESTS_SIMULATED_TRIAL_H
#define SV_TESTS_SIMULATED_TRIAL_H

#include <stdatomic.h>

#include "support/simulated/calls.h"
#include "support/simulated/scenarios.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TRIAL_IS_SLOW true
#else
#define TRIAL_IS_SLOW false
#endif

/* Opens the store, acts and closes it. */
typedef struct process {
    operation act;
    uint32_t ranks;
    atomic_bool acknowledged; /* `act` has returned SV_OK on some rank */
    job_text heard;
} process;

/* Returns rank 0's result. */
sv_status process_run(process *self);

/* Leaves the scenario's first state on a new disk, all of it synced. */
void trial_prepare(const scenario *plot);
/* Lists the store as job_describe does. */
sv_status trial_describe(job_text *found);
/* Loads every checkpoint, and lists them in `found`. Fails on a wrong byte, on a warning, if verify
 * finds damage, or if a further save and load do not work. */
sv_status trial_examine(bool may_need_mending, job_text *found);
/* Fails unless `found` is a state that the scenario allows. */
sv_status trial_check_state(const scenario *plot, bool acknowledged, const job_text *found);
/* Both of the above. */
sv_status trial_judge(const scenario *plot, bool acknowledged);

typedef enum scenario_choice { WRITERS, CHEAP_WRITERS, CHEAP_ONES } scenario_choice;

/* Runs `test` as a cmocka test for each scenario, which it receives as its state. If there is a
 * `name_pattern`, only for those that match. */
int trial_run_group(const char *group, CMUnitTestFunction test, scenario_choice choice,
                    const char *name_pattern);

#endif
