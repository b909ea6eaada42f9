/* The search for overlapping pieces, against a look at every piece. */
#include "format/finder.h"
#include "support/testing.h"

enum { MOST_DIMS = 3, MOST_PIECES = 60 };

static void random_bounds(uint64_t *seed, const sv_tensor *tensor, uint64_t *bounds) {
    for (uint32_t axis = 0; axis < tensor->ndim; axis++) {
        bounds[axis] = random_below(seed, tensor->shape[axis]);
        uint64_t room = tensor->shape[axis] - bounds[axis];
        bounds[tensor->ndim + axis] = 1 + random_below(seed, 1 + random_below(seed, room));
    }
}

static void assert_finds(sv_finder *finder, const sv_stored_tensor *stored, const sv_box *box) {
    int times[MOST_PIECES] = {0};
    assert_ok(sv_finder_find(finder, stored, box));
    for (size_t i = 0; i < finder->found.count; i++)
        times[finder->found.items[i] - stored->pieces]++;
    for (size_t i = 0; i < stored->info.piece_count; i++) {
        sv_box piece;
        sv_box_from_bounds(&piece, box->ndim, stored->pieces[i].bounds);
        assert_int_equal(times[i], sv_box_intersect(&piece, box, &piece));
    }
}

static void it_finds_each_overlap_once(void **unused) {
    (void)unused;
    static sv_stored_tensor tensors[200];
    uint64_t seed = 1;
    sv_finder finder = {0};
    size_t sorted_count = 0;
    for (size_t round = 0; round < SV_COUNT_OF(tensors); round++) {
        uint64_t shape[MOST_DIMS], bounds[MOST_PIECES][2 * MOST_DIMS], wanted[2 * MOST_DIMS];
        sv_piece pieces[MOST_PIECES];
        sv_stored_tensor *stored = &tensors[round];
        for (size_t axis = 0; axis < MOST_DIMS; axis++)
            shape[axis] = 1 + random_below(&seed, 40);
        stored->info.tensor = (sv_tensor){.ndim = round % (MOST_DIMS + 1), .shape = shape};
        stored->info.piece_count = random_below(&seed, MOST_PIECES);
        stored->pieces = pieces;
        for (size_t i = 0; i < stored->info.piece_count; i++) {
            random_bounds(&seed, &stored->info.tensor, bounds[i]);
            pieces[i] = (sv_piece){.bounds = bounds[i]};
        }
        for (size_t query = 0; query < 50; query++) {
            sv_box box;
            random_bounds(&seed, &stored->info.tensor, wanted);
            sv_box_from_bounds(&box, stored->info.tensor.ndim, wanted);
            assert_finds(&finder, stored, &box);
        }
        sorted_count += finder.spans.count > 0;
    }
    assert_true(sorted_count > 100);
    sv_finder_free(&finder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_finds_each_overlap_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
