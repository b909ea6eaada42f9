/* Times rewinds, resets and diffs on a small and a large checkpoint of the same shape.
 *
 * Usage: bench_recovery [LARGE_MB [FOLDER]]. It needs about 1.5 times LARGE_MB of disk. */
#include <stdio.h>
#include <stdlib.h>

#include "support/host.h"
#include "support/testing.h"
#include "support/timing.h"

enum { SMALL_MB = 100, LARGE_MB = 10000, LAYERS = 48, COLUMNS = 1024, ROUNDS = 7 };
enum { BYTES_A_PARAMETER = 14, NAME_BYTES = 64 };

static const struct {
    const char *prefix;
    sv_role role;
} kinds[] = {{"", SV_ROLE_WEIGHT},
             {"master.", SV_ROLE_MASTER},
             {"m.", SV_ROLE_MOMENT1},
             {"v.", SV_ROLE_MOMENT2}};
#define KINDS (sizeof kinds / sizeof *kinds)

typedef struct source {
    uint64_t seed;
    bool narrow;
} source;

/* Random signs and mantissas, with magnitudes from 2^-7 to 2^-3. */
static sv_status make_values(void *context, uint64_t offset, void *out, size_t size) {
    const source *from = context;
    uint64_t seed = (from->seed << 40) + offset;
    uint64_t mask = from->narrow ? 0x81ff81ff81ff81ff : 0x81ffffff81ffffff;
    uint64_t base = from->narrow ? 0x3c003c003c003c00 : 0x3c0000003c000000;
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        ((uint64_t *)out)[i] = (random_next(&seed) & mask) | base;
    return SV_OK;
}

/* Between steps, the first quarter of the layers change. */
static void save(sv_store *store, uint64_t megabytes, int64_t step) {
    static source sources[LAYERS][KINDS];
    uint64_t shape[] = {1 + megabytes * 1000000 / BYTES_A_PARAMETER / LAYERS / COLUMNS, COLUMNS};
    sv_state *state;
    require_ok(sv_state_new(&state));
    for (int layer = 0; layer < LAYERS; layer++) {
        char weight[NAME_BYTES], name[2 * NAME_BYTES];
        (void)snprintf(weight, sizeof weight, "h.%02d.weight", layer);
        for (size_t kind = 0; kind < KINDS; kind++) {
            uint64_t version = layer < LAYERS / 4 ? (uint64_t)step : 0;
            sources[layer][kind] = (source){(version * LAYERS + layer) * KINDS + kind, kind == 0};
            (void)snprintf(name, sizeof name, "%s%s", kinds[kind].prefix, weight);
            sv_shard shard = {.tensor = {.name = name,
                                         .dtype = kind == 0 ? SV_BF16 : SV_F32,
                                         .ndim = 2,
                                         .shape = shape,
                                         .role = kinds[kind].role,
                                         .parameter = kind == 0 ? NULL : weight},
                              .source = make_values,
                              .source_context = &sources[layer][kind]};
            require_ok(sv_state_add(state, &shard, 1));
        }
    }
    require_ok(sv_save(store, step, state, NULL));
    sv_state_free(state);
}

static const char *const some_layers[] = {"h.0[0-3].*"};

static const struct {
    const char *name;
    enum { REWIND, RESET, DIFF } kind;
    sv_reset_options options;
    int rounds;
} cases[] = {
    {"rewind", REWIND, {0}, ROUNDS},
    {"zero the moments", RESET, {.zero_roles = SV_ROLES_MOMENTS}, ROUNDS},
    {"graft everything", RESET, {.from = "1"}, ROUNDS},
    {"graft 4 layers", RESET, {.from = "1", .only = some_layers, .only_count = 1}, ROUNDS},
    {"reinit 4 layers", RESET, {.reinit = "auto", .only = some_layers, .only_count = 1}, 1},
    {"masters of 4 layers",
     RESET,
     {.rebuild_masters = true, .only = some_layers, .only_count = 1},
     1},
    {"diff, 12 layers differ", DIFF, {0}, 1},
};

static void diff(sv_store *store) {
    sv_checkpoint *before, *after;
    sv_differences *differences;
    require_ok(sv_checkpoint_open(store, "1", &before));
    require_ok(sv_checkpoint_open(store, "base", &after));
    require_ok(sv_diff(before, after, NULL, &differences));
    sv_differences_free(differences);
    sv_checkpoint_free(before);
    sv_checkpoint_free(after);
}

static double time_case(sv_store *store, size_t index) {
    sv_reset_options options = cases[index].options;
    options.ref = "base";
    double start = clock_seconds();
    if (cases[index].kind == REWIND)
        require_ok(sv_rewind(store, &(sv_rewind_options){.ref = "1"}, NULL));
    else if (cases[index].kind == RESET)
        require_ok(sv_reset(store, &options, NULL));
    else
        diff(store);
    return 1000 * (clock_seconds() - start);
}

static const char *const folders[] = {"small", "large"};

static void report_case(sv_store *const *stores, const uint64_t *megabytes, size_t index) {
    samples times[2] = {0};
    uint64_t before[] = {tree_bytes(folders[0]), tree_bytes(folders[1])};
    reset_peak_resident();
    for (int round = 0; round < cases[index].rounds; round++) {
        for (int size = 0; size < 2; size++)
            samples_add(&times[size], time_case(stores[size], index));
    }
    printf("%-23s", cases[index].name);
    for (int size = 0; size < 2; size++) {
        spread ms = samples_spread(&times[size]);
        double written = (double)(tree_bytes(folders[size]) - before[size]) / cases[index].rounds;
        printf("  %7.1f (%6.1f-%6.1f) %8.4f%%", ms.median, ms.least, ms.most,
               written / (double)megabytes[size] / 1e4);
    }
    printf("  %7.0f\n", (double)peak_resident_bytes() / 1e6);
}

int main(int count, char **words) {
    uint64_t megabytes[] = {SMALL_MB, count > 1 ? strtoull(words[1], NULL, 10) : LARGE_MB};
    if (megabytes[1] == 0)
        give_up("usage: bench_recovery [LARGE_MB [FOLDER]]");
    scratch_enter(count > 2 ? words[2] : ".");
    sv_store *stores[2];
    for (int size = 0; size < 2; size++) {
        require_ok(sv_store_open(folders[size], NULL, &stores[size]));
        save(stores[size], megabytes[size], 1);
        save(stores[size], megabytes[size], 2);
        require_ok(sv_tag(stores[size], &(sv_tag_options){.name = "base"}, NULL));
    }
    settle_disk();
    printf("%-23s  %30llu MB  %30llu MB\n", "", (unsigned long long)megabytes[0],
           (unsigned long long)megabytes[1]);
    printf("%-23s  %23s %9s  %23s %9s  %7s\n", "", "ms: median (range)", "written",
           "ms: median (range)", "written", "peak MB");
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++)
        report_case(stores, megabytes, index);
    for (int size = 0; size < 2; size++)
        require_ok(sv_store_close(stores[size]));
    return 0;
}
