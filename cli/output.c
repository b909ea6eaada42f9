#include "output.h"

#include <math.h>
#include <time.h>

#include "progress.h"

const char *cli_format_size(uint64_t bytes, char *out) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < CLI_COUNT_OF(units); unit++)
        value /= 1000;
    (void)snprintf(out, CLI_SHORT_BYTES, "%.3g %s", value, units[unit]);
    return out;
}

const char *cli_format_time(int64_t time_ms, char *out) {
    time_t seconds = time_ms / 1000;
    struct tm local;
    if (!localtime_r(&seconds, &local) || !strftime(out, CLI_SHORT_BYTES, "%F %T", &local))
        return "?";
    return out;
}

const char *cli_format_name(int64_t step, const char *id, char *out) {
    (void)snprintf(out, (size_t)2 * CLI_SHORT_BYTES, "step %" PRId64 " (@%.*s)", step,
                   CLI_ID_DIGITS, id);
    return out;
}

const char *cli_plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

void cli_warn(void *context, const char *message) {
    (void)context;
    cli_progress_clear();
    (void)fprintf(stderr, "stepvault: warning: %s\n", message);
}

json_t *cli_json_real(double value) {
    if (isinf(value))
        return json_string(value > 0 ? "Infinity" : "-Infinity");
    return isnan(value) ? json_string("NaN") : json_real(value);
}

json_t *cli_json_text(const char *text) {
    json_t *value = text ? json_string(text) : json_null();
    return value ? value : json_string(CLI_SAFE(text));
}

json_t *cli_json_summary(const sv_summary *summary) {
    json_t *metrics = json_object();
    for (size_t i = 0; i < summary->metric_count; i++)
        cli_json_set(&metrics, summary->metrics[i].name, cli_json_real(summary->metrics[i].value));
    return json_pack("{ss sI ss? sI sI sI sI so}", "id", summary->id, "step",
                     (json_int_t)summary->step, "parent",
                     summary->parent[0] ? summary->parent : NULL, "time_ms",
                     (json_int_t)summary->time_ms, "ranks", (json_int_t)summary->ranks,
                     "logical_bytes", (json_int_t)summary->logical_bytes, "stored_bytes",
                     (json_int_t)summary->stored_bytes, "metrics", metrics);
}

static void drop(json_t **container) {
    json_decref(*container);
    *container = NULL;
}

void cli_json_append(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value) != 0)
        drop(array);
}

void cli_json_set(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) != 0)
        drop(object);
}

sv_status cli_print_json(json_t *value) {
    cli_progress_clear();
    /* ASCII only, so that no name can send control codes to a terminal. */
    bool printed = value && json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) == 0;
    json_decref(value);
    if (!printed && !ferror(stdout))
        return cli_fail(SV_ERR_NO_MEMORY, "out of memory");
    putchar('\n');
    return SV_OK;
}
