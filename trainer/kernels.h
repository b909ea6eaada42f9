/* All of the trainer's arithmetic on arrays. Nothing here knows of ranks or checkpoints.
 *
 * Matrices are row-major, with one row for each token. Backward kernels take the gradient of the
 * output as `d_out`. They add to the gradients of weights and, unless noted, set that of the input.
 */
#ifndef TRAINER_KERNELS_H
#define TRAINER_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#define LAYER_NORM_EPSILON 1e-5F

typedef uint16_t bf16;

void kernels_use_threads(int count);

void widen(float *out, const bf16 *in, size_t count);
/* Rounds to the nearest, and ties to even. */
void narrow(bf16 *out, const float *in, size_t count);
void clear(float *values, size_t count);
void accumulate(float *sum, const float *values, size_t count);
double sum_of_squares(const float *values, size_t count);

/* The rows of the vocabulary that one rank holds, without padding. There may be none. */
typedef struct vocab_range {
    int32_t first, count;
} vocab_range;

/* A token outside `range` gives zeros, so the ranks' outputs add up to the embedding. */
void embed_forward(float *out, const float *table, const int32_t *tokens, vocab_range range,
                   size_t rows, size_t width);
void embed_backward(float *d_table, const float *d_out, const int32_t *tokens, vocab_range range,
                    size_t rows, size_t width);

/* Adds `bias` to each row. */
void bias_forward(float *values, const float *bias, size_t rows, size_t width);
void bias_backward(float *d_bias, const float *d_out, size_t rows, size_t width);

/* `weight` is inputs x outputs, as in Hugging Face's Conv1D. */
void linear_forward(float *out, const float *in, const float *weight, size_t rows, size_t inputs,
                    size_t outputs);
void linear_backward(float *d_in, float *d_weight, const float *d_out, const float *in,
                     const float *weight, size_t rows, size_t inputs, size_t outputs);

/* `table` is tokens x width: the embedding, used the other way round. */
void logits_forward(float *out, const float *in, const float *table, size_t rows, size_t width,
                    size_t tokens);
void logits_backward(float *d_in, float *d_table, const float *d_out, const float *in,
                     const float *table, size_t rows, size_t width, size_t tokens);

/* `stats` keeps two values for each row. The backward pass adds to `d_in`, the residual stream. */
void norm_forward(float *out, float *stats, const float *in, const float *gain, const float *bias,
                  size_t rows, size_t width);
void norm_backward(float *d_in, float *d_gain, float *d_bias, const float *d_out, const float *in,
                   const float *stats, const float *gain, size_t rows, size_t width);

void gelu_forward(float *out, const float *in, size_t count);
/* Turns the gradient of the output into that of the input, in place. */
void gelu_backward(float *gradient, const float *in, size_t count);

typedef struct attention_shape {
    size_t samples, context, heads, head_size;
} attention_shape;

/* Causal. A row of `qkv` is the queries of all heads, then the keys, then the values. `scores`
 * keeps context x context values for each sample and head, and `scratch` has room for one such. */
void attention_forward(float *out, float *scores, const float *qkv, attention_shape shape);
void attention_backward(float *d_qkv, float *scratch, const float *d_out, const float *scores,
                        const float *qkv, attention_shape shape);

/* Cross-entropy over a split vocabulary, in three steps. After the first the ranks take the maximum
 * of `peaks`, and after the second the sum of `sums`, which has two values for each row. The third
 * leaves the gradient, times `scale`, in `logits`, and returns the sum of the rows' losses. */
void entropy_peaks(float *peaks, const float *logits, vocab_range range, size_t rows);
void entropy_sums(float *sums, float *logits, const float *peaks, const int32_t *targets,
                  vocab_range range, size_t rows);
double entropy_gradient(float *logits, const float *sums, const int32_t *targets, vocab_range range,
                        size_t rows, float scale);

typedef struct adamw_step {
    float lr, beta1, beta2, epsilon, weight_decay;
    float gradient_scale;
    float correction1, correction2; /* 1 - beta^count */
} adamw_step;

void adamw(float *master, float *moment1, float *moment2, const float *gradient, size_t count,
           adamw_step step);

#endif
