/* SHA-256, one message or many at a time, and the fast hash that compares replicas. */
#ifndef SV_FORMAT_HASH_H
#define SV_FORMAT_HASH_H

#include <stepvault/core.h>

#define SV_DIGEST_BYTES 32

typedef struct sv_digest {
    uint8_t bytes[SV_DIGEST_BYTES];
} sv_digest;

sv_status sv_sha256(const void *data, size_t size, sv_digest *digest);

/* For one thread at a time. */
typedef struct sv_hasher sv_hasher;

typedef struct sv_hash_job {
    const uint8_t *data;
    uint32_t size; /* 1 to 32,768 */
    sv_digest *digest;
} sv_hash_job;

sv_status sv_hasher_new(sv_hasher **hasher);
void sv_hasher_free(sv_hasher *hasher);
/* The plain SHA-256 of each job, in parallel lanes where that is faster. */
sv_status sv_hash_many(sv_hasher *hasher, const sv_hash_job *jobs, size_t count);
/* What hashes its large batches, such as "OpenSSL". */
const char *sv_hasher_name(const sv_hasher *hasher);

/* XXH3-128. Never stored. */
typedef struct sv_fingerprint {
    uint64_t low, high;
} sv_fingerprint;

sv_fingerprint sv_fingerprint_of(const void *data, size_t size, uint64_t seed);

#endif
