/* Jansson, with running out of memory told apart from bad input. */
#ifndef SV_FORMAT_JSON_H
#define SV_FORMAT_JSON_H

#include <jansson.h>

#include "format/memory.h"

/* Fails only for lack of memory. `*root` is NULL if the text is not JSON. */
sv_status sv_json_parse(sv_view text, size_t flags, json_t **root);
/* As json_unpack, which allocates too, for a log entry. One that does not fit is SV_ERR_CORRUPT. */
sv_status sv_json_unpack(json_t *value, const char *format, ...);

#endif
