/* Roots and parts. The preamble is supplied, so that inputs reach the fields behind it. */
#include "format/manifest.h"

static sv_buffer with_preamble(const char *magic, const uint8_t *data, size_t size) {
    sv_buffer bytes = {0};
    sv_put_preamble(&bytes, magic, &(sv_nonce){0});
    sv_buffer_append(&bytes, data, size);
    return bytes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sv_buffer bytes = with_preamble("SVLTROOT", data, size);
    sv_manifest manifest;
    if (sv_manifest_decode(sv_buffer_view(&bytes), &manifest) == SV_OK) {
        (void)sv_manifest_check(&manifest);
        sv_manifest again;
        bytes.size = 0;
        if (sv_manifest_encode(&manifest, &(sv_nonce){0}, &bytes) != SV_OK ||
            sv_manifest_decode(sv_buffer_view(&bytes), &again) != SV_OK)
            abort();
        sv_manifest_free(&again);
    }
    sv_manifest_free(&manifest);
    sv_buffer_free(&bytes);

    bytes = with_preamble("SVLTPART", data, size);
    sv_part part = {0};
    (void)sv_part_decode(sv_buffer_view(&bytes), &part);
    free(part.items);
    sv_buffer_free(&bytes);
    return 0;
}
