/* Resumes from a store, takes ten steps and saves. Run it again and it goes on from there.
 *
 *   cc resume.c $(pkg-config --cflags --libs stepvault) -o resume && ./resume runs/example */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <stepvault/stepvault.h>

enum { ROWS = 256, COLUMNS = 64 };
static float weights[ROWS * COLUMNS];

static void check(sv_status status) {
    if (status == SV_OK)
        return;
    fprintf(stderr, "%s\n", sv_error_message());
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s STORE\n", argv[0]);
        return 2;
    }
    sv_store *store;
    check(sv_store_open(argv[1], NULL, &store));

    /* One description of what this process holds serves for loading and for saving. */
    const uint64_t shape[] = {ROWS, COLUMNS};
    const sv_shard shard = {
        .tensor = {.name = "weights", .dtype = SV_F32, .ndim = 2, .shape = shape},
        .data = weights,
    };
    sv_state *state;
    check(sv_state_new(&state));
    check(sv_state_add(state, &shard, 1));

    sv_checkpoint *resumed;
    check(sv_resume(store, state, 0, &resumed));
    int64_t step = resumed ? sv_checkpoint_summary(resumed)->step : 0;
    sv_checkpoint_free(resumed);

    for (int64_t end = step + 10; step < end; step++)
        for (size_t i = 0; i < ROWS * COLUMNS; i++)
            weights[i] += (float)i;

    check(sv_save(store, step, state, NULL));
    printf("saved step %" PRId64 ", weights[2] = %g\n", step, weights[2]);
    sv_state_free(state);
    check(sv_store_close(store));
    return 0;
}
