/* Boxes, cover and chunk order, against element-by-element references. */
#include <string.h>

#include "format/chunk.h"
#include "format/cover.h"
#include "support/testing.h"

static void random_box(uint64_t *seed, uint32_t ndim, const uint64_t *shape, sv_box *box) {
    box->ndim = ndim;
    for (uint32_t axis = 0; axis < ndim; axis++) {
        bool whole = random_below(seed, 3) == 0;
        box->offset[axis] = whole ? 0 : random_below(seed, shape[axis]);
        uint64_t most = shape[axis] - box->offset[axis];
        box->extent[axis] = whole ? most : 1 + random_below(seed, most);
    }
}

static void small_shape(uint64_t *seed, sv_box *whole) {
    whole->ndim = (uint32_t)random_below(seed, 5);
    for (uint32_t axis = 0; axis < whole->ndim; axis++) {
        whole->offset[axis] = 0;
        whole->extent[axis] = 1 + random_below(seed, 5);
    }
}

/* Where the box's element number `index` comes in `outer`. */
static uint64_t position_in(const sv_box *outer, const sv_box *box, uint64_t index) {
    uint64_t at[SV_MAX_DIMS] = {0};
    for (uint32_t axis = box->ndim; axis-- > 0; index /= box->extent[axis])
        at[axis] = box->offset[axis] + index % box->extent[axis];
    return sv_box_position(outer, at);
}

static uint64_t assert_run(const sv_box *outer, const sv_box *part, uint64_t start) {
    uint64_t volume = sv_volume(part->ndim, part->extent);
    for (uint64_t i = 0; i < volume; i++)
        assert_int_equal(position_in(outer, part, i), start + i);
    return start + volume;
}

static void flat_ranges_and_cuts_are_runs_in_order(void **unused) {
    (void)unused;
    for (uint64_t round = 0; round < 5000; round++) {
        uint64_t seed = round;
        sv_box whole;
        sv_box box;
        sv_box parts[SV_MAX_FLAT_BOXES];
        small_shape(&seed, &whole);
        random_box(&seed, whole.ndim, whole.extent, &box);
        uint64_t volume = sv_volume(box.ndim, box.extent);
        uint64_t start = random_below(&seed, volume);
        uint64_t count = random_below(&seed, volume - start + 1);
        size_t made = sv_box_split_flat(&box, start, count, parts);
        assert_true(made <= SV_MAX(1, 2 * (int)box.ndim - 1U));
        uint64_t at = start;
        for (size_t i = 0; i < made; i++)
            at = assert_run(&box, &parts[i], at);
        assert_int_equal(at, start + count);

        uint64_t most_bytes = 4 + random_below(&seed, 200);
        sv_cut cut = sv_cut_of(&box, 4, most_bytes);
        at = 0;
        for (uint64_t i = 0; i < cut.count; i++) {
            sv_cut_part(&cut, &box, i, &parts[0]);
            assert_in_range(sv_volume(box.ndim, parts[0].extent) * 4, 4, most_bytes);
            at = assert_run(&box, &parts[0], at);
        }
        assert_int_equal(at, volume);
    }
}

static void sizes_that_overflow_are_refused(void **unused) {
    (void)unused;
    uint64_t bytes;
    assert_true(sv_shape_bytes(2, (uint64_t[]){1U << 20, 1U << 20}, 2, &bytes));
    assert_int_equal(bytes, UINT64_C(1) << 41);
    assert_false(sv_shape_bytes(2, (uint64_t[]){UINT64_C(1) << 32, UINT64_C(1) << 32}, 1, &bytes));
    assert_false(sv_shape_bytes(1, (uint64_t[]){SV_MAX_TENSOR_BYTES + 1}, 1, &bytes));
    assert_false(sv_shape_bytes(3, (uint64_t[]){0, UINT64_MAX, 2}, 1, &bytes));
    assert_true(sv_shape_bytes(2, (uint64_t[]){0, UINT64_C(1) << 50}, 4, &bytes));
    assert_int_equal(bytes, 0);
}

static void cover_agrees_with_counting(void **unused) {
    (void)unused;
    unsigned exact_count = 0;
    for (uint64_t round = 0; round < 5000; round++) {
        uint64_t seed = round;
        sv_box boxes[16];
        small_shape(&seed, &boxes[0]);
        const sv_box whole = boxes[0];
        size_t count = 1;
        for (uint64_t cuts = whole.ndim ? random_below(&seed, 12) : 0; cuts > 0; cuts--) {
            sv_box *old = &boxes[random_below(&seed, count)];
            uint64_t axis = random_below(&seed, whole.ndim);
            uint64_t keep = random_below(&seed, old->extent[axis]);
            if (keep == 0)
                continue;
            boxes[count] = *old;
            boxes[count].offset[axis] += keep;
            boxes[count++].extent[axis] -= keep;
            old->extent[axis] = keep;
        }
        if (round % 2)
            random_box(&seed, whole.ndim, whole.extent, &boxes[random_below(&seed, count + 1)]);
        count -= round % 7 == 0;

        sv_arena arena = {0};
        const uint64_t *bounds[16];
        unsigned hits[625] = {0};
        for (size_t i = 0; i < count; i++) {
            bounds[i] = sv_box_keep(&boxes[i], &arena);
            for (uint64_t j = 0; j < sv_volume(whole.ndim, boxes[i].extent); j++)
                hits[position_in(&whole, &boxes[i], j)]++;
        }
        uint64_t wrong = 0;
        uint64_t volume = sv_volume(whole.ndim, whole.extent);
        while (wrong < volume && hits[wrong] == 1)
            wrong++;
        sv_status status = sv_cover_check(whole.ndim, whole.extent, bounds, count);
        if (wrong == volume)
            assert_ok(status);
        else
            assert_fails(status, SV_ERR_INVALID, hits[wrong] ? "overlap" : "hole");
        exact_count += wrong == volume;
        sv_arena_free(&arena);
    }
    assert_in_range(exact_count, 1000, 4000);
}

static void random_chunk(uint64_t *seed, sv_box *chunk) {
    chunk->ndim = 1 + (uint32_t)random_below(seed, 4);
    uint64_t room = 1 + random_below(seed, 60000);
    for (uint32_t axis = chunk->ndim; axis-- > 0;) {
        uint64_t usual = random_below(seed, 2) ? 9 : 700;
        uint64_t most = axis == 0 ? room : SV_MIN(room, usual);
        chunk->offset[axis] = 0;
        chunk->extent[axis] = axis == 0 ? most : 1 + random_below(seed, most);
        room /= chunk->extent[axis];
    }
}

static void a_box_is_rebuilt_from_its_leaves_alone(void **unused) {
    (void)unused;
    static uint32_t rows[60000];
    static uint32_t out[2 * 60000];
    static uint8_t bytes[sizeof rows];
    for (uint32_t i = 0; i < 60000; i++)
        rows[i] = i;
    for (uint64_t round = 0; round < 1500; round++) {
        uint64_t seed = round;
        sv_box chunk;
        sv_box wanted;
        random_chunk(&seed, &chunk);
        random_box(&seed, chunk.ndim, chunk.extent, &wanted);
        uint32_t size = (uint32_t)sv_volume(chunk.ndim, chunk.extent) * 4;
        sv_chunk_gather(&chunk, 4, (const uint8_t *)rows, bytes);
        sv_leaves leaves = sv_chunk_leaves_for(&chunk, 4, &wanted);
        size_t kept = 0;
        for (uint32_t leaf = 0; leaf < sv_leaf_count(size); leaf++) {
            if (leaves >> leaf & 1) {
                memmove(bytes + kept, bytes + (size_t)leaf * SV_LEAF_BYTES,
                        sv_leaf_size(size, leaf));
                kept += sv_leaf_size(size, leaf);
            }
        }
        assert_int_equal(kept, sv_leaves_size(size, leaves));
        memset(bytes + kept, 0xff, size - kept);

        size_t spacing = 1 + round % 2;
        sv_strided to;
        sv_strided_dense(&to, out, &wanted, 4 * spacing);
        sv_chunk_scatter(&chunk, 4, bytes, leaves, &wanted, &to);
        for (uint64_t i = 0; i < sv_volume(wanted.ndim, wanted.extent); i++)
            assert_true(out[i * spacing] == position_in(&chunk, &wanted, i));
    }
}

static void an_eighth_of_the_columns_is_an_eighth_of_the_leaves(void **unused) {
    (void)unused;
    sv_box chunk;
    sv_box wanted;
    sv_box_set(&chunk, 2, NULL, (uint64_t[]){512, 1024});
    sv_box_set(&wanted, 2, (uint64_t[]){0, 128}, (uint64_t[]){512, 128});
    assert_int_equal(sv_chunk_leaves_for(&chunk, 4, &wanted), 0xff00);
    sv_box_set(&wanted, 2, NULL, (uint64_t[]){64, 1024});
    assert_int_equal(sv_chunk_leaves_for(&chunk, 4, &wanted), 0x0101010101010101);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flat_ranges_and_cuts_are_runs_in_order),
        cmocka_unit_test(sizes_that_overflow_are_refused),
        cmocka_unit_test(cover_agrees_with_counting),
        cmocka_unit_test(a_box_is_rebuilt_from_its_leaves_alone),
        cmocka_unit_test(an_eighth_of_the_columns_is_an_eighth_of_the_leaves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
