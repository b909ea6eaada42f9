/* Faults on request, for rehearsing a recovery. They belong to batches, so skipping those helps. */
#ifndef TRAINER_DRILLS_H
#define TRAINER_DRILLS_H

#include "run.h"

void drills_before_gradients(run *training, int64_t batch);
void drills_after_update(run *training, int64_t batch);

#endif
