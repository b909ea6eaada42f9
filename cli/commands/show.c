#include <string.h>
#include <strings.h>

#include "changes.h"
#include "checkpoint_json.h"
#include "moves.h"

#define MAX_NAME_WIDTH 72
#define SHAPE_WIDTH 18
#define SHOWN_CHANGES 10
#define SHOWN_RANKS 8

static void pad(int used, int width) {
    printf("%*s", (used < width ? width - used : 0) + 2, "");
}

static int widen(int width, const char *name) {
    int length = (int)strnlen(name, MAX_NAME_WIDTH);
    return length > width ? length : width;
}

static void print_summary(const sv_summary *summary) {
    printf("checkpoint  @%s\nstep        %" PRId64 "\n", summary->id, summary->step);
    if (summary->parent[0])
        printf("parent      @%s\n", summary->parent);
    printf("saved       %s, by %" PRIu32 " rank%s\n", CLI_TIME(summary->time_ms), summary->ranks,
           cli_plural(summary->ranks));
    printf("size        %s logical, %s stored\n", CLI_SIZE(summary->logical_bytes),
           CLI_SIZE(summary->stored_bytes));
    for (size_t i = 0; i < summary->metric_count; i++)
        printf("%-11s %s = %g\n", i == 0 ? "metrics" : "", CLI_SAFE(summary->metrics[i].name),
               summary->metrics[i].value);
}

static void print_ranks(const uint32_t *ranks, size_t count) {
    if (count > 0)
        printf("  on rank%s", cli_plural(count));
    for (size_t i = 0; i < count && i < SHOWN_RANKS; i++)
        printf("%s %" PRIu32, i > 0 ? "," : "", ranks[i]);
    if (count > SHOWN_RANKS)
        printf(" and %zu more", count - SHOWN_RANKS);
}

static void print_pieces(const sv_tensor_info *info) {
    for (size_t i = 0; i < info->piece_count; i++) {
        sv_piece_info piece = sv_checkpoint_piece(info, i);
        printf("    [");
        for (uint32_t axis = 0; axis < info->tensor.ndim; axis++)
            printf("%s%" PRIu64 ":%" PRIu64, axis > 0 ? ", " : "", piece.offset[axis],
                   piece.offset[axis] + piece.extent[axis]);
        putchar(']');
        print_ranks(piece.holders, piece.holder_count);
        putchar('\n');
    }
}

static void print_tensor(const sv_tensor_info *info, int name_width) {
    const sv_tensor *tensor = &info->tensor;
    pad(printf("%s", CLI_SAFE(tensor->name)), name_width);
    printf("%-7s ", sv_dtype_name(tensor->dtype));
    int used = printf("[");
    for (uint32_t axis = 0; axis < tensor->ndim; axis++)
        used += printf("%s%" PRIu64, axis > 0 ? ", " : "", tensor->shape[axis]);
    pad(used + printf("]"), SHAPE_WIDTH);
    printf("%8s  %6zu  %s", CLI_SIZE(info->logical_bytes), info->piece_count,
           sv_role_name(tensor->role));
    if (tensor->layout)
        printf("  layout: %s", CLI_SAFE(tensor->layout));
    print_ranks(&info->rank, tensor->per_rank);
    if (info->replicas_differ)
        printf("  REPLICAS DIFFER");
    if (info->health.nonfinite_count > 0)
        printf("  %" PRIu64 " NOT FINITE", info->health.nonfinite_count);
    putchar('\n');
}

static void print_tensors(const sv_checkpoint *checkpoint, bool pieces) {
    size_t count = sv_checkpoint_tensor_count(checkpoint);
    int width = (int)strlen("TENSOR");
    for (size_t i = 0; i < count; i++)
        width = widen(width, sv_checkpoint_tensor(checkpoint, i)->tensor.name);
    if (count > 0)
        printf("\n%-*s  %-7s %-*s  %8s  PIECES  ROLE\n", width, "TENSOR", "DTYPE", SHAPE_WIDTH,
               "SHAPE", "SIZE");
    for (size_t i = 0; i < count; i++) {
        print_tensor(sv_checkpoint_tensor(checkpoint, i), width);
        if (pieces)
            print_pieces(sv_checkpoint_tensor(checkpoint, i));
    }
}

static void print_values(const sv_checkpoint *checkpoint) {
    size_t count = sv_checkpoint_value_count(checkpoint);
    int width = 0;
    for (size_t i = 0; i < count; i++)
        width = widen(width, sv_checkpoint_value(checkpoint, i)->value.name);
    if (count > 0)
        puts("\nSMALL STATE");
    for (size_t i = 0; i < count; i++) {
        const sv_value_info *info = sv_checkpoint_value(checkpoint, i);
        pad(printf("%s", CLI_SAFE(info->value.name)), width);
        cli_print_content(&info->value);
        print_ranks(info->holders, info->holder_count);
        putchar('\n');
    }
}

/* `directives` and `changes` may be NULL. */
static sv_status print(cli_call *call, const sv_directives *directives,
                       const sv_differences *changes) {
    if (cli_has(call, "json")) {
        json_t *object = cli_json_checkpoint(call->checkpoint, cli_has(call, "pieces"));
        cli_json_set(&object, "directives",
                     directives ? cli_json_directives(directives) : json_null());
        cli_json_set(&object, "changes", cli_json_changes(changes, SIZE_MAX));
        return cli_print_json(object);
    }
    print_summary(sv_checkpoint_summary(call->checkpoint));
    if (directives)
        cli_print_directives(directives);
    print_tensors(call->checkpoint, cli_has(call, "pieces"));
    print_values(call->checkpoint);
    if (changes && changes->tensor_count > 0) {
        puts("\nLARGEST CHANGES OF NORM SINCE THE PARENT");
        cli_print_changes(changes, SHOWN_CHANGES);
    }
    return SV_OK;
}

static sv_status run(cli_call *call) {
    const char *ref = call->arguments[1];
    CLI_TRY(cli_open_checkpoint(call, call->arguments[0], ref, 0));
    sv_directives *directives = NULL;
    if (!ref || strcasecmp(ref, "latest") == 0)
        CLI_TRY(sv_directives_read(call->store, &directives));
    sv_checkpoint *parent;
    sv_differences *changes = cli_changes_since_parent(call, &parent);
    sv_status status = print(call, directives, changes);
    sv_differences_free(changes);
    sv_checkpoint_free(parent);
    sv_directives_free(directives);
    return status;
}

const cli_command cli_command_show = {
    .name = "show",
    .arguments = "STORE [REF]",
    .summary = "list a checkpoint's tensors and small state",
    .description = "Lists a checkpoint's tensors, how they are stored, and its small state. It "
                   "reads no tensor data. Long texts are shown in full with --json.",
    .example = "stepvault show runs/gpt latest~1",
    .options = {{"pieces", CLI_FLAG, NULL, "also list each tensor's stored boxes", false},
                CLI_OPTION_JSON},
    .run = run,
};
