#include "format/hash.h"

#include <openssl/evp.h>
#include <xxhash.h>

#include "format/memory.h"

struct sv_hasher {
    int unused;
};

sv_status sv_sha256(const void *data, size_t size, sv_digest *digest) {
    if (!EVP_Digest(data, size, digest->bytes, NULL, EVP_sha256(), NULL))
        return sv_fail(SV_ERR_NO_MEMORY, "OpenSSL could not compute SHA-256");
    return SV_OK;
}

sv_status sv_hasher_new(sv_hasher **hasher) {
    *hasher = calloc(1, sizeof **hasher);
    return *hasher ? SV_OK : sv_fail_memory();
}

void sv_hasher_free(sv_hasher *hasher) {
    free(hasher);
}

sv_status sv_hash_many(sv_hasher *hasher, const sv_hash_job *jobs, size_t count) {
    (void)hasher;
    for (size_t i = 0; i < count; i++)
        SV_TRY(sv_sha256(jobs[i].data, jobs[i].size, jobs[i].digest));
    return SV_OK;
}

sv_fingerprint sv_fingerprint_of(const void *data, size_t size, uint64_t seed) {
    XXH128_hash_t hash = XXH3_128bits_withSeed(data, size, seed);
    return (sv_fingerprint){.low = hash.low64, .high = hash.high64};
}
