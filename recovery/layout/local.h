/* A rank's local tensor: where each index of each logical axis lies in it. */
#ifndef SV_RECOVERY_LAYOUT_LOCAL_H
#define SV_RECOVERY_LAYOUT_LOCAL_H

#include "recovery/layout/axis.h"

typedef struct sv_local {
    uint32_t ndim;
    sv_axis axes[SV_MAX_DIMS];
    uint64_t element_count; /* padding included */
    bool shared_over_tp;    /* other tp ranks hold some of its elements too */
} sv_local;

typedef SV_ARRAY(sv_layout_part) sv_part_list;

/* `grid` is resolved. Free `local` even after an error. */
sv_status sv_local_init(sv_local *local, const sv_grid *grid, const sv_tensor *tensor,
                        const sv_rule *rule);
void sv_local_free(sv_local *local);

/* Appends the boxes that make up a row-major range of the local tensor. Each starts as a copy of
 * `first`, whose `start` says where the range is in memory. */
sv_status sv_local_parts(const sv_local *local, sv_range range, const sv_layout_part *first,
                         sv_part_list *parts);

/* Passes `status` on, naming the tensor in the message of a failure. */
sv_status sv_layout_blame(sv_status status, const sv_tensor *tensor);

#endif
