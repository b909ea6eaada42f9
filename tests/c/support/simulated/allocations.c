#include "support/simulated/allocations.h"

#include <errno.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>

static refusal rule;
static _Atomic uint64_t asked_count, asked_bytes, refused_count;

static bool is_refused(bool too_large) {
    uint64_t count = ++asked_count;
    if (!too_large && (count < rule.first || count > rule.last))
        return false;
    refused_count++;
    errno = ENOMEM;
    return true;
}

static bool overfills_heap(uint64_t size) {
    return rule.heap_bytes && (size > rule.heap_bytes ||
                               atomic_fetch_add(&asked_bytes, size) + size > rule.heap_bytes);
}

#define WRAP(type, name, parameters, arguments, too_large, failure)                                \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return is_refused(too_large) ? (failure) : __real_##name arguments;                        \
    }

// clang-format off
WRAP(void *, malloc, (size_t size), (size), overfills_heap(size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), overfills_heap(count * size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), overfills_heap(size), NULL)
WRAP(void *, aligned_alloc, (size_t unit, size_t size), (unit, size), overfills_heap(size), NULL)
WRAP(char *, strdup, (const char *text), (text), false, NULL)
WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset), rule.mapping_bytes && size > rule.mapping_bytes,
     MAP_FAILED)

void allocations_refuse(refusal next) {
    // clang-format on
    json_set_alloc_funcs(__wrap_malloc, free);
    rule = next;
    asked_count = asked_bytes = refused_count = 0;
}

uint64_t allocations_allow(void) {
    uint64_t count = refused_count;
    allocations_refuse((refusal){0});
    return count;
}
