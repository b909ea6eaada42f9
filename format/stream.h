/* Copies to memory that will not be read soon, which go around the cache. */
#ifndef SV_FORMAT_STREAM_H
#define SV_FORMAT_STREAM_H

#include <stepvault/core.h>

/* Like memcpy, and complete for other threads on return. */
void sv_stream_copy(void *to, const void *from, size_t size);

typedef void (*sv_copy_fn)(uint8_t *to, const uint8_t *from, size_t size);

/* For many short copies. `alignment` is the OR of all their targets' addresses and sizes. Call
 * sv_stream_fence after the last. */
sv_copy_fn sv_stream_copier(uintptr_t alignment);
void sv_stream_fence(void);

#endif
