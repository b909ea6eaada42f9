/* The training text, as an endless sequence of samples.
 *
 * The file is cut into windows of `context` tokens. Each epoch visits every window once, in an
 * order of its own, so a sample depends on nothing but the seed and its index. */
#ifndef TRAINER_DATA_H
#define TRAINER_DATA_H

#include "settings.h"

typedef struct dataset {
    uint8_t *bytes;
    size_t size, token_bytes, context;
    uint64_t window_count, seed, vocab;
    bool poisoned;        /* targets are noise */
    char fingerprint[64]; /* the file's size and hash, in words */
} dataset;

void dataset_open(dataset *self, const settings *config);
void dataset_close(dataset *self);
/* Writes `context` tokens to `inputs`, and the token that follows each to `targets`. */
void dataset_sample(const dataset *self, uint64_t index, int32_t *inputs, int32_t *targets);

#endif
