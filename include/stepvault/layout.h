/* Describing how tensors are split over ranks.
 *
 * A tensor has its logical shape and, in `sv_tensor.layout`, a rule that holds for any degrees. A
 * grid has the degrees and this rank's place. From the two follows what this rank holds: its local
 * tensor. A rule is clauses with spaces between them; NULL, "" and "replicated" split nothing.
 *
 *   tp(0)                     axis 0 in equal parts; -1 is the last axis
 *   tp(1, balanced)           uneven parts; also `ceil` (like torch.chunk) or `sizes=5:3`
 *   tp(0, pad=128)            first padded to a multiple of 128 * tp. Padding is outside the
 *                             logical shape: saves pass over it, and loads leave it as it is.
 *   tp(0, fused=2)            segments that are each split, as in SwiGLU; also `fused=512:64:64`
 *   qkv(0, heads=32, kv=8)    fused attention over tp. With kv < tp, ranks share a KV head.
 *                             `order=` is contiguous (the default), per_head or grouped, and
 *                             `local=` is the order in memory if that differs.
 *   ep(0), dp(0, ceil)        the same splits over expert or data ranks
 *   layer, layer(of=12)       on the stage of the layer whose number is the first in the name
 *   expert, expert(of=8)      on the ranks of the expert whose number is the last in the name
 *   pp(first), pp(last)       on that stage; pp(first, last) is a tie, held under one name by both
 *
 * docs/resharding.md has the rest. */
#ifndef STEPVAULT_LAYOUT_H
#define STEPVAULT_LAYOUT_H

#include <stepvault/checkpoint.h>

#define SV_MAX_RULE_BYTES 4096
#define SV_MAX_RULES_BYTES 1048576

/* A degree of 0 counts as 1, so all zeros is a single process. */
typedef struct sv_grid {
    uint32_t dp, tp, pp;
    uint32_t ep; /* adds no ranks: the experts are spread over data-parallel ones */
    uint32_t dp_rank, tp_rank, pp_rank, ep_rank;
    uint32_t virtual_stages;      /* runs of layers that each stage holds, interleaved */
    const uint64_t *stage_layers; /* layers in each of pp * virtual_stages runs; NULL if balanced */
} sv_grid;

/* Sets the coordinates of `rank`, of dp * tp * pp: tp varies fastest, then dp, then pp, and ep_rank
 * is dp_rank % ep. Jobs that number their ranks otherwise set the coordinates themselves. */
SV_API sv_status sv_grid_place(sv_grid *grid, uint32_t rank);

/* The model's numbers for the layers of this stage, in local order. `layers` has room for
 * `layer_count`. Tensors are named by these numbers, so that any stage can load them. */
SV_API sv_status sv_grid_layers(const sv_grid *grid, uint64_t layer_count, uint64_t *layers,
                                uint64_t *held_count);
/* The experts of this rank are `held_count` from `first` on. */
SV_API sv_status sv_grid_experts(const sv_grid *grid, uint64_t expert_count, uint64_t *first,
                                 uint64_t *held_count);

/* The shape (`ndim` entries) and element count of the local tensor, padding included. Either may be
 * NULL. An impossible split is SV_ERR_INVALID, with the reason, here and below. */
SV_API sv_status sv_layout_local_shape(const sv_grid *grid, const sv_tensor *tensor,
                                       uint64_t *shape, uint64_t *element_count);
/* The reverse: `local` has the local shape. Uneven and padded splits need `size=` in the rule. */
SV_API sv_status sv_layout_logical_shape(const sv_grid *grid, const sv_tensor *local,
                                         uint64_t *shape);
/* Writes the model's name for a tensor that this rank names by its local layer and expert numbers,
 * as its rule's `layer(of=N)` and `expert(of=N)` say. `name` has SV_MAX_NAME_BYTES + 1 bytes. */
SV_API sv_status sv_layout_logical_name(const sv_grid *grid, const sv_tensor *local, char *name);

/* Adds this rank's local tensor, which is dense at `data`. */
SV_API sv_status sv_layout_add(sv_state *state, const sv_grid *grid, const sv_tensor *tensor,
                               void *data);

/* Memory that is laid out like a parameter: its weights, or optimizer state that follows it. */
typedef struct sv_storage {
    const char *prefix; /* the tensor's name is the parameter's between these; each may be NULL */
    const char *suffix;
    sv_dtype dtype;
    sv_role role;
    void *data;
    bool deferred; /* as in sv_shard */
    bool load_only;
    bool on_device;
    void *stream;
} sv_storage;

/* Like sv_layout_add, with the shape and rule of `parameter`. */
SV_API sv_status sv_layout_add_like(sv_state *state, const sv_grid *grid,
                                    const sv_tensor *parameter, const sv_storage *storage);

/* A ZeRO buffer: this rank's local tensors, flattened and joined, then cut into equal parts. */
typedef struct sv_flat {
    const sv_tensor *parameters;
    size_t parameter_count;
    uint32_t parts; /* usually dp; 0 or 1 if each rank has the whole buffer */
    uint32_t part;
    uint64_t parameter_align; /* each parameter starts at a multiple of this many elements */
    uint64_t part_align;      /* a part's length is a multiple of this */
    bool per_parameter; /* each parameter is cut on its own, and a part joins its pieces of all */
} sv_flat;

/* The elements in a part and, if `offsets` is not NULL, where each parameter starts in the whole
 * buffer or, with `per_parameter`, where its piece starts in a part. */
SV_API sv_status sv_flat_size(const sv_grid *grid, const sv_flat *flat, uint64_t *part_elements,
                              uint64_t *offsets);
/* Adds this rank's part, which starts at `storage->data`. The two stages of a tie cut it at
 * different places, so with several parts only the first saves it; both load it. */
SV_API sv_status sv_layout_add_flat(sv_state *state, const sv_grid *grid, const sv_flat *flat,
                                    const sv_storage *storage);

/* For callers that make shards themselves: a box of a logical tensor and its place in memory. */
typedef struct sv_layout_part {
    size_t parameter; /* its index in the flat buffer */
    uint64_t offset[SV_MAX_DIMS];
    uint64_t extent[SV_MAX_DIMS];
    uint64_t start; /* of its first element, in elements */
    int64_t strides[SV_MAX_DIMS];
    bool load_only;
} sv_layout_part;

/* A single tensor is a flat buffer of one parameter. Free `*parts` with sv_layout_parts_free. */
SV_API sv_status sv_layout_parts(const sv_grid *grid, const sv_flat *flat, sv_layout_part **parts,
                                 size_t *count);
SV_API void sv_layout_parts_free(sv_layout_part *parts);

/* Lines of `GLOB RULE`, in UTF-8; # starts a comment. The first line that matches a name counts. */
typedef struct sv_rules sv_rules;

/* `origin` names the text in errors. */
SV_API sv_status sv_rules_parse(const char *text, size_t size, const char *origin,
                                sv_rules **rules);
SV_API sv_status sv_rules_read(const char *path, sv_rules **rules);
/* NULL if no line matches. */
SV_API const char *sv_rules_find(const sv_rules *rules, const char *name);
SV_API void sv_rules_free(sv_rules *rules);

typedef struct sv_reshard_options {
    const char *ref;
    sv_grid grid;          /* its coordinates are ignored */
    uint32_t zero;         /* 1 and 2 cut optimizer state over dp, and 3 the weights too */
    const sv_rules *rules; /* these come before the recorded ones; may be NULL */
    bool dry_run;
    /* If not NULL, receives for each of dp * tp * pp ranks the bytes that it would load. */
    uint64_t *rank_bytes;
} sv_reshard_options;

/* On this rank alone, in bounded memory: commits a copy of a checkpoint that is cut for the grid,
 * and becomes `latest`. `*checkpoint` is NULL after a dry run. */
SV_API sv_status sv_reshard(sv_store *store, const sv_reshard_options *options,
                            sv_checkpoint **checkpoint);

#endif
