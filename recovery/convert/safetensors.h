/* The header of a safetensors file: 8 bytes of length, then JSON that says where each tensor is. */
#ifndef SV_RECOVERY_CONVERT_SAFETENSORS_H
#define SV_RECOVERY_CONVERT_SAFETENSORS_H

#include <jansson.h>

#include "recovery/convert/selection.h"

#define SV_HEADER_LENGTH_BYTES 8

typedef struct sv_header_entry {
    sv_tensor tensor;
    uint64_t begin, end; /* from the end of the header */
} sv_header_entry;

typedef struct sv_header {
    SV_ARRAY(sv_header_entry) entries; /* in the file's order */
    json_t *metadata;                  /* an object of strings, or NULL */
    sv_arena arena;
} sv_header;

/* The length of the JSON, from a file's first bytes: as many as it has, or at least 64. */
sv_status sv_header_length(sv_view start, uint64_t file_size, size_t *length);
/* Succeeds only if the tensors fill the `data_size` bytes after the header exactly. Free `header`
 * either way. */
sv_status sv_header_decode(sv_view json, uint64_t data_size, sv_header *header);
void sv_header_free(sv_header *header);

/* Appends the length and JSON for `items` laid end to end, padded with spaces to a multiple of
 * `alignment`. `metadata` is left out if it is empty. */
sv_status sv_header_encode(const sv_item *items, size_t count, json_t *metadata, size_t alignment,
                           sv_buffer *out);
/* Fails for a tensor that the format cannot hold. */
sv_status sv_header_check_item(const sv_item *item);
/* True for an object of strings. */
bool sv_is_header_metadata(json_t *value);

#endif
