#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "output.h"
#include "progress.h"

static sv_status parse_duration(cli_call *call, const char *option, int64_t *duration_ms) {
    static const struct {
        const char *unit;
        double ms;
    } units[] = {{"s", 1e3}, {"m", 6e4}, {"min", 6e4}, {"h", 36e5}, {"d", 864e5}, {"w", 6048e5}};
    const char *text = cli_text(call, option, NULL);
    if (!text)
        return SV_OK;
    char *end;
    double number = strtod(text, &end);
    bool is_number = end != text && number >= 0;
    end += strspn(end, " ");
    for (size_t i = 0; i < CLI_COUNT_OF(units) && is_number; i++) {
        /* M might mean months. */
        bool fits = strcasecmp(end, units[i].unit) == 0 && strcmp(end, "M") != 0;
        if ((fits || (number == 0 && !*end)) && number * units[i].ms < 1e15) {
            *duration_ms = (int64_t)ceil(number * units[i].ms);
            return SV_OK;
        }
    }
    return cli_misuse(call, "--%s takes a duration such as 90s, 30m, 12h, 7d or 2w, not \"%s\"",
                      option, text);
}

static sv_status parse_count(cli_call *call, const char *option, uint64_t *count) {
    *count = (uint64_t)cli_integer(call, option, 0);
    if (cli_has(call, option) && *count == 0)
        return cli_misuse(call, "--%s must be at least 1", option);
    return SV_OK;
}

static sv_status parse_best(cli_call *call, sv_retention *rules) {
    CLI_TRY(parse_count(call, "keep-best", &rules->keep_best));
    rules->best_is_highest = cli_has(call, "highest");
    const char *metric = cli_text(call, rules->best_is_highest ? "highest" : "lowest", NULL);
    if ((rules->best_is_highest && cli_has(call, "lowest")) || (rules->keep_best && !metric))
        return cli_misuse(call,
                          "--keep-best goes with one of --lowest METRIC and --highest METRIC");
    if (!metric)
        return SV_OK;
    if (!*metric || strlen(metric) >= sizeof rules->best_metric)
        return cli_misuse(call, "a metric's name has 1 to %d bytes", SV_RETENTION_METRIC_SIZE - 1);
    memcpy(rules->best_metric, metric, strlen(metric));
    rules->keep_best += !rules->keep_best;
    return SV_OK;
}

static sv_status parse_rules(cli_call *call, sv_retention *rules) {
    int64_t within_ms = 0;
    CLI_TRY(parse_count(call, "keep-last", &rules->keep_last));
    CLI_TRY(parse_count(call, "keep-every", &rules->keep_every));
    CLI_TRY(parse_best(call, rules));
    CLI_TRY(parse_duration(call, "keep-within", &within_ms));
    if (cli_has(call, "keep-within") && within_ms == 0)
        return cli_misuse(call, "--keep-within must be longer than 0");
    rules->keep_within_ms = (uint64_t)within_ms;
    rules->drop_abandoned = cli_has(call, "drop-abandoned");
    return SV_OK;
}

static bool has_any(const sv_retention *rules) {
    return rules->keep_last || rules->keep_every || rules->keep_best || rules->keep_within_ms ||
           rules->drop_abandoned;
}

typedef struct report {
    bool json, dry_run;
    json_t *kept, *removed;
} report;

static void note_checkpoint(void *context, const sv_summary *summary, const char *kept_because) {
    report *r = context;
    if (r->json) {
        json_t *item = cli_json_summary(summary);
        if (kept_because)
            cli_json_set(&item, "because", json_string(kept_because));
        cli_json_append(kept_because ? &r->kept : &r->removed, item);
        return;
    }
    cli_progress_clear();
    printf("%-7s %s  %s%s%s\n", kept_because ? "keep" : "remove", CLI_TIME(summary->time_ms),
           CLI_NAME(summary->step, summary->id), kept_because ? ": " : "",
           kept_because ? kept_because : "");
}

static json_t *rules_as_json(const sv_retention *rules) {
    if (!has_any(rules))
        return json_null();
    return json_pack("{sI sI sI ss sb sI sb}", "keep_last", (json_int_t)rules->keep_last,
                     "keep_every", (json_int_t)rules->keep_every, "keep_best",
                     (json_int_t)rules->keep_best, "best_metric", rules->best_metric,
                     "best_is_highest", rules->best_is_highest, "keep_within_ms",
                     (json_int_t)rules->keep_within_ms, "drop_abandoned", rules->drop_abandoned);
}

static void print_rules(const sv_retention *rules) {
    printf("After each save:");
    if (rules->keep_last)
        printf(" --keep-last %" PRIu64, rules->keep_last);
    if (rules->keep_every)
        printf(" --keep-every %" PRIu64, rules->keep_every);
    if (rules->keep_best)
        printf(" --keep-best %" PRIu64 " --%s %s", rules->keep_best,
               rules->best_is_highest ? "highest" : "lowest", CLI_SAFE(rules->best_metric));
    if (rules->keep_within_ms)
        printf(" --keep-within %.10gs", (double)rules->keep_within_ms / 1000);
    printf("%s%s\n", rules->drop_abandoned ? " --drop-abandoned" : "",
           has_any(rules) ? "" : " nothing is removed.");
}

static sv_status print_result(const report *r, const sv_gc_result *result,
                              const sv_retention *automatic) {
    if (r->json)
        return cli_print_json(json_pack(
            "{sb sO sO sI sI sI sI sI so}", "dry_run", r->dry_run, "kept", r->kept, "removed",
            r->removed, "leftover_files", (json_int_t)result->leftover_count, "dead_processes",
            (json_int_t)result->dead_count, "compacted_packs", (json_int_t)result->compacted_count,
            "moved_bytes", (json_int_t)result->moved_bytes, "freed_bytes",
            (json_int_t)result->freed_bytes, "automatic", rules_as_json(automatic)));
    printf("%s %" PRIu64 " checkpoint%s and %" PRIu64 " leftover file%s, %s %" PRIu64
           " pack%s, and %s %s. %" PRIu64 " kept.\n",
           r->dry_run ? "Would remove" : "Removed", result->removed_count,
           cli_plural(result->removed_count), result->leftover_count,
           cli_plural(result->leftover_count), r->dry_run ? "compact" : "compacted",
           result->compacted_count, cli_plural(result->compacted_count),
           r->dry_run ? "free" : "freed", CLI_SIZE(result->freed_bytes), result->kept_count);
    print_rules(automatic);
    return SV_OK;
}

/* The rules are recorded after they have worked once. */
static sv_status collect(cli_call *call, const sv_gc_options *options, const report *r) {
    sv_gc_result result;
    sv_status status = sv_gc(call->store, options, &result);
    cli_progress_clear();
    CLI_TRY(status);
    if (result.postponed)
        return cli_fail(SV_ERR_IO, "a copy into this store is under way, so nothing was done. Try "
                                   "again when it has ended or, if it was killed, with --grace 0.");
    sv_retention automatic = {0};
    if (cli_has(call, "auto"))
        automatic = *options->rules;
    if (!cli_has(call, "auto") && !cli_has(call, "no-auto"))
        CLI_TRY(sv_retention_get(call->store, &automatic));
    else if (!r->dry_run)
        CLI_TRY(sv_retention_set(call->store, &automatic));
    return print_result(r, &result, &automatic);
}

static sv_status run(cli_call *call) {
    sv_retention rules = {0};
    int64_t grace_ms = SV_DEFAULT_GRACE_MS;
    CLI_TRY(parse_rules(call, &rules));
    CLI_TRY(parse_duration(call, "grace", &grace_ms));
    if (cli_has(call, "auto") && (!has_any(&rules) || cli_has(call, "no-auto")))
        return cli_misuse(call, "--auto needs a rule, such as --keep-last 3, and no --no-auto");
    CLI_TRY(
        cli_open_store(call, call->arguments[0], cli_has(call, "auto") ? CLI_STORE_MAY_CREATE : 0));
    report r = {cli_has(call, "json"), cli_has(call, "dry-run"), json_array(), json_array()};
    /* Turning it off must work even where collecting does not. */
    sv_status status =
        cli_has(call, "no-auto") && !r.dry_run ? sv_retention_set(call->store, NULL) : SV_OK;
    sv_gc_options options = {.rules = has_any(&rules) || cli_has(call, "no-auto") ? &rules : NULL,
                             .grace_ms = grace_ms ? grace_ms : -1,
                             .no_compaction = cli_has(call, "no-compact"),
                             .dry_run = r.dry_run,
                             .on_checkpoint = note_checkpoint,
                             .context = &r};
    cli_progress_start("compacting");
    if (status == SV_OK)
        status = collect(call, &options, &r);
    json_decref(r.kept);
    json_decref(r.removed);
    return status;
}

const cli_command cli_command_gc = {
    .name = "gc",
    .arguments = "STORE",
    .summary = "remove old checkpoints, and reclaim space",
    .description =
        "Removes the checkpoints that no rule keeps, deletes what crashed saves left, and compacts "
        "packs that are mostly dead. It is safe while jobs save and load. Without rules it takes "
        "those that --auto recorded; with none at all, every checkpoint stays.\n"
        "These always stay: latest, tagged checkpoints, those in use, the newest one not known to "
        "be damaged, and the newest healthy one.",
    .example = "stepvault gc runs/gpt --keep-last 3 --keep-every 1000 --dry-run\n"
               "stepvault gc runs/gpt --keep-last 3 --keep-best 2 --lowest val_loss --auto",
    .options =
        {{"keep-last", CLI_INTEGER, "N", "keep the N saved last", false},
         {"keep-every", CLI_INTEGER, "N", "keep steps that are multiples of N", false},
         {"keep-best", CLI_INTEGER, "N", "keep the N best by a metric (default: 1)", false},
         {"lowest", CLI_TEXT, "METRIC", "the best have the lowest value of this metric", false},
         {"highest", CLI_TEXT, "METRIC", "the best have the highest value of this metric", false},
         {"keep-within", CLI_TEXT, "TIME", "keep those younger than this, such as 12h or 7d",
          false},
         {"drop-abandoned", CLI_FLAG, NULL, "let no rule keep what a rewind left behind", false},
         {"auto", CLI_FLAG, NULL, "also apply these rules after every save from now on", false},
         {"no-auto", CLI_FLAG, NULL, "stop applying rules after saves", false},
         {"grace", CLI_TEXT, "TIME",
          "the age at which leftovers and silent processes count as dead (default: 1h)", false},
         {"no-compact", CLI_FLAG, NULL, "leave mostly dead packs as they are", false},
         CLI_OPTION_DRY_RUN,
         CLI_OPTION_JSON},
    .run = run,
};
