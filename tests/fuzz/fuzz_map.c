/* Maps of moved chunks. The input gets a preamble and a hash, to get past the first checks. */
#include "format/map.h"

static void decode(sv_view bytes) {
    sv_map map = {0};
    if (sv_map_decode(bytes, &map) == SV_OK) {
        for (size_t i = 0; i < map.ranges.count; i++) {
            uint64_t offset;
            sv_chunk_ref chunk = {.offset = map.ranges.items[i].offset, .record_bytes = 1};
            if (!sv_map_find(&map, &chunk, &offset) || offset >= sv_map_size(&map))
                abort();
        }
    }
    free(map.ranges.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    decode((sv_view){data, size});
    sv_buffer bytes = {0};
    sv_nonce name = {0};
    sv_digest hash;
    sv_put_preamble(&bytes, "SVLTMOVE", &name);
    sv_buffer_append(&bytes, &name, sizeof name);
    sv_buffer_append(&bytes, data, size);
    if (sv_sha256(bytes.data, bytes.size, &hash) != SV_OK)
        abort();
    sv_buffer_append(&bytes, &hash, sizeof hash);
    decode(sv_buffer_view(&bytes));
    sv_buffer_free(&bytes);
    return 0;
}
