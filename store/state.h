/* A state, as the rest of the library sees it. */
#ifndef SV_STORE_STATE_H
#define SV_STORE_STATE_H

#include "format/manifest.h"
#include "format/table.h"
#include "store/block.h"

struct sv_state {
    SV_ARRAY(sv_tensor) tensors;
    sv_blocks blocks;
    SV_ARRAY(sv_value_info) values; /* each owns its data, since it may be set again and again */
    SV_ARRAY(sv_metric) metrics;
    sv_table tensor_names, value_names, metric_names;
    sv_arena arena;
    sv_hooks hooks;
};

/* The copy's blocks point to the same memory. */
sv_status sv_state_clone(const sv_state *state, sv_state **clone);

/* Whether two descriptions agree in dtype and shape. */
bool sv_tensors_alike(const sv_tensor *a, const sv_tensor *b);

typedef struct sv_tensor_text {
    char text[sizeof(sv_box_text) + 16];
} sv_tensor_text;

/* "BF16 [768, 3072]" */
sv_tensor_text sv_tensor_describe(const sv_tensor *tensor);

#endif
