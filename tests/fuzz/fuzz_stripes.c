/* Lists of stripes. The input gets a preamble and a hash, to get past the first checks. */
#include "format/stripes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sv_buffer bytes = {0};
    sv_stripes stripes = {0};
    (void)sv_stripes_decode((sv_view){data, size}, &stripes);
    sv_put_preamble(&bytes, "SVLTSTRP", &(sv_nonce){0});
    sv_buffer_append(&bytes, data, size);
    if (sv_append_hash(&bytes) == SV_OK &&
        sv_stripes_decode(sv_buffer_view(&bytes), &stripes) == SV_OK && stripes.size > 0 &&
        (!sv_stripes_find_row(&stripes, 0) || !sv_stripes_find_row(&stripes, stripes.size - 1)))
        abort();
    free(stripes.rows.items);
    sv_buffer_free(&bytes);
    return 0;
}
