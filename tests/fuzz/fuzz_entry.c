/* Log entries. The input is spliced into a valid one and hashed, to get past the first checks. */
#include <string.h>

#include "format/entry.h"
#include "format/text.h"

static void decode(sv_view bytes) {
    sv_entry entry;
    sv_buffer again = {0};
    if (sv_entry_decode(bytes, &entry) == SV_OK)
        (void)sv_entry_encode(&entry, &again);
    sv_buffer_free(&again);
    sv_entry_free(&entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    decode((sv_view){data, size});
    if (size < 3)
        return 0;
    sv_entry valid = {
        .sequence = 2,
        .kind = SV_ENTRY_COMMIT,
        .checkpoint = {.ranks = 1, .metrics = &(sv_metric){"loss", 2}, .metric_count = 1}};
    memset(valid.checkpoint.id, 'a', SV_ID_TEXT_SIZE - 1);
    sv_buffer seed = {0};
    sv_buffer bytes = {0};
    if (sv_entry_encode(&valid, &seed) != SV_OK)
        abort();
    size_t line = seed.size - SV_ID_TEXT_SIZE - 1;
    size_t start = (data[0] | (size_t)data[1] << 8) % line;
    size_t end = SV_MIN(line, start + data[2]);
    sv_buffer_append(&bytes, seed.data, start);
    sv_buffer_append(&bytes, data + 3, size - 3);
    sv_buffer_append(&bytes, seed.data + end, line + 1 - end);
    char hex[SV_ID_TEXT_SIZE];
    if (sv_sha256(bytes.data, bytes.size, &valid.hash) != SV_OK)
        abort();
    sv_hex_encode(valid.hash.bytes, sizeof valid.hash.bytes, hex);
    hex[SV_ID_TEXT_SIZE - 1] = '\n';
    sv_buffer_append(&bytes, hex, sizeof hex);
    decode(sv_buffer_view(&bytes));
    sv_buffer_free(&seed);
    sv_buffer_free(&bytes);
    return 0;
}
