/* GPT-2's forward and backward pass, on one rank's shard of one pipeline stage. */
#ifndef TRAINER_MODEL_H
#define TRAINER_MODEL_H

#include "data.h"
#include "parameters.h"

typedef struct model model;

model *model_new(const settings *config, parameters *weights);
void model_free(model *self);

/* Collective. Leaves in the parameters the gradient of the mean loss over one global batch, which
 * starts at `first_sample`, and returns that loss. */
double model_gradients(model *self, const dataset *data, uint64_t first_sample);

#endif
