#include "damage.h"
#include "progress.h"

typedef struct report {
    bool json, dry_run;
    json_t *mended, *damage;
} report;

static void report_mended(void *context, const char *file, const char *how) {
    report *r = context;
    cli_progress_clear();
    if (r->json)
        cli_json_append(&r->mended, json_pack("{so ss}", "file", cli_json_text(file), "how", how));
    else
        printf("%s: %s%s\n", CLI_SAFE(file), r->dry_run ? "would be " : "", how);
}

static void report_remaining(void *context, const sv_damage *damage) {
    report *r = context;
    cli_progress_clear();
    if (!r->json)
        printf("NOT MENDED: ");
    cli_report_damage(r->json ? &r->damage : NULL, damage);
}

static sv_status print_result(const report *r, const sv_repair_result *result) {
    if (r->json) {
        json_t *object = cli_json_verified(&result->verify, r->damage);
        cli_json_set(&object, "dry_run", json_boolean(r->dry_run));
        cli_json_set(&object, "moved_bytes", json_integer((json_int_t)result->moved_bytes));
        cli_json_set(&object, "mended", json_incref(r->mended));
        return cli_print_json(object);
    }
    printf("%s %" PRIu64 " file%s. Checked ", r->dry_run ? "Would mend" : "Mended",
           result->mended_count, cli_plural(result->mended_count));
    cli_print_checked(&result->verify);
    return SV_OK;
}

static sv_status repair(cli_call *call, report *r, sv_store *from) {
    sv_repair_options options = {.from = from,
                                 .accept_lost_entries = cli_has(call, "accept-lost-entries"),
                                 .dry_run = r->dry_run,
                                 .on_mended = report_mended,
                                 .on_damage = report_remaining,
                                 .context = r};
    sv_repair_result result;
    cli_progress_start("repairing");
    sv_status status = sv_repair(call->store, &options, &result);
    if (status != SV_OK && (status != SV_ERR_CORRUPT || result.verify.damage_count == 0))
        return status;
    cli_progress_clear();
    CLI_TRY(print_result(r, &result));
    if (status == SV_OK)
        return SV_OK;
    if (!result.verify.head[0] && !options.accept_lost_entries)
        return cli_fail_damaged(&result.verify, true,
                                "The last log entry is lost. To go on from what was `latest` "
                                "before it, add --accept-lost-entries");
    return cli_fail_damaged(&result.verify, true,
                            "Mend the rest with --from and another store that has these "
                            "checkpoints, or save the intact tensors with export --skip-damaged");
}

static sv_status run(cli_call *call) {
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    sv_store *from = NULL;
    if (cli_has(call, "from"))
        CLI_TRY(sv_store_open(cli_text(call, "from", NULL),
                              &(sv_options){.must_exist = true, .warn = cli_warn}, &from));
    report r = {cli_has(call, "json"), cli_has(call, "dry-run"), json_array(), json_array()};
    sv_status status = repair(call, &r, from);
    json_decref(r.mended);
    json_decref(r.damage);
    (void)sv_store_close(from);
    return status;
}

const cli_command cli_command_repair = {
    .name = "repair",
    .arguments = "STORE",
    .summary = "mend damage from copies, parity or another store",
    .description =
        "Verifies everything, restores metadata from its twins, and writes damaged packs anew: "
        "through their parity, or with the same chunks from elsewhere in this store or from "
        "another. It also gives parity to packs that have less than the store asks for. What it "
        "cannot mend it lists and leaves, and then it exits with 3. It is safe to interrupt, and "
        "beside running jobs.",
    .example = "stepvault repair runs/gpt --dry-run\n"
               "stepvault repair runs/gpt --from s3://backup/gpt",
    .options = {{"from", CLI_PATH, "STORE", "take chunks and manifests from this store too", false},
                {"accept-lost-entries", CLI_FLAG, NULL,
                 "if the last log entries are lost, go on from the ones before", false},
                CLI_OPTION_DRY_RUN,
                CLI_OPTION_JSON},
    .run = run,
};
