#include "support/gpt_state.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/hash.h"
#include "format/memory.h"
#include "support/host.h"
#include "support/testing.h"

#define WIDTH 768
#define CHANGE_STRIDE 4096
#define QUANTILES 65536
/* The lowest mantissa bit that BF16 keeps. */
#define BF16_STEP (1U << 16)

typedef struct parameter {
    const char *name;
    uint64_t rows, columns; /* 0 rows for a vector */
    float mean, deviation;
    float gradient_spread; /* the deviation of the logarithm of its rows' gradient scales */
} parameter;

static const parameter layer_parameters[] = {
    {"ln_1.weight", 0, WIDTH, 1, 0.1F, 0.5F},
    {"ln_1.bias", 0, WIDTH, 0, 0.02F, 0.5F},
    {"attn.c_attn.weight", WIDTH, 3 * WIDTH, 0, 0.04F, 0.5F},
    {"attn.c_attn.bias", 0, 3 * WIDTH, 0, 0.02F, 0.5F},
    {"attn.c_proj.weight", WIDTH, WIDTH, 0, 0.03F, 0.5F},
    {"attn.c_proj.bias", 0, WIDTH, 0, 0.02F, 0.5F},
    {"ln_2.weight", 0, WIDTH, 1, 0.1F, 0.5F},
    {"ln_2.bias", 0, WIDTH, 0, 0.02F, 0.5F},
    {"mlp.c_fc.weight", WIDTH, 4 * WIDTH, 0, 0.04F, 0.5F},
    {"mlp.c_fc.bias", 0, 4 * WIDTH, 0, 0.02F, 0.5F},
    {"mlp.c_proj.weight", 4 * WIDTH, WIDTH, 0, 0.03F, 0.5F},
    {"mlp.c_proj.bias", 0, WIDTH, 0, 0.02F, 0.5F},
};

static float normals[QUANTILES];

static float uniform(uint64_t *seed) {
    return (float)((random_next(seed) >> 40) + 1) * 0x1p-24F;
}

static void draw_normals(uint64_t *seed) {
    for (size_t i = 0; i < QUANTILES; i++) {
        float radius = sqrtf(-2 * logf(uniform(seed)));
        normals[i] = radius * cosf(2 * (float)M_PI * uniform(seed));
    }
}

static float normal(uint64_t bits) {
    return normals[bits % QUANTILES];
}

static uint16_t round_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* With gradients of deviation g and betas of 0.9 and 0.95, Adam's first moment has a deviation of
 * 0.23 g, and its second lies within about 23% of g squared. g varies by row and by column. */
static void fill(const parameter *kind, const gpt_tensor tensors[], uint64_t *seed) {
    uint16_t *weight = tensors[0].data;
    float *master = tensors[1].data, *first = tensors[2].data, *second = tensors[3].data;
    float column_scales[4 * WIDTH];
    for (size_t column = 0; column < kind->columns; column++)
        column_scales[column] = expf(0.3F * normal(random_next(seed)));
    for (size_t at = 0; at < tensors[0].count;) {
        float deviation = kind->deviation * expf(0.25F * normal(random_next(seed)));
        float row_scale = 1e-4F * expf(kind->gradient_spread * normal(random_next(seed)));
        for (size_t column = 0; column < kind->columns; column++, at++) {
            uint64_t bits = random_next(seed);
            float dither = 1 + (float)(bits >> 48) * 0x1p-22F;
            float gradient = row_scale * column_scales[column] * dither;
            float wander = 1 + 0.115F * normal(bits >> 32);
            master[at] = kind->mean + deviation * dither * normal(bits);
            weight[at] = round_to_bf16(master[at]);
            first[at] = 0.23F * gradient * normal(bits >> 16);
            second[at] = gradient * gradient * wander * wander;
        }
    }
}

static void add_parameter(gpt_state *gpt, const char *prefix, parameter kind, uint64_t *seed) {
    static const char *const groups[] = {"model", "master", "exp_avg", "exp_avg_sq"};
    static const sv_role roles[] = {SV_ROLE_WEIGHT, SV_ROLE_MASTER, SV_ROLE_MOMENT1,
                                    SV_ROLE_MOMENT2};
    char names[TENSORS_PER_PARAMETER][96];
    const uint64_t shape[] = {kind.rows, kind.columns};
    gpt_tensor *tensors = gpt->tensors + gpt->tensor_count;
    for (size_t i = 0; i < TENSORS_PER_PARAMETER; i++) {
        sv_dtype dtype = i == 0 ? SV_BF16 : SV_F32;
        tensors[i].count = SV_MAX(kind.rows, 1) * kind.columns;
        tensors[i].bytes = tensors[i].count * sv_dtype_size(dtype);
        /* As PyTorch allocates: one block a tensor, aligned to 64 bytes. */
        tensors[i].data = aligned_alloc(64, tensors[i].bytes);
        if (!tensors[i].data)
            give_up("the state does not fit in memory; lower --scale");
        snprintf(names[i], sizeof(names[i]), "%s.%s%s", groups[i], prefix, kind.name);
        sv_shard shard = {.tensor = {.name = names[i],
                                     .dtype = dtype,
                                     .ndim = kind.rows ? 2 : 1,
                                     .shape = kind.rows ? shape : shape + 1,
                                     .role = roles[i],
                                     .parameter = i == 0 ? NULL : names[0]},
                          .data = tensors[i].data};
        require_ok(sv_state_add(gpt->state, &shard, 1));
        gpt->bytes += tensors[i].bytes;
    }
    gpt->tensor_count += TENSORS_PER_PARAMETER;
    fill(&kind, tensors, seed);
}

static uint64_t scaled(uint64_t count, double scale) {
    return (uint64_t)ceil((double)count * scale);
}

gpt_state gpt_state_new(double scale) {
    const parameter others[] = {
        {"wte.weight", scaled(50257, scale), WIDTH, 0, 0.04F, 1.5F},
        {"wpe.weight", scaled(1024, scale), WIDTH, 0, 0.02F, 0.5F},
        {"ln_f.weight", 0, WIDTH, 1, 0.1F, 0.5F},
        {"ln_f.bias", 0, WIDTH, 0, 0.02F, 0.5F},
    };
    size_t layers = scaled(12, scale);
    size_t parameters = SV_COUNT_OF(others) + layers * SV_COUNT_OF(layer_parameters);
    gpt_state gpt = {.tensors = calloc(parameters * TENSORS_PER_PARAMETER, sizeof(gpt_tensor))};
    if (!gpt.tensors)
        give_up("out of memory");
    require_ok(sv_state_new(&gpt.state));
    uint64_t seed = 1;
    draw_normals(&seed);
    for (size_t i = 0; i < SV_COUNT_OF(others); i++)
        add_parameter(&gpt, "", others[i], &seed);
    for (size_t layer = 0; layer < layers; layer++) {
        char prefix[32];
        snprintf(prefix, sizeof(prefix), "h.%zu.", layer);
        for (size_t i = 0; i < SV_COUNT_OF(layer_parameters); i++)
            add_parameter(&gpt, prefix, layer_parameters[i], &seed);
    }
    return gpt;
}

void gpt_state_free(gpt_state *gpt) {
    sv_state_free(gpt->state);
    for (size_t i = 0; i < gpt->tensor_count; i++)
        free(gpt->tensors[i].data);
    free(gpt->tensors);
}

static void nudge(float *value) {
    uint32_t bits;
    memcpy(&bits, value, sizeof(bits));
    bits += BF16_STEP;
    memcpy(value, &bits, sizeof(bits));
}

void gpt_state_change(gpt_state *gpt) {
    size_t start = gpt->changes++ % WIDTH;
    for (size_t i = 0; i < gpt->tensor_count; i += TENSORS_PER_PARAMETER) {
        const gpt_tensor *tensors = gpt->tensors + i;
        for (size_t at = start; at < tensors[0].count; at += CHANGE_STRIDE) {
            for (size_t j = 1; j < TENSORS_PER_PARAMETER; j++)
                nudge((float *)tensors[j].data + at);
            ((uint16_t *)tensors[0].data)[at] = round_to_bf16(((float *)tensors[1].data)[at]);
        }
    }
}

void gpt_state_erase(gpt_state *gpt) {
    for (size_t i = 0; i < gpt->tensor_count; i++)
        memset(gpt->tensors[i].data, 0xff, gpt->tensors[i].bytes);
}

uint64_t gpt_state_fingerprint(const gpt_state *gpt) {
    uint64_t chain = 0;
    for (size_t i = 0; i < gpt->tensor_count; i++)
        chain = sv_fingerprint_of(gpt->tensors[i].data, gpt->tensors[i].bytes, chain).low;
    return chain;
}
