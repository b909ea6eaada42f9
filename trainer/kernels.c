/* The kernels on a CPU. Matrix products are OpenBLAS's. */
#include "kernels.h"

#include <cblas.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#define GELU_SCALE 1.5957691216057308F /* 2 sqrt(2 / pi) */
#define GELU_CUBE 0.044715F

void kernels_use_threads(int count) {
    openblas_set_num_threads(count);
}

typedef struct matrix {
    const float *values;
    size_t stride;
    CBLAS_TRANSPOSE order;
} matrix;

static matrix plain(const float *values, size_t stride) {
    return (matrix){values, stride ? stride : 1, CblasNoTrans};
}

static matrix transposed(const float *values, size_t stride) {
    return (matrix){values, stride ? stride : 1, CblasTrans};
}

/* out = scale * a b + keep * out, where a is rows x inner and b is inner x columns. */
static void multiply(float *out, size_t stride, matrix a, matrix b, size_t rows, size_t inner,
                     size_t columns, float scale, float keep) {
    if (rows && columns)
        cblas_sgemm(CblasRowMajor, a.order, b.order, (int)rows, (int)columns, (int)inner, scale,
                    a.values, (int)a.stride, b.values, (int)b.stride, keep, out, (int)stride);
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* libm's expf would keep loops from being vectorised. This is as exact as FP32, passes NaN on, and
 * holds its argument within 60 of zero so that what follows never meets slow subnormal numbers. */
static inline float exponential(float x) {
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    x = x < -60 ? -60 : x;
    x = x > 60 ? 60 : x;
    float shifted = x * (float)M_LOG2E + rounder, power = shifted - rounder;
    float rest = x - power * 0.693359375F + power * 2.12194440e-4F; /* ln 2, in two parts */
    float series = 1.0F / 24 + rest * (1.0F / 120 + rest * (1.0F / 720 + rest * (1.0F / 5040)));
    series = 1 + rest * (1 + rest * (1.0F / 2 + rest * (1.0F / 6 + rest * series)));
    return series * float_of((bits_of(shifted) + 127) << 23);
}

static inline float dot(const float *a, const float *b, size_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static inline float total(const float *values, size_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

static inline float maximum(const float *values, size_t count) {
    float peak = -INFINITY;
#pragma omp simd reduction(max : peak)
    for (size_t i = 0; i < count; i++)
        peak = values[i] > peak ? values[i] : peak;
    return peak;
}

static inline void scale_by(float *values, float factor, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
}

/* Replaces each value by exp(value - peak), and returns their sum. */
static inline float exponentiate(float *values, float peak, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = exponential(values[i] - peak);
    return total(values, count);
}

void widen(float *out, const bf16 *in, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = float_of((uint32_t)in[i] << 16);
}

void narrow(bf16 *out, const float *in, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = bits_of(in[i]);
        out[i] = isnan(in[i]) ? 0x7fc0 : (bf16)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
}

void clear(float *values, size_t count) {
    memset(values, 0, count * sizeof *values);
}

void accumulate(float *sum, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] += values[i];
}

double sum_of_squares(const float *values, size_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sum;
}

static bool holds(vocab_range range, int32_t token) {
    return token >= range.first && token - range.first < range.count;
}

void embed_forward(float *out, const float *table, const int32_t *tokens, vocab_range range,
                   size_t rows, size_t width) {
    clear(out, rows * width);
    for (size_t row = 0; row < rows; row++)
        if (holds(range, tokens[row]))
            accumulate(out + row * width, table + (tokens[row] - range.first) * width, width);
}

void embed_backward(float *d_table, const float *d_out, const int32_t *tokens, vocab_range range,
                    size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++)
        if (holds(range, tokens[row]))
            accumulate(d_table + (tokens[row] - range.first) * width, d_out + row * width, width);
}

void bias_forward(float *values, const float *bias, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++)
        accumulate(values + row * width, bias, width);
}

void bias_backward(float *d_bias, const float *d_out, size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++)
        accumulate(d_bias, d_out + row * width, width);
}

void linear_forward(float *out, const float *in, const float *weight, size_t rows, size_t inputs,
                    size_t outputs) {
    multiply(out, outputs, plain(in, inputs), plain(weight, outputs), rows, inputs, outputs, 1, 0);
}

void linear_backward(float *d_in, float *d_weight, const float *d_out, const float *in,
                     const float *weight, size_t rows, size_t inputs, size_t outputs) {
    matrix gradient = plain(d_out, outputs);
    multiply(d_in, inputs, gradient, transposed(weight, outputs), rows, outputs, inputs, 1, 0);
    multiply(d_weight, outputs, transposed(in, inputs), gradient, inputs, rows, outputs, 1, 1);
}

void logits_forward(float *out, const float *in, const float *table, size_t rows, size_t width,
                    size_t tokens) {
    multiply(out, tokens, plain(in, width), transposed(table, width), rows, width, tokens, 1, 0);
}

void logits_backward(float *d_in, float *d_table, const float *d_out, const float *in,
                     const float *table, size_t rows, size_t width, size_t tokens) {
    multiply(d_in, width, plain(d_out, tokens), plain(table, width), rows, tokens, width, 1, 0);
    multiply(d_table, width, transposed(d_out, tokens), plain(in, width), tokens, rows, width, 1,
             1);
}

void norm_forward(float *out, float *stats, const float *in, const float *gain, const float *bias,
                  size_t rows, size_t width) {
    for (size_t row = 0; row < rows; row++, in += width, out += width, stats += 2) {
        float mean = total(in, width) / (float)width;
        for (size_t i = 0; i < width; i++)
            out[i] = in[i] - mean;
        float scale = 1 / sqrtf(dot(out, out, width) / (float)width + LAYER_NORM_EPSILON);
        for (size_t i = 0; i < width; i++)
            out[i] = out[i] * scale * gain[i] + bias[i];
        stats[0] = mean;
        stats[1] = scale;
    }
}

void norm_backward(float *d_in, float *d_gain, float *d_bias, const float *d_out, const float *in,
                   const float *stats, const float *gain, size_t rows, size_t width) {
    bias_backward(d_bias, d_out, rows, width);
    for (size_t row = 0; row < rows; row++, in += width, d_in += width, d_out += width) {
        float mean = stats[2 * row], scale = stats[2 * row + 1], along = 0;
#pragma omp simd reduction(+ : along)
        for (size_t i = 0; i < width; i++)
            along += d_out[i] * gain[i] * (in[i] - mean);
        along *= scale / (float)width;
        float shift = dot(d_out, gain, width) / (float)width;
#pragma omp simd
        for (size_t i = 0; i < width; i++) {
            float normal = (in[i] - mean) * scale;
            d_gain[i] += d_out[i] * normal;
            d_in[i] += (d_out[i] * gain[i] - shift - normal * along) * scale;
        }
    }
}

/* GPT-2's (1 + tanh u) / 2 is the logistic function of 2u. */
static inline float gelu_gate(float x) {
    return 1 / (1 + exponential(-GELU_SCALE * x * (1 + GELU_CUBE * x * x)));
}

void gelu_forward(float *out, const float *in, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = in[i] * gelu_gate(in[i]);
}

void gelu_backward(float *gradient, const float *in, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float x = in[i], gate = gelu_gate(x), slope = GELU_SCALE * (1 + 3 * GELU_CUBE * x * x);
        gradient[i] *= gate * (1 + x * (1 - gate) * slope);
    }
}

static void causal_softmax(float *scores, size_t context) {
    for (size_t seen = 1; seen <= context; seen++, scores += context) {
        scale_by(scores, 1 / exponentiate(scores, maximum(scores, seen), seen), seen);
        clear(scores + seen, context - seen);
    }
}

static void softmax_backward(float *gradient, const float *scores, size_t context) {
    for (size_t row = 0; row < context; row++, gradient += context, scores += context) {
        float mean = dot(gradient, scores, context);
        for (size_t i = 0; i < context; i++)
            gradient[i] = scores[i] * (gradient[i] - mean);
    }
}

void attention_forward(float *out, float *scores, const float *qkv, attention_shape shape) {
    size_t n = shape.context, size = shape.head_size, width = shape.heads * size, row = 3 * width;
    float scale = 1 / sqrtf((float)size);
    for (size_t sample = 0; sample < shape.samples; sample++, qkv += n * row, out += n * width)
        for (size_t at = 0; at < width; at += size, scores += n * n) {
            const float *q = qkv + at, *k = q + width, *v = k + width;
            multiply(scores, n, plain(q, row), transposed(k, row), n, size, n, scale, 0);
            causal_softmax(scores, n);
            multiply(out + at, width, plain(scores, n), plain(v, row), n, n, size, 1, 0);
        }
}

void attention_backward(float *d_qkv, float *scratch, const float *d_out, const float *scores,
                        const float *qkv, attention_shape shape) {
    size_t n = shape.context, size = shape.head_size, width = shape.heads * size, row = 3 * width;
    float scale = 1 / sqrtf((float)size);
    for (size_t first = 0; first < shape.samples * n; first += n)
        for (size_t at = 0; at < width; at += size, scores += n * n) {
            const float *q = qkv + first * row + at, *k = q + width, *v = k + width;
            float *d_q = d_qkv + first * row + at, *d_k = d_q + width, *d_v = d_k + width;
            matrix d_head = plain(d_out + first * width + at, width);
            multiply(d_v, row, transposed(scores, n), d_head, n, n, size, 1, 0);
            multiply(scratch, n, d_head, transposed(v, row), n, size, n, 1, 0);
            softmax_backward(scratch, scores, n);
            multiply(d_q, row, plain(scratch, n), plain(k, row), n, n, size, scale, 0);
            multiply(d_k, row, transposed(scratch, n), plain(q, row), n, n, size, scale, 0);
        }
}

void entropy_peaks(float *peaks, const float *logits, vocab_range range, size_t rows) {
    for (size_t row = 0; row < rows; row++)
        peaks[row] = maximum(logits + row * range.count, (size_t)range.count);
}

void entropy_sums(float *sums, float *logits, const float *peaks, const int32_t *targets,
                  vocab_range range, size_t rows) {
    for (size_t row = 0; row < rows; row++, logits += range.count, sums += 2) {
        sums[1] = holds(range, targets[row]) ? logits[targets[row] - range.first] - peaks[row] : 0;
        sums[0] = exponentiate(logits, peaks[row], (size_t)range.count);
    }
}

double entropy_gradient(float *logits, const float *sums, const int32_t *targets, vocab_range range,
                        size_t rows, float scale) {
    double loss = 0;
    for (size_t row = 0; row < rows; row++, logits += range.count, sums += 2) {
        loss += logf(sums[0]) - sums[1];
        scale_by(logits, scale / sums[0], (size_t)range.count);
        if (holds(range, targets[row]))
            logits[targets[row] - range.first] -= scale;
    }
    return loss;
}

void adamw(float *master, float *moment1, float *moment2, const float *gradient, size_t count,
           adamw_step step) {
    float keep = 1 - step.lr * step.weight_decay, rate = step.lr / step.correction1;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        float g = gradient[i] * step.gradient_scale;
        moment1[i] = step.beta1 * moment1[i] + (1 - step.beta1) * g;
        moment2[i] = step.beta2 * moment2[i] + (1 - step.beta2) * g * g;
        float spread = sqrtf(moment2[i] / step.correction2) + step.epsilon;
        master[i] = master[i] * keep - rate * moment1[i] / spread;
    }
}
