/* Printing results, for people and as JSON. Print to stdout freely: main checks for write errors.
 */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#include "command.h"

#define CLI_SAFE_BYTES (4 * SV_MAX_NAME_BYTES + 1)
#define CLI_SHORT_BYTES 32
/* The digits of an id that people are shown. */
#define CLI_ID_DIGITS 12

/* These give text that lives until the end of the enclosing block. */
#define CLI_SAFE(text) sv_printable(text, (char[CLI_SAFE_BYTES]){0}, CLI_SAFE_BYTES)
/* "1.74 GB" */
#define CLI_SIZE(bytes) cli_format_size(bytes, (char[CLI_SHORT_BYTES]){0})
/* "2025-03-01 14:05:09", in the local time zone */
#define CLI_TIME(time_ms) cli_format_time(time_ms, (char[CLI_SHORT_BYTES]){0})
/* "step 1200 (@7f3a9c01d2e4)" */
#define CLI_NAME(step, id) cli_format_name(step, id, (char[2 * CLI_SHORT_BYTES]){0})

const char *cli_format_size(uint64_t bytes, char *out);
const char *cli_format_time(int64_t time_ms, char *out);
const char *cli_format_name(int64_t step, const char *id, char *out);
/* "" or "s" */
const char *cli_plural(uint64_t count);

/* Fits sv_options.warn. */
void cli_warn(void *context, const char *message);

/* What is not finite becomes the string "NaN", "Infinity" or "-Infinity". */
json_t *cli_json_real(double value);
/* NULL becomes null, and text that is not UTF-8 is escaped as by sv_printable. */
json_t *cli_json_text(const char *text);
/* {id, step, parent, time_ms, ranks, logical_bytes, stored_bytes, metrics} */
json_t *cli_json_summary(const sv_summary *summary);
/* These take over `value`. If it or the container is NULL, as when memory ran out, or if adding
 * fails, the container is freed and becomes NULL: so only cli_print_json's result needs a check. */
void cli_json_append(json_t **array, json_t *value);
void cli_json_set(json_t **object, const char *key, json_t *value);
/* Prints and frees `value`. */
sv_status cli_print_json(json_t *value);

#endif
