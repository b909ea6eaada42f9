/* The weights that a new run starts from. They are the same in every layout. */
#ifndef TRAINER_INITIAL_H
#define TRAINER_INITIAL_H

#include "parameters.h"

/* Collective. */
void initial_random(parameters *weights, uint64_t seed);

/* Takes the model's shape from a checkpoint of Hugging Face's GPT-2, or of this trainer. */
void initial_shape(settings *config, const sv_checkpoint *source);
/* Collective. The masters become the source's weights. */
void initial_copy(parameters *weights, sv_checkpoint *source);

#endif
