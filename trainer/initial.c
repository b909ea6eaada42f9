#include "initial.h"

#include "random.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define ORIGIN "the model of --init"
#define GPT2_HEAD_SIZE 64

/* A box of a parameter, in which a vector is a matrix of one row. */
typedef struct box {
    const parameter *owner;
    const sv_tensor *tensor;
    const sv_layout_part *part;
    uint64_t top, left, rows, columns;
} box;

/* Writes the box's values densely. */
typedef void (*box_source)(void *context, const box *wanted, float *values);

static void fill_part(block *owner, const sv_layout_part *part, box_source source, void *context) {
    const sv_tensor *tensor = &owner->tensors[part->parameter];
    uint32_t last = tensor->ndim - 1;
    box wanted = {.owner = &owner->parameters[part->parameter],
                  .tensor = tensor,
                  .part = part,
                  .top = last ? part->offset[0] : 0,
                  .left = part->offset[last],
                  .rows = last ? part->extent[0] : 1,
                  .columns = part->extent[last]};
    float *values = allocate(wanted.rows * wanted.columns, sizeof *values);
    source(context, &wanted, values);
    for (uint64_t row = 0; row < wanted.rows; row++)
        memcpy(owner->masters + part->start + row * (uint64_t)part->strides[0],
               values + row * wanted.columns, wanted.columns * sizeof *values);
    free(values);
}

static void fill(parameters *weights, box_source source, void *context) {
    for (block *each = weights->blocks; each < weights->blocks + weights->block_count; each++) {
        if (!each->held)
            continue;
        sv_layout_part *parts;
        size_t count;
        must(sv_layout_parts(&weights->ranks->grid, &each->flat, &parts, &count));
        for (size_t i = 0; i < count; i++)
            fill_part(each, &parts[i], source, context);
        sv_layout_parts_free(parts);
    }
    parameters_publish(weights);
}

/* ---- Random weights ---- */

static void draw_box(void *seed, const box *wanted, float *values) {
    const parameter *p = wanted->owner;
    uint64_t key = XXH64(p->name, strlen(p->name), *(const uint64_t *)seed);
    for (uint64_t row = wanted->top; row < wanted->top + wanted->rows; row++)
        for (uint64_t column = wanted->left; column < wanted->left + wanted->columns; column++)
            *values++ = p->mean + p->spread * random_normal(key, row * p->shape[1] + column);
}

void initial_random(parameters *weights, uint64_t seed) {
    fill(weights, draw_box, &seed);
}

/* ---- Weights from another store ---- */

/* distilgpt2's names have the prefix, and gpt2's do not. */
static const sv_tensor_info *find(const sv_checkpoint *source, const char *name) {
    const sv_tensor_info *found = sv_checkpoint_find(source, name);
    return found ? found : sv_checkpoint_find(source, name + strlen(MODEL_PREFIX));
}

static const sv_tensor_info *require(const sv_checkpoint *source, const char *name, uint32_t ndim) {
    const sv_tensor_info *found = find(source, name);
    if (!found || found->tensor.ndim != ndim)
        fail(EXIT_USAGE, ORIGIN " is no GPT-2: it has no tensor \"%s\" with %u axes", name, ndim);
    return found;
}

static int64_t count_layers(const sv_checkpoint *source) {
    for (int64_t count = 0;; count++) {
        char name[64];
        snprintf(name, sizeof name, MODEL_PREFIX "h.%" PRId64 ".ln_1.weight", count);
        if (!find(source, name))
            return count;
    }
}

/* Variants of GPT-2 that have the same tensors, but compute something else. */
static void refuse_variants(const json_t *config) {
    const char *activation = json_string_value(json_object_get(config, "activation_function"));
    const json_t *epsilon = json_object_get(config, "layer_norm_epsilon");
    const char *key = NULL;
    if (activation && strcmp(activation, "gelu_new") != 0 &&
        strcmp(activation, "gelu_pytorch_tanh") != 0)
        key = "activation_function";
    else if (epsilon && (float)json_number_value(epsilon) != LAYER_NORM_EPSILON)
        key = "layer_norm_epsilon";
    else if (json_is_false(json_object_get(config, "tie_word_embeddings")))
        key = "tie_word_embeddings";
    else if (json_is_false(json_object_get(config, "scale_attn_weights")))
        key = "scale_attn_weights";
    else if (json_is_true(json_object_get(config, "scale_attn_by_inverse_layer_idx")))
        key = "scale_attn_by_inverse_layer_idx";
    if (key)
        fail(EXIT_USAGE, ORIGIN " differs from GPT-2 in its config's \"%s\"", key);
}

/* No tensor's shape tells the number of heads. */
static void take_heads(settings *config, const sv_checkpoint *source) {
    const char *text;
    json_t *parsed = NULL;
    if (sv_checkpoint_get_text(source, "hf.config", &text) == SV_OK)
        parsed = json_loads(text, 0, NULL);
    refuse_variants(parsed);
    int64_t heads = json_integer_value(json_object_get(parsed, "n_head"));
    json_decref(parsed);
    if (heads) {
        settings_require(config, "heads", heads, ORIGIN);
    } else if (!settings_given(config, "heads")) {
        if (config->width % GPT2_HEAD_SIZE)
            fail(EXIT_USAGE, ORIGIN " has no config that tells its heads: give --heads");
        config->heads = config->width / GPT2_HEAD_SIZE;
        say(ORIGIN " has no config: taking %" PRId64 " heads of size %d, as in every GPT-2 of "
                   "OpenAI's. If that is wrong, give --heads",
            config->heads, GPT2_HEAD_SIZE);
    }
}

void initial_shape(settings *config, const sv_checkpoint *source) {
    const uint64_t *tokens = require(source, MODEL_PREFIX "wte.weight", 2)->tensor.shape;
    const uint64_t *positions = require(source, MODEL_PREFIX "wpe.weight", 2)->tensor.shape;
    settings_require(config, "vocab", (int64_t)tokens[0], ORIGIN);
    settings_require(config, "width", (int64_t)tokens[1], ORIGIN);
    settings_require(config, "positions", (int64_t)positions[0], ORIGIN);
    settings_require(config, "layers", count_layers(source), ORIGIN);
    take_heads(config, source);
}

static float widen_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf((float)(fraction + 1024), exponent - 25)
                                : ldexpf((float)fraction, -24);
    return bits >> 15 ? -size : size;
}

/* Reads a slice of BF16 or F16 as FP32. */
static void read_halves(sv_checkpoint *source, sv_slice slice, size_t count) {
    float *values = slice.data;
    uint16_t *halves = slice.data = allocate(count, sizeof *halves);
    must(sv_checkpoint_read_slices(source, &slice, 1));
    if (slice.tensor->tensor.dtype == SV_BF16)
        widen(values, halves, count);
    else
        for (size_t i = 0; i < count; i++)
            values[i] = widen_half(halves[i]);
    free(halves);
}

static void read_box(void *source, const box *wanted, float *values) {
    const sv_tensor *tensor = wanted->tensor;
    const sv_tensor_info *found = require(source, tensor->name, tensor->ndim);
    sv_dtype dtype = found->tensor.dtype;
    if (memcmp(found->tensor.shape, tensor->shape, tensor->ndim * sizeof *tensor->shape) != 0)
        fail(EXIT_USAGE, ORIGIN " is no GPT-2: \"%s\" does not fit its width", found->tensor.name);
    if (dtype != SV_F32 && dtype != SV_BF16 && dtype != SV_F16)
        fail(EXIT_USAGE, ORIGIN " has \"%s\" as %s; only F32, BF16 and F16 can be trained",
             found->tensor.name, sv_dtype_name(dtype));

    sv_slice slice = {.tensor = found,
                      .region = {.offset = wanted->part->offset, .extent = wanted->part->extent},
                      .data = values};
    if (dtype == SV_F32)
        must(sv_checkpoint_read_slices(source, &slice, 1));
    else
        read_halves(source, slice, wanted->rows * wanted->columns);
}

void initial_copy(parameters *weights, sv_checkpoint *source) {
    fill(weights, read_box, source);
}
