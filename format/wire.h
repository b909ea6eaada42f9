/* The primitives of our binary encodings (docs/format.md). */
#ifndef SV_FORMAT_WIRE_H
#define SV_FORMAT_WIRE_H

#include "format/memory.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

void sv_put_uint(sv_buffer *out, uint64_t value);
void sv_put_real(sv_buffer *out, double value);
void sv_put_blob(sv_buffer *out, const void *data, size_t size);
/* NULL is written as the empty text. */
void sv_put_text(sv_buffer *out, const char *text);

/* After a failed read all others give zeros, so decoders check once for each item. */
typedef struct sv_cursor {
    const uint8_t *at;
    size_t left;
    bool failed;
} sv_cursor;

sv_cursor sv_cursor_over(sv_view bytes);
/* Whether everything was read, and nothing failed. */
bool sv_cursor_done(const sv_cursor *in);
/* Fails above `most`. */
uint64_t sv_take_uint(sv_cursor *in, uint64_t most);
/* A count of items of at least `item_bytes` each; fails if that many cannot follow. */
size_t sv_take_count(sv_cursor *in, size_t item_bytes);
double sv_take_real(sv_cursor *in);
void sv_take_bytes(sv_cursor *in, void *out, size_t size);
sv_view sv_take_blob(sv_cursor *in);

#endif
