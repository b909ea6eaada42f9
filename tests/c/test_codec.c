#include "support/testing.h"

#include <string.h>

#include "format/codec.h"
#include "format/cpu.h"
#include "format/memory.h"
#include "support/fenced.h"
#include "support/values.h"

#define CHUNK_LEAVES 32

typedef struct stored_leaf {
    uint8_t codec;
    size_t size;
    uint8_t bytes[SV_LEAF_BYTES];
} stored_leaf;

static uint8_t values[CHUNK_LEAVES * SV_LEAF_BYTES];
/* The ends of buffers that no call may pass. */
static uint8_t *input_end, *output_end;

static int make_fences(void **state) {
    (void)state;
    input_end = fenced_new(2 * SV_LEAF_BYTES) + 2 * SV_LEAF_BYTES;
    output_end = fenced_new(2 * SV_LEAF_BYTES) + 2 * SV_LEAF_BYTES;
    return 0;
}

static void encode(sv_encoder *encoder, const uint8_t *leaf, size_t size, stored_leaf *stored) {
    uint8_t *out = output_end - SV_CODEC_WRITE_SLACK - size;
    stored->size =
        sv_leaf_encode(encoder, memcpy(input_end - size, leaf, size), size, out, &stored->codec);
    assert_true(stored->size <= size);
    memcpy(stored->bytes, out, stored->size);
}

static bool decodes_to(const stored_leaf *stored, const uint8_t *leaf, size_t size) {
    uint8_t *in =
        memcpy(input_end - SV_CODEC_READ_SLACK - stored->size, stored->bytes, stored->size);
    memset(output_end - size, 0xa5, size);
    return sv_leaf_decode(stored->codec, in, stored->size, output_end - size, size) &&
           memcmp(output_end - size, leaf, size) == 0;
}

/* Checks that every path stores the same bytes and reads them back. */
static const stored_leaf *round_trip(sv_encoder *encoder, const uint8_t *leaf, size_t size) {
    static stored_leaf portable, other;
    const sv_encoder before = *encoder;
    for (sv_path path = 0; path < SV_PATH_COUNT; path++) {
        if (!sv_path_set_cap(path))
            continue;
        stored_leaf *stored = path == SV_PATH_PORTABLE ? &portable : &other;
        *encoder = before;
        encode(encoder, leaf, size, stored);
        assert_int_equal(stored->codec, portable.codec);
        assert_int_equal(stored->size, portable.size);
        assert_int_equal(memcmp(stored->bytes, portable.bytes, stored->size), 0);
        assert_true(decodes_to(stored, leaf, size));
    }
    return &portable;
}

static double stored_share(sv_dtype dtype, size_t leaves) {
    sv_encoder encoder = {.dtype = dtype};
    size_t total = 0;
    for (size_t i = 0; i < leaves; i++)
        total += round_trip(&encoder, values + i * SV_LEAF_BYTES, SV_LEAF_BYTES)->size;
    return (double)total / (double)(leaves * SV_LEAF_BYTES);
}

static double share_of(value_kind kind, sv_dtype dtype, size_t leaves) {
    fill_values(kind, kind, dtype, values, leaves * SV_LEAF_BYTES);
    return stored_share(dtype, leaves);
}

static void any_leaf_comes_back(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (sv_dtype dtype = 0; dtype < SV_DTYPE_COUNT; dtype++) {
        /* One encoder meets every kind, so that plans are also used on values they do not fit. */
        sv_encoder encoder = {.dtype = dtype};
        size_t width = sv_dtype_size(dtype);
        for (value_kind kind = 0; kind < VALUES_KIND_COUNT; kind++) {
            fill_values(random_next(&seed), kind, dtype, values, SV_LEAF_BYTES);
            round_trip(&encoder, values, SV_LEAF_BYTES);
            for (int i = 0; i < 24; i++) {
                size_t count = 1 + random_below(&seed, (SV_LEAF_BYTES / width) >> i % 12);
                round_trip(&(sv_encoder){.dtype = dtype}, values, count * width);
                values[random_below(&seed, count * width)] = (uint8_t)random_next(&seed);
                round_trip(&encoder, values, count * width);
            }
            round_trip(&encoder, values, SV_LEAF_BYTES);
        }
    }
}

static void adam_state_meets_its_size_target(void **state) {
    (void)state;
    double bytes = 2 * share_of(VALUES_WEIGHTS, SV_BF16, CHUNK_LEAVES) +
                   4 * share_of(VALUES_WEIGHTS, SV_F32, CHUNK_LEAVES) +
                   4 * share_of(VALUES_MOMENT1, SV_F32, CHUNK_LEAVES) +
                   4 * share_of(VALUES_MOMENT2, SV_F32, CHUNK_LEAVES);
    assert_true(bytes / 14 < 0.815);
}

static void each_kind_of_leaf_shrinks(void **state) {
    (void)state;
    assert_true(share_of(VALUES_WEIGHTS, SV_F16, 2) < 0.87);
    assert_true(share_of(VALUES_WEIGHTS, SV_F64, 2) < 0.91);
    assert_true(share_of(VALUES_WEIGHTS, SV_C64, 2) < 0.85);
    assert_true(share_of(VALUES_WEIGHTS, SV_F8_E4M3, 2) < 0.85);
    assert_true(share_of(VALUES_WEIGHTS, SV_F8_E5M2, 2) < 0.75);
    assert_true(share_of(VALUES_WEIGHTS, SV_I64, 2) < 0.2);
    assert_true(share_of(VALUES_WEIGHTS, SV_BOOL, 2) < 0.2);
    assert_true(share_of(VALUES_SPARSE, SV_F32, 2) < 0.25);
    assert_true(share_of(VALUES_ROWS, SV_F32, 2) < 0.3);
    assert_true(share_of(VALUES_REPEATED, SV_BF16, 2) < 0.02);
    assert_true(share_of(VALUES_NOISE, SV_F32, 2) == 1);
    memset(values, 0, SV_LEAF_BYTES);
    assert_true(stored_share(SV_F32, 1) == 0);
}

static void the_choice_follows_the_values(void **state) {
    (void)state;
    const value_kind kinds[] = {VALUES_REPEATED, VALUES_WEIGHTS, VALUES_MOMENT2, VALUES_SPARSE,
                                VALUES_MOMENT1,  VALUES_ROWS,    VALUES_WEIGHTS};
    double apart = 0;
    for (size_t i = 0; i < SV_COUNT_OF(kinds); i++)
        apart += share_of(kinds[i], SV_F32, 2);
    for (size_t i = 0; i < SV_COUNT_OF(kinds); i++)
        fill_values(kinds[i], kinds[i], SV_F32, values + i * 2 * SV_LEAF_BYTES, 2 * SV_LEAF_BYTES);
    size_t count = SV_COUNT_OF(kinds);
    assert_true(stored_share(SV_F32, 2 * count) < apart / (double)count + 0.01);
}

static void check_every_flip(stored_leaf *stored, size_t size) {
    const stored_leaf intact = *stored;
    for (size_t bit = 0; bit < 8 * intact.size; bit++) {
        stored->bytes[bit / 8] ^= 1 << bit % 8;
        if (decodes_to(stored, values, size))
            fail_msg("codec %d missed a flip in byte %zu of %zu", intact.codec, bit / 8,
                     intact.size);
        stored->bytes[bit / 8] = intact.bytes[bit / 8];
    }
    for (unsigned codec = 0; codec < 256; codec++) {
        stored->codec = (uint8_t)codec;
        assert_int_equal(decodes_to(stored, values, size), codec == intact.codec);
    }
    stored->codec = intact.codec;
    for (stored->size = 0; stored->size < intact.size + 9; stored->size++)
        assert_int_equal(decodes_to(stored, values, size), stored->size == intact.size);
    stored->size = intact.size;
}

static void every_flipped_bit_shows(void **state) {
    (void)state;
    static const struct {
        sv_dtype dtype;
        value_kind kind;
        size_t count;
        uint8_t codec;
    } cases[] = {
        {SV_BF16, VALUES_WEIGHTS, 1001, SV_CODEC_TIERED},
        {SV_F32, VALUES_WEIGHTS, 333, SV_CODEC_TIERED},
        {SV_F64, VALUES_WEIGHTS, 259, SV_CODEC_TIERED},
        {SV_F16, VALUES_WEIGHTS, 515, SV_CODEC_TIERED},
        {SV_BF16, VALUES_MOMENT2, 2051, SV_CODEC_TIERED},
        {SV_F8_E4M3, VALUES_WEIGHTS, 1234, SV_CODEC_TIERED},
        {SV_F32, VALUES_SPARSE, 701, SV_CODEC_TIERED},
        {SV_BOOL, VALUES_WEIGHTS, 777, SV_CODEC_TIERED},
        {SV_F32, VALUES_REPEATED, 2000, SV_CODEC_LZ4},
        {SV_F32, VALUES_ROWS, 2048, SV_CODEC_LZ4},
        {SV_U8, VALUES_NOISE, 300, SV_CODEC_RAW},
    };
    static stored_leaf stored;
    bool met_offsets = false;
    for (size_t i = 0; i < SV_COUNT_OF(cases); i++) {
        sv_encoder encoder = {.dtype = cases[i].dtype};
        size_t size = cases[i].count * sv_dtype_size(encoder.dtype);
        fill_values(i, cases[i].kind, encoder.dtype, values, size);
        stored = *round_trip(&encoder, values, size);
        assert_int_equal(stored.codec, cases[i].codec);
        met_offsets |= stored.codec == SV_CODEC_TIERED && encoder.plan.has_offsets;
        for (sv_path path = 0; path < SV_PATH_COUNT; path++) {
            if (sv_path_set_cap(path))
                check_every_flip(&stored, size);
        }
    }
    assert_true(met_offsets);
}

/* Written from docs/codecs.md: 64 BF16 values of 1, but for a 2 and a -0.5 at the start. */
static void decodes_the_documented_layout(void **state) {
    (void)state;
    static stored_leaf stored = {.codec = SV_CODEC_TIERED};
    const uint8_t header[] = {2, 1, 0, 0, 1, 1, 2, 0, 0x7f, 0x7e};
    memcpy(stored.bytes, header, sizeof header);
    uint8_t *rest = stored.bytes + sizeof header, *plane = rest + 64, *literals = plane + 8;
    rest[1] = 1;
    plane[0] = 3;
    literals[0] = 0x80;
    literals[1] = 0x7e;
    stored.size = (size_t)(literals + 2 - stored.bytes);
    uint16_t expected[64] = {0x4000, 0xbf00};
    for (size_t i = 2; i < SV_COUNT_OF(expected); i++)
        expected[i] = 0x3f80;
    assert_true(decodes_to(&stored, (const uint8_t *)expected, sizeof expected));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_leaf_comes_back),
        cmocka_unit_test(adam_state_meets_its_size_target),
        cmocka_unit_test(each_kind_of_leaf_shrinks),
        cmocka_unit_test(the_choice_follows_the_values),
        cmocka_unit_test(every_flipped_bit_shows),
        cmocka_unit_test(decodes_the_documented_layout),
    };
    return cmocka_run_group_tests(tests, make_fences, NULL);
}
