#include "store/pages.h"

#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

sv_status sv_pages_reserve(sv_pages *pages, size_t size) {
    if (size <= pages->size)
        return SV_OK;
    sv_pages_unmap(pages);
    size = sv_round_up(size, HUGE_PAGE_BYTES);
    uint8_t *mapped = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return sv_fail(SV_ERR_NO_MEMORY, "out of memory for a buffer of %zu MiB", size >> 20);
    size_t lead = sv_round_up((uintptr_t)mapped, HUGE_PAGE_BYTES) - (uintptr_t)mapped;
    if (lead > 0)
        (void)munmap(mapped, lead);
    (void)munmap(mapped + lead + size, HUGE_PAGE_BYTES - lead);
    *pages = (sv_pages){mapped + lead, size};
    (void)madvise(pages->data, size, MADV_HUGEPAGE);
    /* After a fork, copy-on-write could take a page away from under a direct read. */
    (void)madvise(pages->data, size, MADV_DONTFORK);
    return SV_OK;
}

void sv_pages_unmap(sv_pages *pages) {
    if (pages->data)
        (void)munmap(pages->data, pages->size);
    *pages = (sv_pages){0};
}
