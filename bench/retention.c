/* What automatic retention adds to a small save as the log grows, and the speed of copy and gc.
 * Usage: bench_retention [FOLDER [SCALE]], where SCALE is a multiple of 1.74 GB. */
#include <stdio.h>
#include <stdlib.h>

#include "support/gpt_state.h"
#include "support/stores.h"
#include "support/timing.h"

enum { SMALL_ROUNDS = 41, LARGE_ROUNDS = 3, LONG_HISTORY = 1000 };

static void require(sv_status status) {
    if (status != SV_OK) {
        (void)fprintf(stderr, "%s\n", sv_error_message());
        exit(1);
    }
}

static void print_row(const char *name, const samples *series, const char *unit) {
    spread s = samples_spread(series);
    printf("| %s | %.2f %s | %.2f to %.2f |\n", name, s.median, unit, s.least, s.most);
}

static sv_store *new_store(void **folder) {
    sv_store *store;
    if (scratch_setup(folder) != 0)
        require(sv_set_error(SV_ERR_IO, "cannot make a folder"));
    require(sv_store_open(*folder, NULL, &store));
    return store;
}

static void remove_store(sv_store *store, void **folder) {
    require(sv_store_close(store));
    (void)scratch_teardown(folder);
}

static void time_small_saves(void) {
    static const char *const names[] = {"small save, no retention", "small save, keep last 3",
                                        "the same after 1,000 saves"};
    void *folders[3];
    sv_store *stores[3];
    samples times[3] = {0};
    for (size_t i = 0; i < 3; i++) {
        stores[i] = new_store(&folders[i]);
        require(sv_retention_set(stores[i], i ? &(sv_retention){.keep_last = 3} : NULL));
        for (int64_t step = 0; step < (i == 2 ? LONG_HISTORY : 5); step++)
            require(model_save(stores[i], NULL, step));
    }
    for (int64_t round = 0; round < SMALL_ROUNDS; round++) {
        for (size_t i = 0; i < 3; i++) {
            double start = clock_seconds();
            require(model_save(stores[i], NULL, LONG_HISTORY + round));
            samples_add(&times[i], 1e3 * (clock_seconds() - start));
        }
    }
    for (size_t i = 0; i < 3; i++) {
        print_row(names[i], &times[i], "ms");
        remove_store(stores[i], &folders[i]);
    }
}

static void time_large_calls(double scale) {
    gpt_state gpt = gpt_state_new(scale);
    samples saves = {0}, copies = {0}, collections = {0};
    void *folder, *other;
    sv_store *store = new_store(&folder);
    require(sv_save(store, 0, gpt.state, NULL));
    for (int64_t round = 1; round <= LARGE_ROUNDS; round++) {
        sv_store *destination = new_store(&other);
        gpt_state_change(&gpt);
        double start = clock_seconds();
        require(sv_save(store, round, gpt.state, NULL));
        double saved = clock_seconds();
        require(sv_copy(store, destination, &(sv_copy_options){.ref = "latest"}, NULL));
        double copied = clock_seconds();
        require(sv_gc(store, &(sv_gc_options){.rules = &(sv_retention){.keep_last = 1}}, NULL));
        samples_add(&collections, 1e3 * (clock_seconds() - copied));
        samples_add(&copies, (double)gpt.bytes / 1e9 / (copied - saved));
        samples_add(&saves, (double)gpt.bytes / 1e9 / (saved - start));
        remove_store(destination, &other);
    }
    print_row("large save", &saves, "GB/s");
    print_row("verified copy of it, on the same disk", &copies, "GB/s");
    print_row("gc of the one before", &collections, "ms");
    remove_store(store, &folder);
    gpt_state_free(&gpt);
}

int main(int count, char **arguments) {
    (void)setenv("TMPDIR", count > 1 ? arguments[1] : ".", 1);
    printf("| case | median | range |\n| --- | --- | --- |\n");
    time_small_saves();
    time_large_calls(count > 2 ? strtod(arguments[2], NULL) : 1);
    return 0;
}
