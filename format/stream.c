#include "format/stream.h"

#include <string.h>

void sv_stream_copy(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
}
