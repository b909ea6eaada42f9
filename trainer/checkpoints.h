/* Saving and resuming a run. Every call is collective. */
#ifndef TRAINER_CHECKPOINTS_H
#define TRAINER_CHECKPOINTS_H

#include "run.h"

#include <stepvault/supervise.h>

typedef struct checkpoints {
    run *training;
    sv_group *group, *watch_group;
    sv_store *store;
    sv_watch *watch;
    sv_state *state;
    sv_pending *pending;
    int64_t saved_step; /* of the last save that was loaded or begun; -1 if none */
} checkpoints;

/* `training` has its settings and ranks. This gives it data, parameters and a position: those of
 * the newest intact checkpoint or, if there has never been one, those of step 0. */
void checkpoints_open(checkpoints *self, run *training);
/* Waits for the last save. */
void checkpoints_close(checkpoints *self);

/* Begins a save. The tensors are copied in the background, so they may be read at once, but not
 * changed until checkpoints_before_update. */
void checkpoints_save(checkpoints *self);
/* Waits for that copy, and reports the save if it has ended. */
void checkpoints_before_update(checkpoints *self);
/* Waits for the save, if there is one, and reports it. */
void checkpoints_wait(checkpoints *self);

#endif
