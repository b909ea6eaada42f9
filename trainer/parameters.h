/* GPT-2's parameters, and where they live.
 *
 * Parameters that are used together form a block. A rank joins its tensor-parallel shards of a
 * block into one flat buffer, and ZeRO cuts that into equal parts over the data-parallel ranks,
 * wherever the cuts fall. Names and shapes are Hugging Face's. */
#ifndef TRAINER_PARAMETERS_H
#define TRAINER_PARAMETERS_H

#include "job.h"
#include "kernels.h"
#include "mesh.h"

#define MODEL_PREFIX "transformer."

/* The parameters of a layer. The embeddings have only a WEIGHT, and the final norm a BIAS too. */
enum {
    NORM1_GAIN,
    NORM1_BIAS,
    QKV_WEIGHT,
    QKV_BIAS,
    MIX_WEIGHT,
    MIX_BIAS,
    NORM2_GAIN,
    NORM2_BIAS,
    UP_WEIGHT,
    UP_BIAS,
    DOWN_WEIGHT,
    DOWN_BIAS,
    BLOCK_CAPACITY,
    WEIGHT = 0,
    BIAS = 1
};

typedef struct parameter {
    char name[64], rule[64];
    uint64_t shape[2];
    bool split;          /* over the tensor-parallel ranks; otherwise each has a copy */
    float mean, spread;  /* of its first values */
    size_t start, count; /* what this rank's part of the block has of it */
    int64_t updates;     /* AdamW's bias-correction count, which every rank keeps */
} parameter;

typedef struct block {
    size_t count;
    parameter parameters[BLOCK_CAPACITY];
    sv_tensor tensors[BLOCK_CAPACITY];
    bool held; /* by this stage; if not, nothing below is set */
    sv_flat flat;
    uint64_t offsets[BLOCK_CAPACITY];
    size_t size, part_size;
    bf16 *weights;                      /* the whole buffer; with ZeRO-3, this rank's part */
    float *gradients;                   /* likewise */
    float *masters, *moment1, *moment2; /* this rank's part */
} block;

typedef struct parameters {
    const mesh *ranks;
    int zero;
    size_t block_count;
    block *blocks, *tokens, *positions, *final_norm;
    block *layers; /* those of this stage */
    size_t layer_count;
    vocab_range vocab;
    /* Room for the one block that is in use. */
    bf16 *gathered;
    float *widened, *whole_gradients, *summed_part;
    pool memory;
} parameters;

/* All values start at zero. */
void parameters_create(parameters *self, const settings *config, const mesh *ranks);
void parameters_destroy(parameters *self);

/* A block's whole weights, and where their gradients add up. Valid until the next fetch. */
typedef struct block_view {
    const float *w[BLOCK_CAPACITY];
    float *d[BLOCK_CAPACITY];
} block_view;

/* With ZeRO-3, gathers the weights from the data-parallel ranks, in place of the last block's. */
block_view parameters_fetch(parameters *self, const block *source);
/* A view without the weights, for a backward pass that needs none. */
block_view parameters_gradients(const parameters *self, const block *source);
/* Ends a backward pass. With ZeRO-3, sums the gradients over ranks and keeps this rank's part. */
void parameters_release(parameters *self, block *source);

void parameters_clear_gradients(parameters *self);
/* After a step's last backward pass: completes the gradients of this rank's parts. */
void parameters_sum_gradients(parameters *self);
float *parameters_part_gradients(const parameters *self, const block *source);
/* Rounds the masters to weights, and hands those to the ranks that keep them. */
void parameters_publish(parameters *self);

#endif
