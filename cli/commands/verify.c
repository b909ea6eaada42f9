#include "output.h"
#include "progress.h"

static void print_damage(void *context, const sv_damage *damage) {
    (void)context;
    cli_progress_clear();
    printf("%s: ", damage->checkpoint ? CLI_NAME(damage->step, damage->checkpoint) : "the log");
    if (damage->tensor)
        printf("tensor \"%s\" %s: ", CLI_SAFE(damage->tensor),
               damage->region ? damage->region : "");
    if (damage->file)
        printf("%s: ", CLI_SAFE(damage->file));
    printf("%s%s\n", CLI_SAFE(damage->cause), damage->recoverable ? " (a copy stands in)" : "");
}

static void collect_damage(void *context, const sv_damage *damage) {
    json_t *step = damage->checkpoint ? json_integer(damage->step) : json_null();
    cli_json_append(context,
                    json_pack("{ss? so so so so so sb}", "id", damage->checkpoint, "step", step,
                              "tensor", cli_json_text(damage->tensor), "region",
                              cli_json_text(damage->region), "file", cli_json_text(damage->file),
                              "cause", cli_json_text(damage->cause), "recoverable",
                              damage->recoverable));
}

static sv_status print_json(const sv_verify_result *result, json_t *damage) {
    json_t *intact = result->newest_intact[0]
                         ? json_pack("{ss sI}", "id", result->newest_intact, "step",
                                     (json_int_t)result->newest_intact_step)
                         : json_null();
    return cli_print_json(json_pack(
        "{sb sI sI sI sI so sO}", "ok", result->damage_count == 0, "checkpoints",
        (json_int_t)result->checkpoint_count, "damaged_checkpoints",
        (json_int_t)result->damaged_checkpoint_count, "chunks", (json_int_t)result->chunk_count,
        "read_bytes", (json_int_t)result->read_bytes, "newest_intact", intact, "damage", damage));
}

static sv_status describe_damage(const sv_verify_result *result, bool whole_store) {
    char advice[128] = "";
    if (result->newest_intact[0])
        (void)snprintf(advice, sizeof advice, ". The newest intact checkpoint is %s",
                       CLI_NAME(result->newest_intact_step, result->newest_intact));
    return cli_fail(SV_ERR_CORRUPT,
                    "found damage in %" PRIu64 " place%s; %" PRIu64 " of %" PRIu64
                    " checkpoint%s cannot be loaded whole%s",
                    result->damage_count, cli_plural(result->damage_count),
                    result->damaged_checkpoint_count, result->checkpoint_count,
                    cli_plural(result->checkpoint_count),
                    *advice       ? advice
                    : whole_store ? ". No checkpoint on the current line is intact"
                                  : ". To find an intact one, verify without REF");
}

static sv_status verify(cli_call *call, json_t **damage) {
    bool json = cli_has(call, "json");
    sv_verify_options options = {.ref = call->arguments[1],
                                 .on_damage = json ? collect_damage : print_damage,
                                 .context = damage};
    sv_verify_result result = {0};
    cli_progress_start("verifying");
    sv_status status = sv_verify(call->store, &options, &result);
    if (status != SV_OK && (status != SV_ERR_CORRUPT || result.damage_count == 0))
        return status;
    if (json)
        CLI_TRY(print_json(&result, *damage));
    if (status != SV_OK)
        return describe_damage(&result, !options.ref);
    cli_progress_clear();
    if (!json)
        printf("Intact: %" PRIu64 " checkpoint%s, %" PRIu64 " chunk%s, %s read\n",
               result.checkpoint_count, cli_plural(result.checkpoint_count), result.chunk_count,
               cli_plural(result.chunk_count), CLI_SIZE(result.read_bytes));
    return SV_OK;
}

static sv_status run(cli_call *call) {
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    json_t *damage = json_array();
    sv_status status = verify(call, &damage);
    json_decref(damage);
    return status;
}

const cli_command cli_command_verify = {
    .name = "verify",
    .arguments = "STORE [REF]",
    .summary = "read and check everything, or one checkpoint",
    .description = "Reads and checks every byte of every checkpoint and of the log or, given REF, "
                   "of that checkpoint alone. It names each damaged checkpoint, tensor, region and "
                   "file, and the newest intact checkpoint, and then exits with 3.",
    .example = "stepvault verify runs/gpt\nstepvault verify runs/gpt latest",
    .options = {CLI_OPTION_JSON},
    .run = run,
};
