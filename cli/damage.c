#include "damage.h"

#include "progress.h"

static void print_damage(const sv_damage *damage) {
    cli_progress_clear();
    printf("%s: ", damage->checkpoint ? CLI_NAME(damage->step, damage->checkpoint) : "the log");
    if (damage->tensor)
        printf("tensor \"%s\" %s: ", CLI_SAFE(damage->tensor),
               damage->region ? damage->region : "");
    if (damage->file)
        printf("%s: ", CLI_SAFE(damage->file));
    printf("%s%s\n", CLI_SAFE(damage->cause),
           damage->recoverable ? " (a copy or parity stands in)" : "");
}

void cli_report_damage(void *context, const sv_damage *damage) {
    if (!context) {
        print_damage(damage);
        return;
    }
    json_t *step = damage->checkpoint ? json_integer(damage->step) : json_null();
    cli_json_append(context,
                    json_pack("{ss? so so so so so sb}", "id", damage->checkpoint, "step", step,
                              "tensor", cli_json_text(damage->tensor), "region",
                              cli_json_text(damage->region), "file", cli_json_text(damage->file),
                              "cause", cli_json_text(damage->cause), "recoverable",
                              damage->recoverable));
}

sv_status cli_verify_options(cli_call *call, json_t **damage, sv_verify_options *options) {
    *options = (sv_verify_options){.ref = call->arguments[1],
                                   .on_damage = cli_report_damage,
                                   .context = cli_has(call, "json") ? damage : NULL,
                                   .metadata_only = cli_has(call, "metadata-only"),
                                   .sample = cli_real(call, "sample", 100) / 100};
    if (options->sample <= 0 || options->sample > 1)
        return cli_misuse(call, "--sample takes a percentage above 0 and up to 100");
    if (options->metadata_only && cli_has(call, "sample"))
        return cli_misuse(call, "--metadata-only reads no chunks, so it takes no --sample");
    return SV_OK;
}

json_t *cli_json_verified(const sv_verify_result *result, json_t *damage) {
    json_t *intact = result->newest_intact[0]
                         ? json_pack("{ss sI}", "id", result->newest_intact, "step",
                                     (json_int_t)result->newest_intact_step)
                         : json_null();
    return json_pack("{sb sI sI sI sI sI so ss? sO}", "ok", result->damage_count == 0,
                     "checkpoints", (json_int_t)result->checkpoint_count, "damaged_checkpoints",
                     (json_int_t)result->damaged_checkpoint_count, "chunks",
                     (json_int_t)result->chunk_count, "read_chunks",
                     (json_int_t)result->read_chunk_count, "read_bytes",
                     (json_int_t)result->read_bytes, "newest_intact", intact, "head",
                     result->head[0] ? result->head : NULL, "damage", damage);
}

void cli_print_checked(const sv_verify_result *result) {
    printf("%" PRIu64 " checkpoint%s, ", result->checkpoint_count,
           cli_plural(result->checkpoint_count));
    if (result->read_chunk_count < result->chunk_count)
        printf("%" PRIu64 " of ", result->read_chunk_count);
    printf("%" PRIu64 " chunk%s, %s read\n", result->chunk_count, cli_plural(result->chunk_count),
           CLI_SIZE(result->read_bytes));
}

sv_status cli_fail_damaged(const sv_verify_result *result, bool whole_store, const char *advice) {
    char newest[128] = "";
    if (result->newest_intact[0])
        (void)snprintf(newest, sizeof newest, "The newest intact checkpoint is %s",
                       CLI_NAME(result->newest_intact_step, result->newest_intact));
    return cli_fail(SV_ERR_CORRUPT,
                    "found damage in %" PRIu64 " place%s; %" PRIu64 " of %" PRIu64
                    " checkpoint%s cannot be loaded whole. %s. %s",
                    result->damage_count, cli_plural(result->damage_count),
                    result->damaged_checkpoint_count, result->checkpoint_count,
                    cli_plural(result->checkpoint_count),
                    *newest       ? newest
                    : whole_store ? "No checkpoint on the current line is intact"
                                  : "To find an intact one, verify without REF",
                    advice);
}

sv_status cli_advise_repair(const cli_call *call, const sv_verify_result *result) {
    char advice[4096];
    (void)snprintf(advice, sizeof advice, "Try: stepvault repair %s", call->arguments[0]);
    return cli_fail_damaged(result, !call->arguments[1], advice);
}
