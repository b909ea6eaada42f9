/* What one clause of a rule does to one axis. */
#ifndef SV_RECOVERY_LAYOUT_AXIS_H
#define SV_RECOVERY_LAYOUT_AXIS_H

#include "format/memory.h"
#include "recovery/layout/grid.h"

/* `count` indices from `logical` on are held from `local` on. */
typedef struct sv_span {
    uint64_t logical, local, count;
} sv_span;

/* Spans are in local order, and the gaps between them are padding. The owner frees them. */
typedef struct sv_axis {
    SV_ARRAY(sv_span) spans;
    uint64_t length; /* in memory */
    bool shared;     /* other ranks along the same degree hold some of the spans too */
} sv_axis;

/* Fills an empty `axis` with this rank's share of `length` indices. */
sv_status sv_axis_cut(const sv_split *cut, const sv_grid *grid, sv_over over, uint64_t length,
                      sv_axis *axis);

/* The length that leaves this rank `local_length`, if the cut tells; the caller checks it. */
sv_status sv_axis_whole_length(const sv_split *cut, const sv_grid *grid, sv_over over,
                               uint64_t local_length, uint64_t *length);

#endif
