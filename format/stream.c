#include "format/stream.h"

#include <string.h>

#include "format/vector/kernels.h"

#define LINE_BYTES 64
/* Below this, the closing fence costs more than going around the cache saves. */
#define STREAM_MIN_BYTES 4096

void sv_stream_copy(void *to, const void *from, size_t size) {
    if (size < STREAM_MIN_BYTES) {
        memcpy(to, from, size);
        return;
    }
    size_t head = -(uintptr_t)to % LINE_BYTES;
    size_t end = size - (size - head) % LINE_BYTES;
    memcpy(to, from, head);
    sv_kernels_in_use()->stream((uint8_t *)to + head, (const uint8_t *)from + head, end - head);
    memcpy((uint8_t *)to + end, (const uint8_t *)from + end, size - end);
    sv_stream_fence();
}

static void copy_plainly(uint8_t *to, const uint8_t *from, size_t size) {
    memcpy(to, from, size);
}

sv_copy_fn sv_stream_copier(uintptr_t alignment) {
    return alignment % LINE_BYTES == 0 ? sv_kernels_in_use()->stream : copy_plainly;
}

void sv_stream_fence(void) {
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}
