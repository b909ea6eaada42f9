/* One core's speed at hashing, measuring, encoding and decoding, on each vector path.
 * Usage: bench_kernels [DTYPE FILE]...    Files of raw elements replace the generated values. */
#include <stdio.h>
#include <string.h>

#include "format/codec.h"
#include "format/cpu.h"
#include "format/floats.h"
#include "format/hash.h"
#include "format/health.h"
#include "format/memory.h"
#include "format/stream.h"
#include "support/timing.h"
#include "support/values.h"

#define CHUNK_BYTES (2 << 20)
#define LEAVES (CHUNK_BYTES / SV_LEAF_BYTES)
#define SLOT_BYTES (CHUNK_BYTES + SV_CODEC_WRITE_SLACK)
/* Enough output buffers in turn that each has left the cache. */
#define COLD_SLOTS 128
#define ROUNDS 15

typedef struct workload {
    sv_dtype dtype;
    size_t message_bytes;
    sv_hasher *hasher;
    size_t stored_sizes[LEAVES], stored_total;
    uint8_t codecs[LEAVES];
} workload;

typedef void (*step)(workload *work);

static _Alignas(4096) uint8_t chunk[CHUNK_BYTES], decoded[CHUNK_BYTES], stored[SLOT_BYTES];
static _Alignas(4096) uint8_t cold[COLD_SLOTS][SLOT_BYTES];

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "bench_kernels: could not %s\n", what);
        exit(1);
    }
}

static uint8_t *next_cold(void) {
    static size_t slot;
    return cold[slot++ % COLD_SLOTS];
}

static void encode_to(workload *work, uint8_t *out) {
    sv_encoder encoder = {.dtype = work->dtype};
    work->stored_total = 0;
    for (size_t i = 0; i < LEAVES; i++) {
        work->stored_sizes[i] = sv_leaf_encode(&encoder, chunk + i * SV_LEAF_BYTES, SV_LEAF_BYTES,
                                               out + work->stored_total, &work->codecs[i]);
        work->stored_total += work->stored_sizes[i];
    }
}

static void encode(workload *work) {
    encode_to(work, stored);
}

static void encode_cold(workload *work) {
    encode_to(work, next_cold());
}

static void encode_small(workload *work) {
    for (size_t at = 0; at < CHUNK_BYTES; at += 4096) {
        sv_encoder encoder = {.dtype = work->dtype};
        uint8_t codec;
        sv_leaf_encode(&encoder, chunk + at, 4096, decoded, &codec);
    }
}

static void decode(workload *work) {
    for (size_t i = 0, at = 0; i < LEAVES; at += work->stored_sizes[i++])
        require(sv_leaf_decode(work->codecs[i], stored + at, work->stored_sizes[i],
                               decoded + i * SV_LEAF_BYTES, SV_LEAF_BYTES),
                "decode");
}

static void measure(workload *work) {
    sv_health health = {0};
    sv_health_add(&health, work->dtype, chunk, CHUNK_BYTES);
}

static void hash(workload *work) {
    sv_hash_job jobs[LEAVES];
    sv_digest digests[LEAVES];
    for (size_t at = 0; at < CHUNK_BYTES;) {
        for (size_t i = 0; i < LEAVES; i++, at += work->message_bytes)
            jobs[i] = (sv_hash_job){chunk + at, (uint32_t)work->message_bytes, &digests[i]};
        require(sv_hash_many(work->hasher, jobs, LEAVES) == SV_OK, "hash");
    }
}

static void fingerprint(workload *work) {
    sv_fingerprint_of(chunk, CHUNK_BYTES, work->message_bytes);
}

static void stream_cold(workload *work) {
    (void)work;
    sv_stream_copy(next_cold(), chunk, CHUNK_BYTES);
}

static void print_speed(step run, workload *work) {
    samples speeds = {0};
    run(work);
    for (int round = 0; round < ROUNDS; round++) {
        double start = clock_seconds();
        run(work);
        samples_add(&speeds, CHUNK_BYTES / (clock_seconds() - start) / 1e9);
    }
    spread speed = samples_spread(&speeds);
    printf(" %6.1f (%3.0f%%)", speed.median, 100 * (speed.most - speed.least) / speed.median);
}

static void print_codec_rows(const char *name, sv_dtype dtype, double ratio) {
    for (int path = SV_PATH_COUNT - 1; path >= 0; path--) {
        if (!sv_path_set_cap((sv_path)path))
            continue;
        workload work = {.dtype = dtype};
        encode(&work);
        printf("%-8s %-10.10s %-8s %6.4f", sv_dtype_name(dtype), name, sv_path_name((sv_path)path),
               ratio > 0 ? ratio : (double)work.stored_total / CHUNK_BYTES);
        const step steps[] = {encode, encode_cold, encode_small, decode};
        for (size_t i = 0; i < SV_COUNT_OF(steps); i++)
            print_speed(steps[i], &work);
        if (sv_is_float(dtype))
            print_speed(measure, &work);
        require(memcmp(chunk, decoded, CHUNK_BYTES) == 0, "get the values back");
        printf("\n");
    }
}

/* The ratio is the whole file's; the speeds are those of its last whole chunk. */
static void print_file_rows(const char *dtype_name, const char *path) {
    workload work = {0};
    FILE *file = fopen(path, "rb");
    require(file && sv_dtype_parse(dtype_name, &work.dtype) == SV_OK, "use that dtype and file");
    size_t chunks = 0, stored_total = 0;
    for (; fread(decoded, CHUNK_BYTES, 1, file) == 1; chunks++) {
        memcpy(chunk, decoded, CHUNK_BYTES);
        encode(&work);
        stored_total += work.stored_total;
    }
    fclose(file);
    require(chunks > 0, "read 2 MiB from the file");
    print_codec_rows(basename(path), work.dtype,
                     (double)stored_total / CHUNK_BYTES / (double)chunks);
}

static void print_generated_rows(void) {
    static const struct {
        const char *name;
        sv_dtype dtype;
        value_kind kind;
    } cases[] = {
        {"weights", SV_BF16, VALUES_WEIGHTS},    {"masters", SV_F32, VALUES_WEIGHTS},
        {"moment1", SV_F32, VALUES_MOMENT1},     {"moment2", SV_F32, VALUES_MOMENT2},
        {"weights", SV_F16, VALUES_WEIGHTS},     {"weights", SV_F64, VALUES_WEIGHTS},
        {"weights", SV_F8_E4M3, VALUES_WEIGHTS}, {"sparse", SV_F32, VALUES_SPARSE},
        {"zero rows", SV_F32, VALUES_ROWS},      {"small", SV_I64, VALUES_WEIGHTS},
        {"mask", SV_BOOL, VALUES_WEIGHTS},       {"noise", SV_U8, VALUES_NOISE},
    };
    for (size_t i = 0; i < SV_COUNT_OF(cases); i++) {
        fill_values(i, cases[i].kind, cases[i].dtype, chunk, CHUNK_BYTES);
        print_codec_rows(cases[i].name, cases[i].dtype, 0);
    }
}

static void print_hash_rows(void) {
    printf("\n%-8s %-26s %13s %13s %13s %13s %13s\n", "path", "SHA-256 by", "32 KiB", "1 KiB",
           "64 B", "XXH3-128", "stream copy");
    for (int path = SV_PATH_COUNT - 1; path >= 0; path--) {
        workload work = {0};
        if (!sv_path_set_cap((sv_path)path))
            continue;
        require(sv_hasher_new(&work.hasher) == SV_OK, "make a hasher");
        printf("%-8s %-26s", sv_path_name((sv_path)path), sv_hasher_name(work.hasher));
        const size_t sizes[] = {SV_LEAF_BYTES, 1024, 64};
        for (size_t i = 0; i < SV_COUNT_OF(sizes); i++) {
            work.message_bytes = sizes[i];
            print_speed(hash, &work);
        }
        print_speed(fingerprint, &work);
        print_speed(stream_cold, &work);
        printf("\n");
        sv_hasher_free(work.hasher);
    }
}

int main(int argc, char **argv) {
    require(argc % 2 == 1, "pair the arguments. Usage: bench_kernels [DTYPE FILE]...");
    memset(cold, 1, sizeof cold);
    printf("GB/s of logical bytes on one core, over a 2 MiB chunk: median of %d (range)\n\n",
           ROUNDS);
    printf("%-8s %-10s %-8s %6s %13s %13s %13s %13s %13s\n", "dtype", "values", "path", "stored",
           "encode", "to cold", "4 KiB leaves", "decode", "health");
    for (int i = 1; i < argc; i += 2)
        print_file_rows(argv[i], argv[i + 1]);
    if (argc == 1)
        print_generated_rows();
    print_hash_rows();
    return 0;
}
