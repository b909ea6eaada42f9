/* A chunk's record. The first three bytes give the chunk's size. */
#include <string.h>

#include "format/record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 3)
        return 0;
    uint32_t chunk_bytes = 1 + (data[0] | data[1] << 8 | data[2] << 16) % SV_CHUNK_BYTES;
    size -= 3;
    if (size < sv_record_header_size(chunk_bytes) || size > sv_record_size_bound(chunk_bytes))
        return 0;
    uint8_t *stored = calloc(1, size + SV_CODEC_READ_SLACK);
    uint8_t *chunk = malloc(chunk_bytes);
    sv_record record;
    if (stored && chunk &&
        sv_record_parse(memcpy(stored, data + 3, size), chunk_bytes, (uint32_t)size, &record)) {
        uint8_t *out = chunk;
        sv_leaf_run all = {0, sv_leaf_count(chunk_bytes)};
        if (sv_record_decode(&record, all, stored + record.starts[0], &out) &&
            out != chunk + chunk_bytes)
            abort();
    }
    free(stored);
    free(chunk);
    return 0;
}
