#include "moves.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"

#define SHOWN_CHANGES 40

static bool take_step(const char **text, int64_t *step) {
    const char *start = *text + strspn(*text, " ");
    char *end;
    errno = 0;
    *step = strtoll(start, &end, 10);
    *text = end + strspn(end, " ");
    return isdigit((unsigned char)*start) && errno == 0;
}

static bool parse_range(const char *text, sv_interval *range) {
    if (!take_step(&text, &range->first))
        return false;
    range->last = range->first;
    if (*text == '-') {
        text++;
        if (!take_step(&text, &range->last))
            return false;
    }
    return !*text && range->first <= range->last;
}

static char *trimmed_copy(const char *text, size_t length) {
    for (; length > 0 && *text == ' '; length--)
        text++;
    while (length > 0 && text[length - 1] == ' ')
        length--;
    return strndup(text, length);
}

static sv_status read_overrides(cli_call *call, sv_amendment *amendment) {
    cli_given set = cli_texts(call, "set"), unset = cli_texts(call, "unset");
    sv_override *overrides = calloc(set.count + unset.count + 1, sizeof *overrides);
    amendment->overrides = overrides;
    for (size_t i = 0; overrides && i < set.count + unset.count; i++) {
        const char *text = i < set.count ? set.texts[i] : unset.texts[i - set.count];
        const char *equals = i < set.count ? strchr(text, '=') : NULL;
        if (i < set.count && !equals)
            return cli_misuse(call, "--set takes NAME=VALUE, not \"%s\"", text);
        sv_override *one = &overrides[amendment->override_count++];
        one->name = trimmed_copy(text, equals ? (size_t)(equals - text) : strlen(text));
        one->value = equals ? equals + 1 + strspn(equals + 1, " ") : NULL;
        if (!one->name)
            overrides = NULL;
    }
    return overrides ? SV_OK : cli_fail(SV_ERR_NO_MEMORY, "out of memory");
}

sv_status cli_read_amendment(cli_call *call, sv_amendment *amendment) {
    cli_given ranges = cli_texts(call, "skip-steps");
    sv_interval *skips = calloc(ranges.count + 1, sizeof *skips);
    *amendment = (sv_amendment){.clear = cli_has(call, "clear"),
                                .skip_steps = skips,
                                .skip_count = ranges.count,
                                .has_seed = cli_has(call, "seed"),
                                .seed = cli_integer(call, "seed", 0),
                                .lr_scale = cli_real(call, "lr-scale", 0),
                                .hold_steps = cli_integer(call, "hold", 0),
                                .warmup_steps = cli_integer(call, "warmup", 0),
                                .reason = cli_text(call, "reason", NULL)};
    if (!skips)
        return cli_fail(SV_ERR_NO_MEMORY, "out of memory");
    if (cli_has(call, "lr-scale") && amendment->lr_scale <= 0)
        return cli_misuse(call, "--lr-scale must be above 0. For steps at 0, use --hold.");
    for (size_t i = 0; i < ranges.count; i++) {
        if (!parse_range(ranges.texts[i], &skips[i]))
            return cli_misuse(call, "--skip-steps takes a range such as 1200-1400, not \"%s\"",
                              ranges.texts[i]);
    }
    return read_overrides(call, amendment);
}

void cli_free_amendment(sv_amendment *amendment) {
    for (size_t i = 0; i < amendment->override_count; i++)
        free((void *)amendment->overrides[i].name);
    free((void *)amendment->overrides);
    free((void *)amendment->skip_steps);
}

json_t *cli_json_directives(const sv_directives *d) {
    json_t *skips = json_array(), *overrides = json_object();
    for (size_t i = 0; i < d->skip_count; i++)
        cli_json_append(
            &skips, json_pack("[II]", (json_int_t)d->skips[i].first, (json_int_t)d->skips[i].last));
    for (size_t i = 0; i < d->override_count; i++)
        cli_json_set(&overrides, d->overrides[i].name, json_string(d->overrides[i].value));
    return json_pack("{sI sI so so sb sf sI sI sI so ss}", "step", (json_int_t)d->step, "batch",
                     (json_int_t)d->batch, "skips", skips, "seed",
                     d->has_seed ? json_integer(d->seed) : json_null(), "reseed", d->reseed,
                     "lr_scale", d->lr_scale, "warmup_start", (json_int_t)d->warmup_start,
                     "hold_steps", (json_int_t)d->hold_steps, "warmup_steps",
                     (json_int_t)d->warmup_steps, "overrides", overrides, "reason", d->reason);
}

void cli_print_directives(const sv_directives *d) {
    for (size_t i = 0; i < d->skip_count; i++)
        printf("%s%" PRId64 "-%" PRId64 "%s", i == 0 ? "skips       batches " : ", ",
               d->skips[i].first, d->skips[i].last, i + 1 == d->skip_count ? "\n" : "");
    if (d->skip_count > 0 && d->step < INT64_MAX)
        printf("next        step %" PRId64 " trains on batch %" PRId64 "\n", d->step + 1,
               sv_directives_batch(d, d->step + 1));
    if (d->has_seed)
        printf("seed        %" PRId64 "\n", d->seed);
    if (d->lr_scale != 1)
        printf("lr scale    %g\n", d->lr_scale);
    if (d->hold_steps + d->warmup_steps > 0 &&
        d->step - d->warmup_start < d->hold_steps + d->warmup_steps)
        printf("warm-up     after step %" PRId64 ": %" PRId64
               " steps at lr 0, then a ramp of %" PRId64 "\n",
               d->warmup_start, d->hold_steps, d->warmup_steps);
    for (size_t i = 0; i < d->override_count; i++)
        printf("override    %s = %s\n", CLI_SAFE(d->overrides[i].name),
               CLI_SAFE(d->overrides[i].value));
    if (d->reason[0])
        printf("reason      %s\n", CLI_SAFE(d->reason));
}

static json_t *place_json(const sv_summary *summary) {
    return json_pack("{ss? sI}", "id", summary->id[0] ? summary->id : NULL, "step",
                     (json_int_t)summary->step);
}

static json_t *move_json(const cli_call *call, const sv_move *move) {
    json_t *changes = json_array();
    for (size_t i = 0; i < move->change_count; i++)
        cli_json_append(&changes, json_pack("{ss ss}", "name", move->changes[i].name, "action",
                                            move->changes[i].action));
    json_t *object = place_json(&move->to);
    bool is_reset = strcmp(call->command->name, "reset") == 0;
    cli_json_set(&object, "from", place_json(&move->from));
    cli_json_set(&object, "stored_bytes",
                 json_integer(is_reset ? (json_int_t)move->to.stored_bytes : 0));
    cli_json_set(&object, "changes", changes);
    cli_json_set(&object, "directives", cli_json_directives(move->directives));
    cli_json_set(&object, "dry_run", json_boolean(cli_has(call, "dry-run")));
    return object;
}

static void print_move(const cli_call *call, const sv_move *move, bool dry_run) {
    size_t shown =
        dry_run || move->change_count < SHOWN_CHANGES ? move->change_count : SHOWN_CHANGES;
    for (size_t i = 0; i < shown; i++)
        printf("%-13s  %s\n", move->changes[i].action, CLI_SAFE(move->changes[i].name));
    if (shown < move->change_count)
        printf("and %zu more\n", move->change_count - shown);
    printf("%s latest from %s to ", dry_run ? "Would move" : "Moved",
           CLI_NAME(move->from.step, move->from.id));
    if (move->to.id[0])
        printf("%s\n", CLI_NAME(move->to.step, move->to.id));
    else
        printf("a new checkpoint of step %" PRId64 "\n", move->to.step);
    cli_print_directives(move->directives);
    if (!dry_run && !cli_has(call, "undo"))
        printf("Nothing was deleted. To undo: stepvault rewind %s --undo\n",
               CLI_SAFE(call->arguments[0]));
}

sv_status cli_report_move(cli_call *call, sv_move *move) {
    sv_status status = SV_OK;
    cli_progress_clear();
    if (cli_has(call, "json"))
        status = cli_print_json(move_json(call, move));
    else
        print_move(call, move, cli_has(call, "dry-run"));
    sv_move_free(move);
    return status;
}
