#include "format/hash.h"

/* OpenSSL 3.0's EVP calls allocate for every message, which costs more than hashing a small one. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#ifdef SV_HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include "format/hash_lanes.h"
#include "format/memory.h"

/* Below this, entering and leaving a lane costs more than the lane saves. */
#define LANE_MIN_BYTES 512
/* Setting up lanes takes as long as hashing this much, so small jobs never do. */
#define LANE_SETUP_BYTES 524288

struct sv_hasher {
    sv_lanes lanes;
    uint64_t suitable_bytes; /* seen so far */
};

sv_status sv_sha256(const void *data, size_t size, sv_digest *digest) {
    SHA256_CTX context;
    if (!SHA256_Init(&context) || !SHA256_Update(&context, data, size) ||
        !SHA256_Final(digest->bytes, &context))
        return sv_fail(SV_ERR_IO, "OpenSSL could not compute SHA-256");
    return SV_OK;
}

sv_status sv_hasher_new(sv_hasher **hasher) {
    *hasher = calloc(1, sizeof **hasher);
    if (!*hasher)
        return sv_fail_memory();
    (*hasher)->lanes = sv_lanes_choose();
    return SV_OK;
}

void sv_hasher_free(sv_hasher *hasher) {
    if (hasher)
        sv_lanes_close(&hasher->lanes);
    free(hasher);
}

const char *sv_hasher_name(const sv_hasher *hasher) {
    return hasher->lanes.count ? hasher->lanes.name : "OpenSSL";
}

static bool suits_a_lane(const sv_hash_job *job) {
    return job->size >= LANE_MIN_BYTES && job->size <= SV_LANE_MAX_BYTES;
}

/* How many of the suitable jobs to give to lanes, which take as long idle as busy. */
static size_t count_for_lanes(sv_hasher *hasher, const sv_hash_job *jobs, size_t count) {
    sv_lanes *lanes = &hasher->lanes;
    size_t suitable = 0, total = 0, longest = 0;
    for (size_t i = 0; lanes->count && i < count; i++) {
        if (suits_a_lane(&jobs[i])) {
            suitable++;
            total += jobs[i].size;
            longest = SV_MAX(longest, jobs[i].size);
        }
    }
    if (!suitable || total <= longest * (lanes->break_even - 1))
        return 0;
    hasher->suitable_bytes += total;
    if (hasher->suitable_bytes < LANE_SETUP_BYTES || !sv_lanes_open(lanes))
        return 0;
    size_t last_round = suitable % lanes->count;
    return last_round < lanes->break_even ? suitable - last_round : suitable;
}

sv_status sv_hash_many(sv_hasher *hasher, const sv_hash_job *jobs, size_t count) {
    size_t for_lanes = count_for_lanes(hasher, jobs, count);
    sv_status status = SV_OK;
    for (size_t i = 0; i < count && status == SV_OK; i++) {
        if (for_lanes && suits_a_lane(&jobs[i])) {
            sv_lanes_submit(&hasher->lanes, &jobs[i]);
            for_lanes--;
        } else {
            status = sv_sha256(jobs[i].data, jobs[i].size, jobs[i].digest);
        }
    }
    if (!sv_lanes_finish(&hasher->lanes))
        return sv_fail(SV_ERR_IO, "intel-ipsec-mb could not compute SHA-256. "
                                  "Set STEPVAULT_VECTOR=portable to hash with OpenSSL");
    return status;
}

#ifdef SV_HAVE_XXH_DISPATCH
/* libxxhash picks its path at the first long input, without a lock. */
__attribute__((constructor)) static void pick_fingerprint_path(void) {
    static const uint8_t input[512];
    volatile uint64_t used = XXH3_128bits_withSeed(input, sizeof input, 1).low64;
    (void)used;
}
#endif

sv_fingerprint sv_fingerprint_of(const void *data, size_t size, uint64_t seed) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(data, size, seed);
    return (sv_fingerprint){.low = hash.low64, .high = hash.high64};
}
