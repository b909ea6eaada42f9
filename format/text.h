/* UTF-8 and hexadecimal text. */
#ifndef SV_FORMAT_TEXT_H
#define SV_FORMAT_TEXT_H

#include <stepvault/core.h>

#define SV_NEWLINE_MARK ((char)0xff)

bool sv_text_is_utf8(const char *text, size_t size);
/* As sv_printable, but the byte `newline` becomes a line break. 0 allows none. */
void sv_text_escape(const char *text, char newline, char *out, size_t size);

/* Writes 2 * size digits and a NUL. */
void sv_hex_encode(const uint8_t *bytes, size_t size, char *out);
/* Reads 2 * size lower-case digits, stopping at the first character that is not one. */
bool sv_hex_decode(const char *text, uint8_t *bytes, size_t size);

#endif
