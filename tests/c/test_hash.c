#include "support/testing.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>
#include <xxhash.h>

#include "format/cpu.h"
#include "format/hash.h"
#include "format/memory.h"
#include "format/stream.h"
#include "support/fenced.h"

#define LEAF_BYTES 32768
#define POOL_BYTES (4 * LEAF_BYTES)
#define MAX_JOBS 600

static uint8_t *pool;

static int fill_pool(void **state) {
    (void)state;
    uint64_t seed = 1;
    pool = fenced_new(POOL_BYTES);
    random_bytes(&seed, pool, POOL_BYTES);
    return 0;
}

/* Messages touch either end of the pool, so a read outside them faults. A size of 0 means any. */
static bool batch_is_right(sv_hasher *hasher, uint64_t *seed, size_t count, uint32_t size) {
    sv_hash_job jobs[MAX_JOBS] = {0};
    sv_digest digests[MAX_JOBS] = {0}, expected;
    for (size_t i = 0; i < count; i++) {
        uint32_t any = 1 + (uint32_t)random_below(seed, LEAF_BYTES >> random_below(seed, 8));
        jobs[i] = (sv_hash_job){.size = size ? size : any, .digest = &digests[i]};
        size_t room = POOL_BYTES - jobs[i].size;
        jobs[i].data = pool + (i % 3 == 0 ? room : i % 3 == 1 ? 0 : random_below(seed, room));
    }
    bool right = sv_hash_many(hasher, jobs, count) == SV_OK;
    for (size_t i = 0; right && i < count; i++)
        right = EVP_Digest(jobs[i].data, jobs[i].size, expected.bytes, NULL, EVP_sha256(), NULL) &&
                memcmp(&expected, &digests[i], sizeof expected) == 0;
    return right;
}

/* First, since the variable is read once. */
static void the_environment_caps_the_path(void **state) {
    (void)state;
    assert_int_equal(setenv("STEPVAULT_VECTOR", "Portable", 1), 0);
    assert_string_equal(sv_path_name(sv_path_in_use()), "portable");
}

static void matches_the_published_digest(void **state) {
    (void)state;
    sv_digest digest;
    assert_ok(sv_sha256("abc", 3, &digest));
    assert_memory_equal(digest.bytes,
                        "\xba\x78\x16\xbf\x8f\x01\xcf\xea\x41\x41\x40\xde\x5d\xae\x22\x23"
                        "\xb0\x03\x61\xa3\x96\x17\x7a\x9c\xb4\x10\xff\x61\xf2\x00\x15\xad",
                        SV_DIGEST_BYTES);
    assert_ok(sv_sha256(NULL, 0, &digest));
    assert_memory_equal(digest.bytes, "\xe3\xb0\xc4\x42\x98\xfc\x1c\x14", 8);
}

static void batches_match_openssl_on_every_path(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (sv_path path = 0; path < SV_PATH_COUNT; path++) {
        sv_hasher *hasher;
        sv_path_set_cap(path);
        assert_ok(sv_hasher_new(&hasher));
        print_message("capped at %s: %s\n", sv_path_name(path), sv_hasher_name(hasher));
        if (path == SV_PATH_PORTABLE)
            assert_string_equal(sv_hasher_name(hasher), "OpenSSL");
        for (size_t count = 0; count <= 40; count++) {
            assert_true(batch_is_right(hasher, &seed, count, LEAF_BYTES));
            assert_true(batch_is_right(hasher, &seed, count * 15, 0));
        }
        /* Every length of padding, at both ends of what lanes take. */
        for (uint32_t extra = 0; extra < 130; extra++) {
            assert_true(batch_is_right(hasher, &seed, 25, 500 + extra));
            assert_true(batch_is_right(hasher, &seed, 8, LEAF_BYTES - extra));
        }
        sv_hasher_free(hasher);
    }
}

static void *hash_on_a_thread(void *argument) {
    uint64_t *seed = argument;
    sv_hasher *hasher;
    bool right = sv_hasher_new(&hasher) == SV_OK;
    for (int round = 0; right && round < 20; round++)
        right = batch_is_right(hasher, seed, 64, round % 2 ? 0 : LEAF_BYTES);
    sv_hasher_free(hasher);
    return right ? argument : NULL;
}

static void hashers_work_side_by_side(void **state) {
    (void)state;
    pthread_t threads[4];
    uint64_t seeds[4] = {3, 4, 5, 6};
    for (size_t i = 0; i < SV_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, hash_on_a_thread, &seeds[i]), 0);
    for (size_t i = 0; i < SV_COUNT_OF(threads); i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
}

static void fingerprints_match_the_undispatched_hash(void **state) {
    (void)state;
    for (size_t size = 0; size <= POOL_BYTES; size = size * 3 + 1) {
        XXH128_hash_t expected = XXH3_128bits_withSeed(pool, size, size % 5);
        sv_fingerprint got = sv_fingerprint_of(pool, size, size % 5);
        assert_true(got.low == expected.low64 && got.high == expected.high64);
    }
}

static void stream_copies_exactly_its_bytes(void **state) {
    (void)state;
    static uint8_t got[POOL_BYTES], expected[POOL_BYTES];
    uint64_t seed = 7;
    for (int round = 0; round < 400; round++) {
        sv_path_set_cap(round % SV_PATH_COUNT);
        size_t size = random_below(&seed, 20000), at = random_below(&seed, 200);
        sv_stream_copy(got + at, pool + POOL_BYTES - size, size);
        memcpy(expected + at, pool + POOL_BYTES - size, size);
        assert_int_equal(memcmp(got, expected, POOL_BYTES), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_environment_caps_the_path),
        cmocka_unit_test(matches_the_published_digest),
        cmocka_unit_test(batches_match_openssl_on_every_path),
        cmocka_unit_test(hashers_work_side_by_side),
        cmocka_unit_test(fingerprints_match_the_undispatched_hash),
        cmocka_unit_test(stream_copies_exactly_its_bytes),
    };
    return cmocka_run_group_tests(tests, fill_pool, NULL);
}
