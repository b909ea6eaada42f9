/* The tiered codec's bytes, as docs/codecs.md gives them. */
#ifndef SV_FORMAT_TIERED_CODER_H
#define SV_FORMAT_TIERED_CODER_H

#include "format/tiered/plan.h"

static inline size_t sv_tier_header_bytes(unsigned bits) {
    return 3 + sv_palette_size(bits);
}

/* Makes the symbols, and writes the parts before the first tier. Returns the size of those. */
size_t sv_tiered_split(const sv_plan *plan, const uint8_t *leaf, size_t count, uint8_t *out,
                       uint8_t *symbols);
/* Any plan serves any leaf that its width divides. Returns `size` if that would save nothing. */
size_t sv_tiered_encode(const sv_plan *plan, const uint8_t *leaf, size_t size, uint8_t *out);
bool sv_tiered_decode(const uint8_t *stored, size_t stored_size, uint8_t *out, size_t size);

#endif
