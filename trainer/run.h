/* Everything that a training run consists of, on one rank. */
#ifndef TRAINER_RUN_H
#define TRAINER_RUN_H

#include "data.h"
#include "parameters.h"

#include <stepvault/recover.h>

typedef struct run {
    settings config;
    mesh ranks;
    dataset data;
    parameters weights;
    sv_directives *directives; /* of rewinds and resets */
    /* These three move together, until a recovery skips data or resets the schedule. */
    int64_t step; /* the last that was finished */
    int64_t schedule_position;
    int64_t next_sample;
    bool stepped; /* by this process, which then knows of the last step: */
    double loss, gradient_norm;
} run;

#endif
