#include <string.h>

#include "damage.h"
#include "progress.h"

/* A run that has diverged has the same finding for every tensor. */
enum { MOST_ALIKE = 5 };

typedef struct report {
    json_t *damage, *findings;
    char last[2 * SV_ID_TEXT_SIZE]; /* what the findings that are being counted have in common */
    uint64_t alike_count;
} report;

static void end_alike(report *r) {
    if (r->alike_count > MOST_ALIKE)
        printf("         and %" PRIu64 " more like it; --json lists all\n",
               r->alike_count - MOST_ALIKE);
    r->alike_count = 0;
}

static void print_finding(void *context, const sv_audit_finding *finding) {
    report *r = context;
    char common[sizeof r->last];
    (void)snprintf(common, sizeof common, "%s %d %s", finding->kind, finding->is_problem,
                   finding->checkpoint ? finding->checkpoint : "");
    cli_progress_clear();
    if (strcmp(common, r->last) != 0)
        end_alike(r);
    memcpy(r->last, common, sizeof common);
    if (++r->alike_count > MOST_ALIKE)
        return;
    printf("%-8s %s: ", finding->is_problem ? "PROBLEM" : "note",
           finding->checkpoint ? CLI_NAME(finding->step, finding->checkpoint) : "the log");
    if (finding->name)
        printf("\"%s\": ", CLI_SAFE(finding->name));
    printf("%s\n", CLI_SAFE(finding->message));
}

static void collect_finding(void *context, const sv_audit_finding *finding) {
    json_t *step = finding->checkpoint ? json_integer(finding->step) : json_null();
    cli_json_append(&((report *)context)->findings,
                    json_pack("{ss sb ss? so so so}", "kind", finding->kind, "problem",
                              finding->is_problem, "id", finding->checkpoint, "step", step, "name",
                              cli_json_text(finding->name), "message",
                              cli_json_text(finding->message)));
}

static sv_status print_json(const sv_audit_result *result, const report *r, bool ok) {
    json_t *object = cli_json_verified(&result->verify, r->damage);
    cli_json_set(&object, "ok", json_boolean(ok));
    cli_json_set(&object, "entries", json_integer((json_int_t)result->verify.entry_count));
    cli_json_set(&object, "signed_entries", json_integer((json_int_t)result->signed_count));
    cli_json_set(&object, "compared_weights", json_integer((json_int_t)result->compared_count));
    cli_json_set(&object, "findings", json_incref(r->findings));
    return cli_print_json(object);
}

static void print_summary(const sv_audit_result *result, bool has_key, bool ok) {
    printf("Checked:    ");
    cli_print_checked(&result->verify);
    printf("Log:        %" PRIu64 " entr%s, head %s\n", result->verify.entry_count,
           result->verify.entry_count == 1 ? "y" : "ies",
           result->verify.head[0] ? result->verify.head : "LOST");
    if (has_key)
        printf("Signatures: %" PRIu64 " good\n", result->signed_count);
    else
        printf("Signatures: not checked\n");
    printf("Masters:    %" PRIu64 " compared with their weights\n", result->compared_count);
    printf("Result:     %s; %" PRIu64 " damaged, %" PRIu64 " problem%s, %" PRIu64 " note%s\n",
           ok ? "passed" : "FAILED", result->verify.damage_count, result->problem_count,
           cli_plural(result->problem_count), result->note_count, cli_plural(result->note_count));
}

static sv_status audit(cli_call *call, report *r) {
    bool json = cli_has(call, "json");
    sv_audit_options options = {.public_key = cli_text(call, "public-key", NULL),
                                .expect_head = cli_text(call, "expect-head", NULL),
                                .on_finding = json ? collect_finding : print_finding,
                                .context = r};
    sv_audit_result result;
    CLI_TRY(cli_verify_options(call, &r->damage, &options.verify));
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    cli_progress_start("auditing");
    sv_status status = sv_audit(call->store, &options, &result);
    bool has_report = status == SV_ERR_CORRUPT && result.verify.damage_count + result.problem_count;
    if (status != SV_OK && !has_report)
        return status;
    cli_progress_clear();
    end_alike(r);
    if (json)
        CLI_TRY(print_json(&result, r, status == SV_OK));
    else
        print_summary(&result, options.public_key, status == SV_OK);
    return result.verify.damage_count > 0 ? cli_advise_repair(call, &result.verify) : status;
}

static sv_status run(cli_call *call) {
    report r = {.damage = json_array(), .findings = json_array()};
    sv_status status = audit(call, &r);
    json_decref(r.damage);
    json_decref(r.findings);
    return status;
}

const cli_command cli_command_audit = {
    .name = "audit",
    .arguments = "STORE [REF]",
    .summary = "verify, and check the log's chain, signatures and numerical health",
    .description =
        "Does what verify does. It also looks for log entries that were removed, reordered or "
        "edited, replicas that have drifted apart, non-finite values, weights that disagree with "
        "their masters, and moments that never change. It exits with 3 on damage or a problem; a "
        "note does not fail it.\nA log that was cut off looks whole from inside. Keep the head "
        "that "
        "audit prints somewhere else, and give it to the next audit.",
    .example = "stepvault audit runs/gpt\n"
               "stepvault audit runs/gpt --public-key key.pub --expect-head 7f3a9c01d2e4b6a8",
    .options = {{"public-key", CLI_PATH, "FILE",
                 "require log entries to be signed by this Ed25519 key (PEM)", false},
                {"expect-head", CLI_TEXT, "HASH", "require the log to hold this earlier head",
                 false},
                CLI_OPTIONS_OF_VERIFY,
                CLI_OPTION_JSON},
    .run = run,
};
