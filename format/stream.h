/* Copies to memory that will not be read soon, which go around the cache. */
#ifndef SV_FORMAT_STREAM_H
#define SV_FORMAT_STREAM_H

#include <stepvault/core.h>

/* Like memcpy, and complete for other threads on return. */
void sv_stream_copy(void *to, const void *from, size_t size);

#endif
