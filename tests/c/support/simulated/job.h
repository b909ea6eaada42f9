/* A tiny training job on the simulated disk, and what a later process finds of it. */
#ifndef SV_TESTS_SIMULATED_JOB_H
#define SV_TESTS_SIMULATED_JOB_H

#include "support/testing.h"

#define JOB_STORE "/runs/job"
/* From this step on a checkpoint also has a tensor large enough to make its pack worth compacting.
 */
#define JOB_HEAVY_STEP 100

typedef struct job_text {
    char text[512];
} job_text;

/* Keeps the first warning in `heard`, which must outlive the store. `group` may be NULL. */
sv_status job_open(const char *location, const sv_group *group, job_text *heard, sv_store **store);
/* The weight and its moment depend on the step. Another tensor never changes, so saves reuse it. */
sv_status job_save(sv_store *store, int64_t step, bool in_background);
/* Resumes if `ref` is NULL. `found` becomes the step, with "r" after it if its moment was reset; or
 * "" for a fresh start. A wrong byte is SV_ERR_MISMATCH. */
sv_status job_load(sv_store *store, const char *ref, job_text *found);
/* Loads every checkpoint and lists them as "2r 2 (3) 1 best=1": newest first, those off the current
 * line in brackets, and then the tags. An older one that is damaged is "?". */
sv_status job_describe(sv_store *store, job_text *found);

#endif
