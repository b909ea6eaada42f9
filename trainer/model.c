/* Tensor parallelism is Megatron's: the first matrix of attention and of the MLP is split by
 * columns and the second by rows, so each half of a layer needs one sum over the ranks going
 * forward and one going back. Weights are BF16; activations and gradients are FP32. */
#include "model.h"

#include <stdlib.h>

/* What a layer's backward pass needs from its forward pass. */
typedef struct layer_memory {
    float *in, *normed1, *stats1, *qkv, *scores, *attended;
    float *middle, *normed2, *stats2, *up, *gated;
    float *out; /* the next layer's `in` */
} layer_memory;

/* A micro-batch between its forward and its backward pass. */
typedef struct pass {
    size_t samples, rows;
    int32_t *inputs, *targets;
    layer_memory *layers;
    float *in, *out; /* of the stage */
} pass;

struct model {
    parameters *weights;
    const mesh *ranks;
    size_t batch, context, width;
    size_t heads, inner; /* this rank's attention heads, and their width together */
    size_t micro_batches, max_samples;
    pass *passes;
    size_t pass_count;
    float *normed, *stats, *logits, *peaks, *sums;               /* of the head */
    float *d_stream, *d_normed, *d_attended, *d_wide, *d_scores; /* of the backward pass */
    outbox onward, back;
    pool memory;
};

/* ---- A layer ---- */

static attention_shape attention_of(const model *self, const pass *batch) {
    return (attention_shape){batch->samples, self->context, self->heads, self->inner / self->heads};
}

/* Each rank has part of a product that was split by rows. Makes it whole, and adds the residual. */
static void join(const model *self, float *out, const float *bias, const float *residual,
                 size_t rows) {
    team_sum(&self->ranks->tensor, out, rows * self->width);
    bias_forward(out, bias, rows, self->width);
    accumulate(out, residual, rows * self->width);
}

static void layer_forward(model *self, const pass *batch, size_t index) {
    block_view p = parameters_fetch(self->weights, &self->weights->layers[index]);
    const layer_memory *a = &batch->layers[index];
    size_t rows = batch->rows, width = self->width, inner = self->inner;

    norm_forward(a->normed1, a->stats1, a->in, p.w[NORM1_GAIN], p.w[NORM1_BIAS], rows, width);
    linear_forward(a->qkv, a->normed1, p.w[QKV_WEIGHT], rows, width, 3 * inner);
    bias_forward(a->qkv, p.w[QKV_BIAS], rows, 3 * inner);
    attention_forward(a->attended, a->scores, a->qkv, attention_of(self, batch));
    linear_forward(a->middle, a->attended, p.w[MIX_WEIGHT], rows, inner, width);
    join(self, a->middle, p.w[MIX_BIAS], a->in, rows);

    norm_forward(a->normed2, a->stats2, a->middle, p.w[NORM2_GAIN], p.w[NORM2_BIAS], rows, width);
    linear_forward(a->up, a->normed2, p.w[UP_WEIGHT], rows, width, 4 * inner);
    bias_forward(a->up, p.w[UP_BIAS], rows, 4 * inner);
    gelu_forward(a->gated, a->up, rows * 4 * inner);
    linear_forward(a->out, a->gated, p.w[DOWN_WEIGHT], rows, 4 * inner, width);
    join(self, a->out, p.w[DOWN_BIAS], a->middle, rows);
}

/* Turns `d_stream` from the gradient of the layer's output into that of its input. */
static void layer_backward(model *self, const pass *batch, size_t index) {
    block *layer = &self->weights->layers[index];
    block_view p = parameters_fetch(self->weights, layer);
    const layer_memory *a = &batch->layers[index];
    size_t rows = batch->rows, width = self->width, inner = self->inner;
    float *d_stream = self->d_stream, *d_normed = self->d_normed, *d_wide = self->d_wide;

    bias_backward(p.d[DOWN_BIAS], d_stream, rows, width);
    linear_backward(d_wide, p.d[DOWN_WEIGHT], d_stream, a->gated, p.w[DOWN_WEIGHT], rows, 4 * inner,
                    width);
    gelu_backward(d_wide, a->up, rows * 4 * inner);
    bias_backward(p.d[UP_BIAS], d_wide, rows, 4 * inner);
    linear_backward(d_normed, p.d[UP_WEIGHT], d_wide, a->normed2, p.w[UP_WEIGHT], rows, width,
                    4 * inner);
    team_sum(&self->ranks->tensor, d_normed, rows * width);
    norm_backward(d_stream, p.d[NORM2_GAIN], p.d[NORM2_BIAS], d_normed, a->middle, a->stats2,
                  p.w[NORM2_GAIN], rows, width);

    bias_backward(p.d[MIX_BIAS], d_stream, rows, width);
    linear_backward(self->d_attended, p.d[MIX_WEIGHT], d_stream, a->attended, p.w[MIX_WEIGHT], rows,
                    inner, width);
    attention_backward(d_wide, self->d_scores, self->d_attended, a->scores, a->qkv,
                       attention_of(self, batch));
    bias_backward(p.d[QKV_BIAS], d_wide, rows, 3 * inner);
    linear_backward(d_normed, p.d[QKV_WEIGHT], d_wide, a->normed1, p.w[QKV_WEIGHT], rows, width,
                    3 * inner);
    team_sum(&self->ranks->tensor, d_normed, rows * width);
    norm_backward(d_stream, p.d[NORM1_GAIN], p.d[NORM1_BIAS], d_normed, a->in, a->stats1,
                  p.w[NORM1_GAIN], rows, width);

    parameters_release(self->weights, layer);
}

/* ---- The two ends ---- */

static void embedding_forward(model *self, const pass *batch) {
    parameters *weights = self->weights;
    block_view p = parameters_fetch(weights, weights->tokens);
    embed_forward(batch->in, p.w[WEIGHT], batch->inputs, weights->vocab, batch->rows, self->width);
    team_sum(&self->ranks->tensor, batch->in, batch->rows * self->width);

    /* The position embeddings are a bias on each whole sample. */
    p = parameters_fetch(weights, weights->positions);
    bias_forward(batch->in, p.w[WEIGHT], batch->samples, self->context * self->width);
}

static void embedding_backward(model *self, const pass *batch) {
    parameters *weights = self->weights;
    block_view p = parameters_gradients(weights, weights->positions);
    bias_backward(p.d[WEIGHT], self->d_stream, batch->samples, self->context * self->width);
    parameters_release(weights, weights->positions);

    p = parameters_gradients(weights, weights->tokens);
    embed_backward(p.d[WEIGHT], self->d_stream, batch->inputs, weights->vocab, batch->rows,
                   self->width);
    parameters_release(weights, weights->tokens);
}

/* From the last layer's output to the loss, and straight back to `d_stream`. The logits stay split
 * by vocabulary: the ranks exchange three numbers a token. Returns this batch's share of the loss.
 */
static double head_forward_and_backward(model *self, const pass *batch) {
    parameters *weights = self->weights;
    const team *tensor = &self->ranks->tensor;
    vocab_range vocab = weights->vocab;
    size_t rows = batch->rows, width = self->width, tokens = (size_t)vocab.count;
    double share = 1 / (double)(self->batch * self->context);

    block_view p = parameters_fetch(weights, weights->final_norm);
    norm_forward(self->normed, self->stats, batch->out, p.w[WEIGHT], p.w[BIAS], rows, width);

    p = parameters_fetch(weights, weights->tokens);
    logits_forward(self->logits, self->normed, p.w[WEIGHT], rows, width, tokens);
    entropy_peaks(self->peaks, self->logits, vocab, rows);
    team_max(tensor, self->peaks, rows);
    entropy_sums(self->sums, self->logits, self->peaks, batch->targets, vocab, rows);
    team_sum(tensor, self->sums, 2 * rows);
    double loss =
        entropy_gradient(self->logits, self->sums, batch->targets, vocab, rows, (float)share);
    logits_backward(self->d_normed, p.d[WEIGHT], self->logits, self->normed, p.w[WEIGHT], rows,
                    width, tokens);
    team_sum(tensor, self->d_normed, rows * width);
    parameters_release(weights, weights->tokens);

    p = parameters_fetch(weights, weights->final_norm);
    clear(self->d_stream, rows * width);
    norm_backward(self->d_stream, p.d[WEIGHT], p.d[BIAS], self->d_normed, batch->out, self->stats,
                  p.w[WEIGHT], rows, width);
    parameters_release(weights, weights->final_norm);
    return loss * share;
}

/* ---- A stage of the pipeline ---- */

static void stage_forward(model *self, const pass *batch) {
    const team *line = &self->ranks->pipeline;
    size_t count = batch->rows * self->width;
    if (self->ranks->first_stage)
        embedding_forward(self, batch);
    else
        team_receive(line, line->rank - 1, batch->in, count);
    for (size_t i = 0; i < self->weights->layer_count; i++)
        layer_forward(self, batch, i);
    if (!self->ranks->last_stage)
        team_send(line, line->rank + 1, &self->onward, batch->out, count);
}

static double stage_backward(model *self, const pass *batch) {
    const team *line = &self->ranks->pipeline;
    size_t count = batch->rows * self->width;
    double loss = 0;
    if (self->ranks->last_stage)
        loss = head_forward_and_backward(self, batch);
    else
        team_receive(line, line->rank + 1, self->d_stream, count);
    for (size_t i = self->weights->layer_count; i-- > 0;)
        layer_backward(self, batch, i);
    if (self->ranks->first_stage)
        embedding_backward(self, batch);
    else
        team_send(line, line->rank - 1, &self->back, self->d_stream, count);
    return loss;
}

/* The global batch is cut evenly into the micro-batches of all data-parallel ranks. One may come
 * out empty; it still runs, because with ZeRO-3 the other ranks need this one's weights. */
static pass *take_samples(model *self, const dataset *data, uint64_t first_sample, size_t index) {
    size_t cuts = self->micro_batches * self->ranks->grid.dp;
    size_t cut = self->micro_batches * self->ranks->grid.dp_rank + index;
    size_t start = self->batch * cut / cuts;
    pass *batch = &self->passes[index % self->pass_count];
    batch->samples = self->batch * (cut + 1) / cuts - start;
    batch->rows = batch->samples * self->context;
    for (size_t i = 0; i < batch->samples; i++)
        dataset_sample(data, first_sample + start + i, batch->inputs + i * self->context,
                       batch->targets + i * self->context);
    return batch;
}

/* One forward, one backward: a stage runs ahead by one micro-batch for each stage after it. */
double model_gradients(model *self, const dataset *data, uint64_t first_sample) {
    size_t lead = self->pass_count - 1;
    double loss = 0;
    parameters_clear_gradients(self->weights);
    for (size_t i = 0; i < self->micro_batches + lead; i++) {
        if (i < self->micro_batches)
            stage_forward(self, take_samples(self, data, first_sample, i));
        if (i >= lead)
            loss += stage_backward(self, &self->passes[(i - lead) % self->pass_count]);
    }
    team_flush(&self->ranks->pipeline, &self->onward);
    team_flush(&self->ranks->pipeline, &self->back);
    parameters_sum_gradients(self->weights);

    loss = self->ranks->tensor.rank == 0 ? loss : 0;
    team_sum_doubles(&self->ranks->all, &loss, 1);
    return loss;
}

/* ---- Memory ---- */

/* `columns` values for each token of the largest micro-batch. */
static float *per_token(model *self, size_t columns) {
    return pool_take(&self->memory, self->max_samples * self->context * columns, sizeof(float));
}

static void create_pass(model *self, pass *batch) {
    size_t width = self->width, inner = self->inner;
    batch->inputs = pool_take(&self->memory, self->max_samples * self->context, sizeof(int32_t));
    batch->targets = pool_take(&self->memory, self->max_samples * self->context, sizeof(int32_t));
    batch->layers = pool_take(&self->memory, self->weights->layer_count, sizeof *batch->layers);
    batch->in = batch->out = per_token(self, width);
    for (size_t i = 0; i < self->weights->layer_count; i++) {
        layer_memory *a = &batch->layers[i];
        a->in = batch->out;
        a->normed1 = per_token(self, width);
        a->stats1 = per_token(self, 2);
        a->qkv = per_token(self, 3 * inner);
        a->scores = per_token(self, self->heads * self->context);
        a->attended = per_token(self, inner);
        a->middle = per_token(self, width);
        a->normed2 = per_token(self, width);
        a->stats2 = per_token(self, 2);
        a->up = per_token(self, 4 * inner);
        a->gated = per_token(self, 4 * inner);
        a->out = batch->out = per_token(self, width);
    }
}

static void create_scratch(model *self) {
    self->normed = per_token(self, self->width);
    self->stats = per_token(self, 2);
    self->logits =
        per_token(self, self->ranks->last_stage ? (size_t)self->weights->vocab.count : 0);
    self->peaks = per_token(self, 1);
    self->sums = per_token(self, 2);
    self->d_stream = per_token(self, self->width);
    self->d_normed = per_token(self, self->width);
    self->d_attended = per_token(self, self->inner);
    self->d_wide = per_token(self, 4 * self->inner);
    self->d_scores = pool_take(&self->memory, self->context * self->context, sizeof(float));
    self->onward.values = per_token(self, self->width);
    self->back.values = per_token(self, self->width);
}

static size_t divide_up(size_t amount, size_t parts) {
    return (amount + parts - 1) / parts;
}

model *model_new(const settings *config, parameters *weights) {
    const sv_grid *grid = &weights->ranks->grid;
    model *self = allocate(1, sizeof *self);
    *self = (model){.weights = weights,
                    .ranks = weights->ranks,
                    .batch = (size_t)config->batch,
                    .context = (size_t)config->context,
                    .width = (size_t)config->width,
                    .heads = (size_t)config->heads / grid->tp,
                    .inner = (size_t)config->width / grid->tp};
    self->micro_batches = divide_up(self->batch, grid->dp * (size_t)config->micro_batch);
    self->max_samples = divide_up(self->batch, grid->dp * self->micro_batches);
    size_t stages_left = grid->pp - grid->pp_rank;
    self->pass_count = stages_left < self->micro_batches ? stages_left : self->micro_batches;

    self->passes = pool_take(&self->memory, self->pass_count, sizeof *self->passes);
    for (size_t i = 0; i < self->pass_count; i++)
        create_pass(self, &self->passes[i]);
    create_scratch(self);
    return self;
}

void model_free(model *self) {
    pool_free(&self->memory);
    free(self);
}
