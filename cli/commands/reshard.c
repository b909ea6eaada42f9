#include <stdlib.h>

#include "output.h"
#include "progress.h"

static sv_status read_degree(cli_call *call, const char *name, uint32_t *degree) {
    int64_t value = cli_integer(call, name, 1);
    if (value < 1 || value > SV_MAX_RANKS)
        return cli_misuse(call, "--%s must be between 1 and %d", name, SV_MAX_RANKS);
    *degree = (uint32_t)value;
    return SV_OK;
}

static sv_status read_options(cli_call *call, sv_reshard_options *options) {
    if (!cli_has(call, "dp") && !cli_has(call, "tp") && !cli_has(call, "pp"))
        return cli_misuse(call, "give the new layout with --dp, --tp or --pp");
    CLI_TRY(read_degree(call, "dp", &options->grid.dp));
    CLI_TRY(read_degree(call, "tp", &options->grid.tp));
    CLI_TRY(read_degree(call, "pp", &options->grid.pp));
    CLI_TRY(read_degree(call, "ep", &options->grid.ep));
    CLI_TRY(read_degree(call, "virtual-stages", &options->grid.virtual_stages));
    if (cli_integer(call, "zero", 0) > 3)
        return cli_misuse(call, "--zero must be 0, 1, 2 or 3");
    options->zero = (uint32_t)cli_integer(call, "zero", 0);
    options->ref = cli_text(call, "ref", NULL);
    options->dry_run = cli_has(call, "dry-run");
    return sv_grid_place(&options->grid, 0);
}

static uint32_t rank_count(const sv_grid *grid) {
    return grid->dp * grid->tp * grid->pp;
}

static sv_status print_json(const sv_reshard_options *options, const sv_checkpoint *made) {
    sv_grid grid = options->grid;
    json_t *ranks = json_array();
    for (uint32_t rank = 0; rank < rank_count(&grid); rank++) {
        (void)sv_grid_place(&grid, rank);
        cli_json_append(&ranks,
                        json_pack("{si si si si si sI}", "rank", rank, "dp", grid.dp_rank, "tp",
                                  grid.tp_rank, "pp", grid.pp_rank, "ep", grid.ep_rank, "bytes",
                                  (json_int_t)options->rank_bytes[rank]));
    }
    json_t *report = json_pack("{sb}", "dry_run", options->dry_run);
    cli_json_set(&report, "checkpoint",
                 made ? cli_json_summary(sv_checkpoint_summary(made)) : json_null());
    cli_json_set(&report, "ranks", ranks);
    return cli_print_json(report);
}

static sv_status print_text(const sv_reshard_options *options, const sv_checkpoint *made) {
    sv_grid grid = options->grid;
    if (made) {
        const sv_summary *summary = sv_checkpoint_summary(made);
        printf("%s is cut for dp %u, tp %u, pp %u, and is now latest. Wrote %s.\n",
               CLI_NAME(summary->step, summary->id), grid.dp, grid.tp, grid.pp,
               CLI_SIZE(summary->stored_bytes));
        return SV_OK;
    }
    printf("%7s %5s %5s %5s %5s %12s\n", "rank", "dp", "tp", "pp", "ep", "loads");
    for (uint32_t rank = 0; rank < rank_count(&grid); rank++) {
        (void)sv_grid_place(&grid, rank);
        printf("%7u %5u %5u %5u %5u %12s\n", rank, grid.dp_rank, grid.tp_rank, grid.pp_rank,
               grid.ep_rank, CLI_SIZE(options->rank_bytes[rank]));
    }
    printf("Dry run: nothing was written.\n");
    return SV_OK;
}

static sv_status reshard(cli_call *call, const sv_reshard_options *options) {
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    cli_progress_start("resharding");
    CLI_TRY(sv_reshard(call->store, options, &call->checkpoint));
    cli_progress_clear();
    return (cli_has(call, "json") ? print_json : print_text)(options, call->checkpoint);
}

static sv_status run(cli_call *call) {
    sv_reshard_options options = {0};
    sv_rules *rules = NULL;
    CLI_TRY(read_options(call, &options));
    if (cli_has(call, "rules"))
        CLI_TRY(sv_rules_read(cli_text(call, "rules", NULL), &rules));
    options.rules = rules;
    options.rank_bytes = calloc(rank_count(&options.grid), sizeof *options.rank_bytes);
    sv_status status =
        options.rank_bytes ? reshard(call, &options) : cli_fail(SV_ERR_NO_MEMORY, "out of memory");
    free(options.rank_bytes);
    sv_rules_free(rules);
    return status;
}

const cli_command cli_command_reshard = {
    .name = "reshard",
    .arguments = "STORE",
    .summary = "cut a checkpoint for another parallel layout",
    .description =
        "Writes a copy of a checkpoint whose pieces are those that the ranks of a layout hold, and "
        "makes it latest. Every value stays the same. Any checkpoint loads into any layout without "
        "this; a copy that is cut for the layout only spares each rank some reading.\n"
        "Tensors are split by the rules recorded when they were saved, or by a file of lines such "
        "as \"*.up_proj.weight tp(0) layer\". Optimizer state follows its parameter.",
    .example = "stepvault reshard runs/gpt --dp 2 --tp 4 --pp 2 --dry-run\n"
               "stepvault reshard runs/llama --dp 8 --tp 2 --zero 1 --rules llama.rules",
    .options =
        {
            CLI_OPTION_REF,
            {"dp", CLI_INTEGER, "N", "data-parallel ranks (default: 1)", false},
            {"tp", CLI_INTEGER, "N", "tensor-parallel ranks (default: 1)", false},
            {"pp", CLI_INTEGER, "N", "pipeline stages (default: 1)", false},
            {"ep", CLI_INTEGER, "N", "expert-parallel ranks, among the data-parallel ones", false},
            {"virtual-stages", CLI_INTEGER, "N", "interleaved runs of layers on each stage", false},
            {"zero", CLI_INTEGER, "N", "ZeRO stage, 0 to 3 (default: 0)", false},
            {"rules", CLI_PATH, "FILE", "rules to use before the recorded ones", false},
            CLI_OPTION_DRY_RUN,
            CLI_OPTION_JSON,
        },
    .run = run,
};
