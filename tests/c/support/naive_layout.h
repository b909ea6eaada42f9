/* Random layouts, and what each rank's memory holds under them, worked out one element at a time
 * with none of the library's geometry. */
#ifndef SV_TESTS_NAIVE_LAYOUT_H
#define SV_TESTS_NAIVE_LAYOUT_H

#include "support/testing.h"

#define NAIVE_MAX_PARAMETERS 5
#define NAIVE_MAX_RANKS 12
#define NAIVE_MAX_DIMS 4
#define NAIVE_MAX_DEGREE 8
#define NAIVE_PADDING (-1)

typedef struct naive_model {
    size_t count;
    sv_dtype dtype;
    uint64_t layer_count, expert_count;
    struct naive_parameter {
        char name[64];
        uint32_t ndim;
        uint64_t shape[NAIVE_MAX_DIMS];
        uint64_t layer, expert;
    } parameters[NAIVE_MAX_PARAMETERS];
} naive_model;

typedef enum naive_kind {
    NAIVE_NONE,
    NAIVE_EVEN,
    NAIVE_BALANCED,
    NAIVE_CEIL,
    NAIVE_SIZES,
    NAIVE_PADDED,
    NAIVE_HEADS,
    NAIVE_QKV,
    NAIVE_LAYERS
} naive_kind;

typedef struct naive_cut {
    naive_kind kind;
    uint32_t axis;
    uint64_t segments, segment_lengths[3], turn; /* memory starts with segment `turn` */
    uint64_t sizes[NAIVE_MAX_DEGREE], pad, heads, kv_heads;
    bool grouped, grouped_locally;
} naive_cut;

typedef enum naive_stage {
    NAIVE_FIRST,
    NAIVE_LAST,
    NAIVE_TIED,
    NAIVE_LAYER,
    NAIVE_STACKED
} naive_stage;

typedef struct naive_layout {
    sv_grid grid;
    bool zero, per_parameter;
    uint64_t parameter_align, part_align;
    struct naive_rule {
        char text[512];
        naive_cut pp, ep, tp, dp;
        naive_stage stage;
        bool named_expert;
    } rules[NAIVE_MAX_PARAMETERS];
} naive_layout;

/* One allocation of a rank. Each cell is NAIVE_PADDING or the naive_cell of the element there. */
typedef struct naive_memory {
    sv_tensor tensors[NAIVE_MAX_PARAMETERS];
    size_t indices[NAIVE_MAX_PARAMETERS]; /* of the tensors, in the model */
    sv_flat flat;                         /* points into this struct */
    int64_t *cells;                       /* the caller frees them */
    size_t cell_count;
} naive_memory;

/* A rank has one for dense parameters, one for experts, and one for those that dp splits. */
#define NAIVE_MEMORIES 3

void naive_random_model(uint64_t *seed, naive_model *model);
void naive_random_layout(uint64_t *seed, const naive_model *model, naive_layout *layout);
uint32_t naive_rank_count(const naive_layout *layout);
void naive_fill(const naive_model *model, const naive_layout *layout, const sv_grid *placed,
                size_t which, naive_memory *memory);
int64_t naive_cell(size_t parameter, uint64_t row_major_index);

#endif
