/* A mixed-precision Adam state with GPT-2's shapes and the value ranges that training leaves. */
#ifndef SV_BENCH_GPT_STATE_H
#define SV_BENCH_GPT_STATE_H

#include <stepvault/stepvault.h>

/* For each parameter: its BF16 weight, FP32 master, and FP32 first and second moments. */
#define TENSORS_PER_PARAMETER 4

typedef struct gpt_tensor {
    void *data;
    size_t count, bytes;
} gpt_tensor;

typedef struct gpt_state {
    sv_state *state;
    gpt_tensor *tensors;
    size_t tensor_count;
    uint64_t bytes;
    unsigned changes;
} gpt_state;

/* A scale of 1 is GPT-2 small: 592 tensors, 1.74 GB. It multiplies layers and embedding rows. */
gpt_state gpt_state_new(double scale);
void gpt_state_free(gpt_state *gpt);
/* Changes every 16 KiB of every tensor, so that a save can reuse nothing of the one before. */
void gpt_state_change(gpt_state *gpt);
void gpt_state_erase(gpt_state *gpt);
uint64_t gpt_state_fingerprint(const gpt_state *gpt);

#endif
