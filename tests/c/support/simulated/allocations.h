/* Refusing the library's allocations, and Jansson's. The program must be linked with --wrap for
 * each allocator: see CMakeLists.txt. Call these only while no other thread is at work. */
#ifndef SV_TESTS_SIMULATED_ALLOCATIONS_H
#define SV_TESTS_SIMULATED_ALLOCATIONS_H

#include <stdint.h>

typedef struct refusal {
    uint64_t first, last; /* counted from 1 */
    /* If not 0, caps on all that is asked of the heap, freed or not, and on each mapping. */
    uint64_t heap_bytes, mapping_bytes;
} refusal;

void allocations_refuse(refusal rule);
/* Returns how many were refused. */
uint64_t allocations_allow(void);

#endif
