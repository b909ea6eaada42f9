#include <strings.h>

#include "moves.h"
#include "progress.h"

static uint32_t read_roles(const cli_call *call, const char *option) {
    cli_given given = cli_texts(call, option);
    uint32_t roles = 0;
    for (size_t i = 0; i < given.count; i++) {
        for (int role = 0; role < SV_ROLE_COUNT; role++)
            roles |= strcasecmp(given.texts[i], sv_role_name((sv_role)role)) == 0 ? 1U << role : 0;
    }
    return roles;
}

static sv_status reset_store(cli_call *call, sv_reset_options *o) {
    if (cli_has(call, "loss-scale") && o->loss_scale <= 0)
        return cli_misuse(call, "--loss-scale must be above 0");
    if (!o->from && !o->equalize && !o->reinit && !o->rebuild_masters && !o->rebuild_weights &&
        !o->zero_roles && o->loss_scale == 0 && !o->schedule && !o->rng)
        return cli_misuse(call, "say what to reset, such as --optimizer. To change only the "
                                "directives, use: stepvault rewind STORE latest");
    CLI_TRY(cli_read_amendment(call, &o->amendment));
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    cli_progress_start("resetting");
    sv_move *move;
    CLI_TRY(sv_reset(call->store, o, &move));
    return cli_report_move(call, move);
}

static sv_status run(cli_call *call) {
    cli_given only = cli_texts(call, "only");
    sv_reset_options options = {.ref = cli_text(call, "ref", NULL),
                                .only = only.texts,
                                .only_count = only.count,
                                .from = cli_text(call, "from", NULL),
                                .from_roles = read_roles(call, "role"),
                                .equalize = cli_has(call, "equalize"),
                                .reinit = cli_text(call, "reinit", NULL),
                                .reinit_seed = cli_integer(call, "reinit-seed", 0),
                                .rebuild_masters = cli_has(call, "masters"),
                                .rebuild_weights = cli_has(call, "weights"),
                                .zero_roles = read_roles(call, "zero") |
                                              (cli_has(call, "optimizer") ? SV_ROLES_MOMENTS : 0),
                                .loss_scale = cli_real(call, "loss-scale", 0),
                                .schedule = cli_has(call, "schedule"),
                                .rng = cli_has(call, "rng"),
                                .untied = cli_has(call, "untied"),
                                .dry_run = cli_has(call, "dry-run")};
    sv_status status = reset_store(call, &options);
    cli_free_amendment(&options.amendment);
    return status;
}

const cli_command cli_command_reset = {
    .name = "reset",
    .arguments = "STORE",
    .summary = "make a checkpoint with chosen state reset, which becomes latest",
    .description =
        "Commits a changed copy of a checkpoint. A job that is still running can no longer save. "
        "A glob chooses by a tensor's name or by its weight's. Weights and masters always change "
        "together, as do moments and their bias-correction counts.\n"
        "Zeroing, and taking from another checkpoint, write only metadata. "
        "stepvault rewind --undo takes a reset back.",
    .example = "stepvault reset runs/gpt --optimizer --warmup 200 --reason \"v blew up\"\n"
               "stepvault reset runs/gpt --from 1000 --only '*.h.7.*'\n"
               "stepvault reset runs/gpt --reinit auto --only '*.h.11.mlp.*' --dry-run",
    .options =
        {CLI_OPTION_REF,
         CLI_OPTION_ONLY,
         {"optimizer", CLI_FLAG, NULL, "zero both moments and their counts", false},
         {"zero", CLI_CHOICE, "moment1|moment2|weight|buffer|optimizer",
          "zero the tensors of this role; may be repeated", true},
         {"from", CLI_TEXT, "REF", "take weights, buffers and their optimizer state from REF",
          false},
         {"role", CLI_CHOICE,
          "weight|master|moment1|moment2|buffer|step_count|optimizer|rng|schedule|loss_scale|"
          "data_position|other",
          "with --from: take only this role; may be repeated", true},
         {"reinit", CLI_TEXT, "HOW",
          "draw weights anew: auto, normal:STD, uniform:BOUND, constant:VALUE, zeros or ones",
          false},
         {"reinit-seed", CLI_INTEGER, "N", "the seed for --reinit (default: 0)", false},
         {"masters", CLI_FLAG, NULL, "rebuild the masters from the weights", false},
         {"weights", CLI_FLAG, NULL, "rebuild the weights from the masters", false},
         {"equalize", CLI_FLAG, NULL, "make replicas that differ equal", false},
         {"loss-scale", CLI_REAL, "X", "set the loss scale, such as to 65536", false},
         {"schedule", CLI_FLAG, NULL, "start the learning-rate schedule again", false},
         {"rng", CLI_FLAG, NULL, "seed the generators anew, with --seed or at random", false},
         {"untied", CLI_FLAG, NULL, "weights with equal values are not one tied tensor", false},
         CLI_OPTIONS_OF_MOVES},
    .run = run,
};
