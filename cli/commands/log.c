#include "branches.h"

#define SHOWN_METRICS 6

static void print_heading(const cli_branches *branches) {
    printf("%s%-*s %9s  %-19s %5s %8s %8s  %s\n", branches->drawn ? "      " : "",
           CLI_ID_DIGITS + 1, "ID", "STEP", "TIME", "RANKS", "LOGICAL", "STORED", "METRICS");
}

static void print_row(cli_branches *branches, const sv_history_item *item) {
    const sv_summary *summary = &item->summary;
    cli_branches_start_row(branches, item);
    printf("@%.*s %9" PRId64 "  %-19s %5" PRIu32 " %8s %8s", CLI_ID_DIGITS, summary->id,
           summary->step, CLI_TIME(summary->time_ms), summary->ranks,
           CLI_SIZE(summary->logical_bytes), CLI_SIZE(summary->stored_bytes));
    for (size_t i = 0; i < summary->metric_count && i < SHOWN_METRICS; i++)
        printf("  %s=%g", CLI_SAFE(summary->metrics[i].name), summary->metrics[i].value);
    if (summary->metric_count > SHOWN_METRICS)
        printf("  and %zu more", summary->metric_count - SHOWN_METRICS);
    printf("%s", item->on_line ? "" : "  (off the current line)");
    cli_branches_end_row(branches, summary->id);
}

/* Prints the rows, or collects them if `list` is given. */
static sv_status walk(sv_history *history, cli_branches *branches, int64_t limit, json_t **list) {
    for (int64_t count = 0; count < limit; count++) {
        const sv_history_item *item;
        CLI_TRY(sv_history_next(history, &item));
        if (!item && count == 0 && !list)
            puts("No checkpoints yet");
        if (!item)
            break;
        if (list) {
            json_t *row = cli_json_summary(&item->summary);
            cli_json_set(&row, "on_line", json_boolean(item->on_line));
            cli_branches_json(branches, item->summary.id, &row);
            cli_json_append(list, row);
            continue;
        }
        if (count == 0)
            print_heading(branches);
        print_row(branches, item);
    }
    return SV_OK;
}

static sv_status run(cli_call *call) {
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    sv_history *history;
    CLI_TRY(sv_history_open(call->store, cli_has(call, "all"), &history));
    bool json = cli_has(call, "json");
    json_t *list = json_array();
    cli_branches branches = {.drawn = cli_has(call, "all")};
    sv_status status = cli_branches_read(&branches, call->store);
    if (status == SV_OK)
        status =
            walk(history, &branches, cli_integer(call, "limit", INT64_MAX), json ? &list : NULL);
    cli_branches_free(&branches);
    sv_history_free(history);
    if (status == SV_OK && json)
        return cli_print_json(list);
    json_decref(list);
    return status;
}

const cli_command cli_command_log = {
    .name = "log",
    .arguments = "STORE",
    .summary = "list the checkpoints, newest first",
    .description =
        "Lists latest and its ancestors. LOGICAL is the size of a checkpoint's tensors, "
        "and STORED is what its save added to the store. Tags are in brackets, and below a "
        "checkpoint are the rewinds and resets that led to it.",
    .example = "stepvault log runs/gpt --limit 10",
    .options = {{"all", CLI_FLAG, NULL, "also those off the current line, with the branches drawn",
                 false},
                {"limit", CLI_INTEGER, "N", "only the newest N", false},
                CLI_OPTION_JSON},
    .run = run,
};
