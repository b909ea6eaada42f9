#include "recovery/convert/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#define METADATA_KEY "__metadata__"

static bool has_dtype(sv_dtype dtype) {
    return dtype != SV_C32 && dtype != SV_C128;
}

sv_status sv_header_length(sv_view start, uint64_t file_size, size_t *length) {
    if (file_size < SV_HEADER_LENGTH_BYTES)
        return sv_fail(SV_ERR_INVALID, "truncated: it has only %" PRIu64 " bytes", file_size);
    uint64_t claimed;
    memcpy(&claimed, start.data, sizeof claimed);
    claimed = le64toh(claimed);
    if (claimed > SV_MAX_JSON_BYTES) {
        bool has_json = file_size > sizeof claimed && start.data[sizeof claimed] == '{';
        return sv_fail(SV_ERR_INVALID, "%sits header would have %" PRIu64 " bytes; the limit is %d",
                       has_json ? "" : "not a safetensors file: ", claimed, SV_MAX_JSON_BYTES);
    }
    if (claimed > file_size - sizeof claimed)
        return sv_fail(SV_ERR_INVALID,
                       "truncated: it has %" PRIu64 " bytes, but its header alone needs %" PRIu64,
                       file_size, claimed + sizeof claimed);
    if (claimed == 0)
        return sv_fail(SV_ERR_INVALID, "not a safetensors file: its header is empty");
    *length = claimed;
    return SV_OK;
}

static bool decode_numbers(const json_t *array, uint64_t *numbers) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *number = json_array_get(array, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0)
            return false;
        numbers[i] = (uint64_t)json_integer_value(number);
    }
    return json_is_array(array);
}

static sv_status decode_dtype(const json_t *value, sv_dtype *dtype) {
    const char *name = json_string_value(value);
    if (!name)
        return sv_fail(SV_ERR_INVALID, "it has no \"dtype\"");
    if (strcmp(name, "F4") == 0 || strncmp(name, "F6_", 3) == 0)
        return sv_fail(SV_ERR_INVALID, "dtype %s, of less than a byte, is not supported", name);
    if (sv_dtype_parse(name, dtype) != SV_OK || !has_dtype(*dtype) ||
        strcmp(name, sv_dtype_name(*dtype)) != 0)
        return sv_fail(SV_ERR_INVALID, "unknown dtype \"%s\"", name);
    return SV_OK;
}

static sv_status decode_shape(const json_t *value, sv_arena *arena, sv_tensor *tensor,
                              uint64_t *bytes) {
    size_t ndim = json_array_size(value);
    if (ndim > SV_MAX_DIMS)
        return sv_fail(SV_ERR_INVALID, "it has %zu dimensions; the limit is %d", ndim, SV_MAX_DIMS);
    uint64_t *shape = sv_arena_alloc(arena, ndim, sizeof *shape);
    if (!shape)
        return SV_ERR_NO_MEMORY;
    if (!decode_numbers(value, shape))
        return sv_fail(SV_ERR_INVALID, "\"shape\" must be a list of whole numbers, 0 or more");
    *bytes = sv_dtype_size(tensor->dtype);
    for (size_t i = 0; i < ndim; i++)
        if (__builtin_mul_overflow(*bytes, shape[i], bytes))
            return sv_fail(SV_ERR_INVALID, "its shape overflows 64 bits");
    tensor->ndim = (uint32_t)ndim;
    tensor->shape = shape;
    return SV_OK;
}

static sv_status decode_entry(const char *name, const json_t *value, sv_header *header) {
    if (strlen(name) > SV_MAX_NAME_BYTES)
        return sv_fail(SV_ERR_INVALID, "its name has over %d bytes", SV_MAX_NAME_BYTES);
    sv_tensor tensor = {.name = sv_arena_text(&header->arena, name)};
    if (!tensor.name)
        return SV_ERR_NO_MEMORY;
    uint64_t bytes = 0;
    SV_TRY(decode_dtype(json_object_get(value, "dtype"), &tensor.dtype));
    SV_TRY(decode_shape(json_object_get(value, "shape"), &header->arena, &tensor, &bytes));
    const json_t *offsets = json_object_get(value, "data_offsets");
    uint64_t range[2] = {0};
    if (json_array_size(offsets) != 2 || !decode_numbers(offsets, range) || range[0] > range[1])
        return sv_fail(SV_ERR_INVALID, "\"data_offsets\" must be a start and an end, in order");
    if (range[1] - range[0] != bytes)
        return sv_fail(SV_ERR_INVALID,
                       "its dtype and shape need %" PRIu64 " bytes, but its offsets span %" PRIu64,
                       bytes, range[1] - range[0]);
    return SV_PUSH(&header->entries, (sv_header_entry){tensor, range[0], range[1]});
}

bool sv_is_header_metadata(json_t *value) {
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        if (!json_is_string(member))
            return false;
    }
    return json_is_object(value);
}

static sv_status decode_members(json_t *root, sv_header *header) {
    if (!json_is_object(root))
        return sv_fail(SV_ERR_INVALID, "its header is not a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach(root, name, value) {
        if (strcmp(name, METADATA_KEY) != 0) {
            sv_status status = decode_entry(name, value, header);
            if (status != SV_OK)
                return sv_fail_within(status, "tensor \"%.300s\"", name);
        } else if (sv_is_header_metadata(value)) {
            header->metadata = json_incref(value);
        } else if (!json_is_null(value)) {
            return sv_fail(SV_ERR_INVALID, METADATA_KEY " must be an object of strings");
        }
    }
    return SV_OK;
}

static int by_offset(const void *left, const void *right) {
    const sv_header_entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return strcmp(a->tensor.name, b->tensor.name);
}

static sv_status check_coverage(const sv_header *header, uint64_t data_size) {
    uint64_t end = 0;
    for (size_t i = 0; i < header->entries.count; i++) {
        const sv_header_entry *entry = &header->entries.items[i];
        if (entry->begin < end)
            return sv_fail(SV_ERR_INVALID, "tensors \"%s\" and \"%s\" overlap",
                           entry[-1].tensor.name, entry->tensor.name);
        if (entry->begin > end)
            return sv_fail(SV_ERR_INVALID, "a gap of %" PRIu64 " bytes lies before tensor \"%s\"",
                           entry->begin - end, entry->tensor.name);
        end = entry->end;
    }
    if (end > data_size)
        return sv_fail(SV_ERR_INVALID,
                       "truncated: the last %" PRIu64 " of its %" PRIu64
                       " bytes of tensors are missing. Copy or download it again",
                       end - data_size, end);
    if (end < data_size)
        return sv_fail(SV_ERR_INVALID, "%" PRIu64 " stray bytes follow the last tensor",
                       data_size - end);
    return SV_OK;
}

sv_status sv_header_decode(sv_view json, uint64_t data_size, sv_header *header) {
    json_error_t error;
    json_t *root = json_loadb((const char *)json.data, json.size,
                              JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!root) {
        bool twice = json_error_code(&error) == json_error_duplicate_key;
        return sv_fail(SV_ERR_INVALID, "its header %s: %s, at byte %d",
                       twice ? "has a name twice" : "is not valid JSON", error.text,
                       error.position + SV_HEADER_LENGTH_BYTES);
    }
    sv_status status = decode_members(root, header);
    json_decref(root);
    SV_TRY(status);
    if (header->entries.count > 0)
        qsort(header->entries.items, header->entries.count, sizeof(sv_header_entry), by_offset);
    return check_coverage(header, data_size);
}

void sv_header_free(sv_header *header) {
    free(header->entries.items);
    json_decref(header->metadata);
    sv_arena_free(&header->arena);
    *header = (sv_header){0};
}

sv_status sv_header_check_item(const sv_item *item) {
    if (!has_dtype(item->dtype))
        return sv_fail(
            SV_ERR_INVALID,
            "tensor \"%s\" is %s, which safetensors lacks. Choose the others with --only",
            item->name, sv_dtype_name(item->dtype));
    if (strcmp(item->name, METADATA_KEY) == 0)
        return sv_fail(SV_ERR_INVALID, "safetensors cannot hold a tensor named " METADATA_KEY);
    return SV_OK;
}

static json_t *encode_entry(const sv_item *item, uint64_t begin) {
    const sv_tensor *tensor = &item->info->tensor;
    json_t *shape = json_array();
    for (uint32_t i = 0; i < tensor->ndim; i++) {
        if (json_array_append_new(shape, json_integer((json_int_t)tensor->shape[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    uint64_t end = begin + sv_item_bytes(item);
    return json_pack("{ss so s[II]}", "dtype", sv_dtype_name(item->dtype), "shape", shape,
                     "data_offsets", (json_int_t)begin, (json_int_t)end);
}

static char *encode_json(const sv_item *items, size_t count, json_t *metadata) {
    json_t *root = json_object();
    bool failed = json_object_size(metadata) > 0 && json_object_set(root, METADATA_KEY, metadata);
    uint64_t begin = 0;
    for (size_t i = 0; i < count && !failed; i++) {
        failed = json_object_set_new(root, items[i].name, encode_entry(&items[i], begin)) != 0;
        begin += sv_item_bytes(&items[i]);
    }
    char *text = failed ? NULL : json_dumps(root, JSON_COMPACT);
    json_decref(root);
    return text;
}

sv_status sv_header_encode(const sv_item *items, size_t count, json_t *metadata, size_t alignment,
                           sv_buffer *out) {
    char *text = encode_json(items, count, metadata);
    if (!text)
        return sv_fail_memory();
    size_t size = strlen(text);
    size_t padding = (alignment - (SV_HEADER_LENGTH_BYTES + size) % alignment) % alignment;
    uint64_t length = htole64(size + padding);
    sv_buffer_append(out, &length, sizeof length);
    sv_buffer_append(out, text, size);
    free(text);
    uint8_t *spaces = sv_buffer_extend(out, padding);
    if (spaces)
        memset(spaces, ' ', padding);
    if (size + padding > SV_MAX_JSON_BYTES)
        return sv_fail(SV_ERR_INVALID,
                       "%zu tensors are too many for one safetensors header. Export to a folder, "
                       "with a smaller --max-shard-size",
                       count);
    return sv_buffer_status(out);
}
