/* Finds the stored pieces that a box overlaps, without looking at all of them for every box. */
#ifndef SV_FORMAT_FINDER_H
#define SV_FORMAT_FINDER_H

#include "format/manifest.h"

typedef struct sv_span {
    uint64_t start;
    uint64_t reach; /* the furthest end of this piece and those before it */
    const sv_piece *piece;
} sv_span;

/* Start it as zeros. It is quick while the tensor stays the same from call to call. */
typedef struct sv_finder {
    SV_ARRAY(const sv_piece *) found;
    const sv_stored_tensor *tensor;
    size_t query_count;
    uint32_t axis;
    SV_ARRAY(sv_span) spans; /* along `axis`, by start; empty until sorting pays */
} sv_finder;

/* Sets `found`, in no fixed order. Alternate pieces are among them. */
sv_status sv_finder_find(sv_finder *finder, const sv_stored_tensor *tensor, const sv_box *box);
void sv_finder_free(sv_finder *finder);

#endif
