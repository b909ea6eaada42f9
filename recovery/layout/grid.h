/* Degrees and coordinates, and which layers and experts a rank holds. */
#ifndef SV_RECOVERY_LAYOUT_GRID_H
#define SV_RECOVERY_LAYOUT_GRID_H

#include "recovery/layout/rule.h"

typedef struct sv_range {
    uint64_t start, count;
} sv_range;

/* Checks `given`, which may be NULL, and copies it with no degree left at 0. The other functions
 * here take such a copy. */
sv_status sv_grid_resolve(const sv_grid *given, sv_grid *grid);
uint32_t sv_grid_degree(const sv_grid *grid, sv_over over);
uint32_t sv_grid_coordinate(const sv_grid *grid, sv_over over);

/* The first `total % parts` parts are one longer. */
sv_range sv_balanced_range(uint64_t total, uint64_t parts, uint64_t part);

/* Writes this stage's `virtual_stages` runs of layers. */
sv_status sv_grid_runs(const sv_grid *grid, uint64_t layer_count, sv_range *runs);
#define SV_MAX_VIRTUAL_STAGES 256

/* Reads a layer's or an expert's number from a name. `digits` may be NULL. */
sv_status sv_numbering_find(const sv_numbering *numbering, const char *name, uint64_t *number,
                            sv_range *digits);

#endif
