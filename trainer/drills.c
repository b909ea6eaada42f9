#include "drills.h"

/* What one flipped bit in the exponent can do. */
#define CORRUPTION 65536.0F

void drills_before_gradients(run *training, int64_t batch) {
    const settings *config = &training->config;
    training->data.poisoned = config->poison_at > 0 && batch >= config->poison_at &&
                              batch - config->poison_at < config->poison_count;
}

void drills_after_update(run *training, int64_t batch) {
    if (batch != training->config.corrupt_at)
        return;
    parameters *weights = &training->weights;
    for (block *each = weights->blocks; each < weights->blocks + weights->block_count; each++)
        for (size_t i = 0; each->held && i < each->part_size; i++)
            each->moment1[i] *= CORRUPTION;
}
