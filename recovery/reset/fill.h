/* New contents for a tensor, made a chunk at a time. */
#ifndef SV_RECOVERY_RESET_FILL_H
#define SV_RECOVERY_RESET_FILL_H

#include "store/checkpoint.h"

typedef enum sv_fill_kind {
    SV_FILL_NONE,
    SV_FILL_CONSTANT,
    SV_FILL_NORMAL,
    SV_FILL_UNIFORM,
    SV_FILL_COPY
} sv_fill_kind;

typedef struct sv_fill {
    sv_fill_kind kind;
    double number; /* the constant, the deviation or the bound */
    uint64_t key;  /* with an element's index in the whole tensor, it decides the element */
    /* What to copy, and round to the tensor's dtype. It has the same shape, and no alternates. */
    sv_stored_tensor source;
    sv_checkpoint *home;
} sv_fill;

/* `text` is as sv_reset_options.reinit. */
sv_status sv_fill_parse(const char *text, const sv_tensor *weight, int64_t seed, sv_fill *fill);

typedef struct sv_filled_box {
    const sv_fill *fill;
    const sv_tensor *tensor;
    const uint64_t *bounds;
} sv_filled_box;

/* An sv_source_fn, whose context is an sv_filled_box. */
sv_status sv_fill_source(void *filled_box, uint64_t offset, void *out, size_t size);

#endif
