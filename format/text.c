#include "format/text.h"

#include <stdio.h>
#include <string.h>

static const char hex_digits[] = "0123456789abcdef";

/* The length of the character at `at`, or 0 if it is not valid UTF-8. */
static size_t character_length(const uint8_t *at, size_t left, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = at[0];
    if (at[0] < 0x80)
        return 1;
    size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
    if (at[0] < 0xc0 || at[0] >= 0xf8 || length > left)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

bool sv_text_is_utf8(const char *text, size_t size) {
    uint32_t code;
    for (size_t at = 0, length; at < size; at += length) {
        length = character_length((const uint8_t *)text + at, size - at, &code);
        if (length == 0)
            return false;
    }
    return true;
}

void sv_text_escape(const char *text, char newline, char *out, size_t size) {
    size_t used = 0;
    for (size_t left = strlen(text); left > 0;) {
        uint32_t code;
        size_t taken = character_length((const uint8_t *)text, left, &code);
        char escaped[5];
        const char *piece = text;
        size_t length = taken;
        if (*text == newline) {
            piece = "\n";
            taken = length = 1;
        } else if (taken == 0 || code < 0x20 || (code >= 0x7f && code < 0xa0)) {
            length = (size_t)snprintf(escaped, sizeof escaped, "\\x%02x", (uint8_t)*text);
            piece = escaped;
            taken = 1;
        }
        if (used + length >= size)
            break;
        memcpy(out + used, piece, length);
        used += length;
        text += taken;
        left -= taken;
    }
    out[used] = '\0';
}

const char *sv_printable(const char *text, char *out, size_t size) {
    sv_text_escape(text, 0, out, size);
    return out;
}

void sv_hex_encode(const uint8_t *bytes, size_t size, char *out) {
    for (size_t i = 0; i < size; i++) {
        out[2 * i] = hex_digits[bytes[i] >> 4];
        out[2 * i + 1] = hex_digits[bytes[i] & 15];
    }
    out[2 * size] = '\0';
}

bool sv_hex_decode(const char *text, uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < 2 * size; i++) {
        const char *digit = memchr(hex_digits, text[i], 16);
        if (!digit)
            return false;
        uint8_t value = (uint8_t)(digit - hex_digits);
        bytes[i / 2] = i % 2 ? bytes[i / 2] | value : (uint8_t)(value << 4);
    }
    return true;
}
