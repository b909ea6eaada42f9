/* AdamW on FP32 masters, with clipping and a schedule. */
#ifndef TRAINER_OPTIMIZER_H
#define TRAINER_OPTIMIZER_H

#include "parameters.h"

/* The rate of the update that follows `position` earlier ones. It does not depend on --steps, so
 * stopping and going on is the same as not stopping. */
double optimizer_rate(const settings *config, int64_t position);
/* Collective. The norm of the whole model's gradient. */
double optimizer_gradient_norm(const parameters *weights);
/* Collective. Updates this rank's masters and moments, and from them the weights. */
void optimizer_update(parameters *weights, const settings *config, double rate,
                      double gradient_norm);

#endif
