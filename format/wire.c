#include "format/wire.h"

#include <string.h>

enum { LONGEST_UINT_BYTES = 10 };

void sv_put_uint(sv_buffer *out, uint64_t value) {
    uint8_t *at = sv_buffer_extend(out, LONGEST_UINT_BYTES);
    if (!at)
        return;
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    out->size = (size_t)(at - out->data);
}

void sv_put_real(sv_buffer *out, double value) {
    sv_buffer_append(out, &value, sizeof value);
}

void sv_put_blob(sv_buffer *out, const void *data, size_t size) {
    sv_put_uint(out, size);
    sv_buffer_append(out, data, size);
}

void sv_put_text(sv_buffer *out, const char *text) {
    sv_put_blob(out, text, text ? strlen(text) : 0);
}

sv_cursor sv_cursor_over(sv_view bytes) {
    return (sv_cursor){.at = bytes.data, .left = bytes.size};
}

bool sv_cursor_done(const sv_cursor *in) {
    return !in->failed && in->left == 0;
}

static const uint8_t *advance(sv_cursor *in, size_t size) {
    if (in->failed || size > in->left) {
        in->failed = true;
        return NULL;
    }
    if (size == 0)
        return in->at;
    in->at += size;
    in->left -= size;
    return in->at - size;
}

uint64_t sv_take_uint(sv_cursor *in, uint64_t most) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint8_t *byte = advance(in, 1);
        if (!byte || (shift == 63 && *byte > 1))
            break;
        value |= (uint64_t)(*byte & 0x7f) << shift;
        if (value > most)
            break;
        if (*byte < 0x80)
            return value;
    }
    in->failed = true;
    return 0;
}

size_t sv_take_count(sv_cursor *in, size_t item_bytes) {
    return sv_take_uint(in, in->left / item_bytes);
}

double sv_take_real(sv_cursor *in) {
    double value;
    sv_take_bytes(in, &value, sizeof value);
    return value;
}

void sv_take_bytes(sv_cursor *in, void *out, size_t size) {
    const uint8_t *bytes = advance(in, size);
    if (bytes)
        memcpy(out, bytes, size);
    else
        memset(out, 0, size);
}

sv_view sv_take_blob(sv_cursor *in) {
    size_t size = sv_take_count(in, 1);
    const uint8_t *bytes = advance(in, size);
    return (sv_view){bytes, bytes ? size : 0};
}
