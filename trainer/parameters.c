#include "parameters.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIRST_SPREAD 0.02F

/* Appends a vector (`rows` is 0) or a matrix. `split` and `place` make up its layout rule. */
static parameter *define(block *owner, const char *module, const char *leaf, uint64_t rows,
                         uint64_t columns, const char *split, const char *place) {
    parameter *added = &owner->parameters[owner->count];
    *added =
        (parameter){.shape = {rows, columns}, .split = split, .spread = rows ? FIRST_SPREAD : 0};
    snprintf(added->name, sizeof added->name, MODEL_PREFIX "%s%s", module, leaf);
    snprintf(added->rule, sizeof added->rule, "%s %s", split ? split : "", place);
    owner->tensors[owner->count++] = (sv_tensor){.name = added->name,
                                                 .dtype = SV_BF16,
                                                 .ndim = rows ? 2 : 1,
                                                 .shape = added->shape + !rows,
                                                 .role = SV_ROLE_WEIGHT,
                                                 .layout = added->rule + !split};
    return added;
}

static void define_layer(block *layer, int index, const settings *config) {
    char name[16], qkv[32], place[32];
    snprintf(name, sizeof name, "h.%d.", index);
    snprintf(qkv, sizeof qkv, "qkv(-1, heads=%d)", (int)config->heads);
    snprintf(place, sizeof place, "layer(of=%d)", (int)config->layers);
    uint64_t width = (uint64_t)config->width;
    /* GPT-2 starts what writes to the residual stream smaller, the more layers do so. */
    float residual = FIRST_SPREAD / sqrtf(2 * (float)config->layers);
    define(layer, name, "ln_1.weight", 0, width, NULL, place)->mean = 1;
    define(layer, name, "ln_1.bias", 0, width, NULL, place);
    define(layer, name, "attn.c_attn.weight", width, 3 * width, qkv, place);
    define(layer, name, "attn.c_attn.bias", 0, 3 * width, qkv, place);
    define(layer, name, "attn.c_proj.weight", width, width, "tp(0)", place)->spread = residual;
    define(layer, name, "attn.c_proj.bias", 0, width, NULL, place);
    define(layer, name, "ln_2.weight", 0, width, NULL, place)->mean = 1;
    define(layer, name, "ln_2.bias", 0, width, NULL, place);
    define(layer, name, "mlp.c_fc.weight", width, 4 * width, "tp(1)", place);
    define(layer, name, "mlp.c_fc.bias", 0, 4 * width, "tp(0)", place);
    define(layer, name, "mlp.c_proj.weight", 4 * width, width, "tp(0)", place)->spread = residual;
    define(layer, name, "mlp.c_proj.bias", 0, width, NULL, place);
}

static void define_model(parameters *self, const settings *config) {
    uint64_t width = (uint64_t)config->width;
    self->block_count = (size_t)config->layers + 3;
    self->blocks = pool_take(&self->memory, self->block_count, sizeof *self->blocks);
    self->tokens = &self->blocks[0];
    self->positions = &self->blocks[1];
    self->layers = &self->blocks[2];
    self->final_norm = &self->blocks[self->block_count - 1];
    define(self->tokens, "wte.", "weight", (uint64_t)config->vocab, width, "tp(0, pad=16)",
           "pp(first, last)");
    define(self->positions, "wpe.", "weight", (uint64_t)config->positions, width, NULL,
           "pp(first)");
    for (int i = 0; i < config->layers; i++)
        define_layer(&self->layers[i], i, config);
    define(self->final_norm, "ln_f.", "weight", 0, width, NULL, "pp(last)")->mean = 1;
    define(self->final_norm, "ln_f.", "bias", 0, width, NULL, "pp(last)");
}

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most) {
    return value < least ? least : value > most ? most : value;
}

/* Marks a block as this stage's, and finds which of its elements are this rank's to update. */
static void hold(const parameters *self, block *held) {
    const sv_grid *grid = &self->ranks->grid;
    held->held = true;
    held->flat = (sv_flat){.parameters = held->tensors,
                           .parameter_count = held->count,
                           .parts = self->zero ? grid->dp : 1,
                           .part = self->zero ? grid->dp_rank : 0};
    uint64_t part_size, count;
    must(sv_flat_size(grid, &held->flat, &part_size, held->offsets));
    held->part_size = part_size;
    held->size = part_size * held->flat.parts;
    uint64_t first = part_size * held->flat.part, end = first + part_size;
    for (size_t i = 0; i < held->count; i++) {
        must(sv_layout_local_shape(grid, &held->tensors[i], NULL, &count));
        uint64_t start = clamp(held->offsets[i], first, end);
        held->parameters[i].start = start - first;
        held->parameters[i].count = clamp(held->offsets[i] + count, first, end) - start;
    }
}

static void hold_stage(parameters *self, const settings *config) {
    const mesh *ranks = self->ranks;
    uint64_t *numbers = allocate((size_t)config->layers, sizeof *numbers), count;
    must(sv_grid_layers(&ranks->grid, (uint64_t)config->layers, numbers, &count));
    self->layers += numbers[0];
    self->layer_count = count;
    free(numbers);
    for (size_t i = 0; i < self->layer_count; i++)
        hold(self, &self->layers[i]);
    if (ranks->first_stage)
        hold(self, self->positions);
    if (ranks->last_stage)
        hold(self, self->final_norm);
    if (!ranks->first_stage && !ranks->last_stage)
        return;
    hold(self, self->tokens);
    uint64_t shape[2];
    must(sv_layout_local_shape(&ranks->grid, self->tokens->tensors, shape, NULL));
    uint64_t first = shape[0] * ranks->grid.tp_rank;
    uint64_t end = clamp((uint64_t)config->vocab, first, first + shape[0]);
    self->vocab = (vocab_range){(int32_t)first, (int32_t)(end - first)};
}

static size_t kept_size(const parameters *self, const block *source) {
    return self->zero == 3 ? source->part_size : source->size;
}

/* Where this rank's part starts in what it keeps of a block's weights and gradients. */
static size_t part_start(const parameters *self, const block *source) {
    return self->zero == 3 ? 0 : source->part_size * source->flat.part;
}

/* Linux grants more memory than it has, and kills the process that uses it. */
static void check_memory(const parameters *self) {
    double needed = 0, present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    for (const block *each = self->blocks; each < self->blocks + self->block_count; each++)
        needed += (double)kept_size(self, each) * (sizeof(bf16) + sizeof(float)) +
                  (double)each->part_size * 3 * sizeof(float);
    if (needed > present)
        fail(EXIT_USAGE,
             "a rank's parameters need %.1f GB, but its machine has %.1f GB: spread the model over "
             "more machines with --tp, --pp or --zero 3",
             needed / 1e9, present / 1e9);
}

void parameters_create(parameters *self, const settings *config, const mesh *ranks) {
    *self = (parameters){.ranks = ranks, .zero = (int)config->zero};
    define_model(self, config);
    hold_stage(self, config);
    check_memory(self);
    size_t largest = 0, largest_part = 0;
    for (block *each = self->blocks; each < self->blocks + self->block_count; each++) {
        if (!each->held)
            continue;
        each->weights = pool_take(&self->memory, kept_size(self, each), sizeof(bf16));
        each->gradients = pool_take(&self->memory, kept_size(self, each), sizeof(float));
        each->masters = pool_take(&self->memory, each->part_size, sizeof(float));
        each->moment1 = pool_take(&self->memory, each->part_size, sizeof(float));
        each->moment2 = pool_take(&self->memory, each->part_size, sizeof(float));
        if (each->size > largest) {
            largest = each->size;
            largest_part = each->part_size;
        }
    }
    self->widened = pool_take(&self->memory, largest, sizeof(float));
    self->summed_part = pool_take(&self->memory, self->zero ? largest_part : 0, sizeof(float));
    self->gathered = pool_take(&self->memory, self->zero == 3 ? largest : 0, sizeof(bf16));
    self->whole_gradients = pool_take(&self->memory, self->zero == 3 ? largest : 0, sizeof(float));
}

void parameters_destroy(parameters *self) {
    pool_free(&self->memory);
    *self = (parameters){0};
}

block_view parameters_gradients(const parameters *self, const block *source) {
    float *gradients = self->zero == 3 ? self->whole_gradients : source->gradients;
    block_view view = {0};
    for (size_t i = 0; i < source->count; i++)
        view.d[i] = gradients + source->offsets[i];
    return view;
}

block_view parameters_fetch(parameters *self, const block *source) {
    if (self->zero == 3) {
        memcpy(self->gathered + source->part_size * source->flat.part, source->weights,
               source->part_size * sizeof(bf16));
        team_gather_parts(&self->ranks->data, self->gathered, source->part_size);
    }
    widen(self->widened, self->zero == 3 ? self->gathered : source->weights, source->size);
    block_view view = parameters_gradients(self, source);
    for (size_t i = 0; i < source->count; i++)
        view.w[i] = self->widened + source->offsets[i];
    return view;
}

void parameters_release(parameters *self, block *source) {
    if (self->zero != 3)
        return;
    team_sum_parts(&self->ranks->data, self->whole_gradients, self->summed_part, source->part_size);
    accumulate(source->gradients, self->summed_part, source->part_size);
    clear(self->whole_gradients, source->size);
}

void parameters_clear_gradients(parameters *self) {
    for (block *each = self->blocks; each < self->blocks + self->block_count; each++)
        if (each->held)
            clear(each->gradients, kept_size(self, each));
}

float *parameters_part_gradients(const parameters *self, const block *source) {
    return source->gradients + part_start(self, source);
}

void parameters_sum_gradients(parameters *self) {
    const team *data = &self->ranks->data;
    for (block *each = self->blocks; each < self->blocks + self->block_count; each++) {
        if (!each->held)
            continue;
        float *part = parameters_part_gradients(self, each);
        if (self->zero == 0) {
            team_sum(data, part, each->size);
        } else if (self->zero == 1 && data->size > 1) {
            team_sum_parts(data, each->gradients, self->summed_part, each->part_size);
            memcpy(part, self->summed_part, each->part_size * sizeof *part);
        }
        if (each == self->tokens)
            team_sum(&self->ranks->tie, part, each->part_size);
    }
}

void parameters_publish(parameters *self) {
    for (block *each = self->blocks; each < self->blocks + self->block_count; each++) {
        if (!each->held)
            continue;
        narrow(each->weights + part_start(self, each), each->masters, each->part_size);
        if (self->zero == 1)
            team_gather_parts(&self->ranks->data, each->weights, each->part_size);
    }
}
