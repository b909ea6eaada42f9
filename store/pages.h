/* Large buffers: in huge pages where the kernel has them, and left out of forked children. */
#ifndef SV_STORE_PAGES_H
#define SV_STORE_PAGES_H

#include "format/memory.h"

typedef struct sv_pages {
    uint8_t *data;
    size_t size;
} sv_pages;

/* Makes `pages` at least `size` bytes. Growing loses the contents. */
sv_status sv_pages_reserve(sv_pages *pages, size_t size);
void sv_pages_unmap(sv_pages *pages);

static inline uint64_t sv_round_up(uint64_t value, uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}

#endif
