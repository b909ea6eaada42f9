/* A test double of the CUDA driver. Work on a stream is done as late as CUDA would allow: only when
 * a thread waits for it. So a missing wait gives wrong bytes every time. It is not a GPU. */
#ifndef SV_TESTS_DOUBLES_CUDA_H
#define SV_TESTS_DOUBLES_CUDA_H

#include "store/device/cuda.h"

enum { DOUBLE_DEVICES = 2 };

/* The address that `memory` has on a device. Reading through it faults. */
void *double_address(int device, const void *memory);
/* The memory behind a device's address. */
void *double_memory(sv_cuda_address address);
sv_cuda_stream double_stream(int device);
/* Queues the equivalent of a kernel. */
void double_copy(sv_cuda_stream stream, void *to, const void *from, size_t size);
/* Does the work on the stream, and only as much on others as that waits for. */
void double_run(sv_cuda_stream stream);
/* While set, waits on other threads than this one do not return. */
void double_stall_others(bool stall);
/* Makes the `nth` call from now fail, counting from 1. Returns how many an earlier one had to go.
 */
long double_fail_call(long nth);
void double_refuse_pinning(bool refuse);

typedef struct double_counters {
    long waits_here; /* by this thread */
    long pinnings, pinned_bytes, events, unfinished_work;
} double_counters;

double_counters double_count(void);

#endif
