/* Whatever header is accepted must describe bytes that lie in the file, each of them once. */
#include "recovery/convert/safetensors.h"

static void check(const sv_header *header, uint64_t data_size) {
    uint64_t end = 0;
    for (size_t i = 0; i < header->entries.count; i++) {
        const sv_header_entry *entry = &header->entries.items[i];
        uint64_t bytes = sv_dtype_size(entry->tensor.dtype);
        for (uint32_t axis = 0; axis < entry->tensor.ndim; axis++)
            bytes *= entry->tensor.shape[axis];
        if (entry->begin != end || entry->end != end + bytes)
            abort();
        end = entry->end;
    }
    if (end != data_size)
        abort();
}

static void decode(sv_view json, uint64_t data_size) {
    sv_header header = {0};
    if (sv_header_decode(json, data_size, &header) == SV_OK)
        check(&header, data_size);
    sv_header_free(&header);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t length;
    if (sv_header_length((sv_view){data, size}, size, &length) == SV_OK)
        decode((sv_view){data + SV_HEADER_LENGTH_BYTES, length},
               size - SV_HEADER_LENGTH_BYTES - length);

    /* Mutation seldom finds valid JSON, so the input also fills in the numbers of a valid header.
     */
    json_t *root = json_object();
    for (size_t at = 1; at + 5 <= size && at < 64; at += 5) {
        const uint8_t *field = data + at;
        char name[] = {(char)('a' + at / 5), '\0'};
        json_int_t rows = field[1] < 192 ? field[1] : (json_int_t)(1ULL << (field[1] - 192));
        json_object_set_new(root, name,
                            json_pack("{ss? s[Ii] s[ii]}", "dtype", sv_dtype_name(field[0] % 32),
                                      "shape", rows, field[2], "data_offsets", field[3], field[4]));
    }
    char text[2048];
    size_t text_size = json_dumpb(root, text, sizeof text, JSON_COMPACT);
    json_decref(root);
    if (size > 0)
        decode((sv_view){(const uint8_t *)text, text_size}, data[0]);
    return 0;
}
