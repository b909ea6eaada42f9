#include "format/hash_lanes.h"

#ifdef SV_HAVE_IPSEC_MB
#include <cpuid.h>
#include <intel-ipsec-mb.h>
#include <pthread.h>

static bool has_sha_instructions;

/* A hypervisor traps CPUID, so ask once. */
static void probe_processor(void) {
    unsigned a, b, c, d;
    has_sha_instructions = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_SHA);
}

sv_lanes sv_lanes_choose(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, probe_processor);
    if (sv_path_in_use() < SV_PATH_AVX2 || !__builtin_cpu_supports("aes") ||
        !__builtin_cpu_supports("pclmul"))
        return (sv_lanes){0};
    bool sha = has_sha_instructions;
    if (sv_path_cap() == SV_PATH_AVX512 && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl"))
        return (sv_lanes){.name = "intel-ipsec-mb, AVX-512",
                          .path = SV_PATH_AVX512,
                          .count = 16,
                          .break_even = sha ? 7 : 3};
    return (sv_lanes){.name = sha ? "intel-ipsec-mb, SHA-NI" : "intel-ipsec-mb, AVX2",
                      .path = SV_PATH_AVX2,
                      .count = sha ? 2 : 8,
                      .break_even = sha ? 2 : 4};
}

bool sv_lanes_open(sv_lanes *lanes) {
    if (lanes->manager)
        return true;
    lanes->manager = alloc_mb_mgr(0);
    if (lanes->manager) {
        (lanes->path == SV_PATH_AVX512 ? init_mb_mgr_avx512 : init_mb_mgr_avx2)(lanes->manager);
        /* imb_get_errno would also report other threads' errors. */
        if (lanes->manager->imb_errno == 0)
            return true;
    }
    sv_lanes_close(lanes);
    return false;
}

void sv_lanes_close(sv_lanes *lanes) {
    if (lanes->manager)
        free_mb_mgr(lanes->manager);
    *lanes = (sv_lanes){0};
}

static void count_finished(sv_lanes *lanes, const IMB_JOB *job) {
    lanes->unfinished -= job->status == IMB_STATUS_COMPLETED;
}

void sv_lanes_submit(sv_lanes *lanes, const sv_hash_job *job) {
    IMB_JOB *next = IMB_GET_NEXT_JOB(lanes->manager);
    *next = (IMB_JOB){.cipher_mode = IMB_CIPHER_NULL,
                      .cipher_direction = IMB_DIR_ENCRYPT,
                      .chain_order = IMB_ORDER_HASH_CIPHER,
                      .hash_alg = IMB_AUTH_SHA_256,
                      .src = job->data,
                      .msg_len_to_hash_in_bytes = job->size,
                      .auth_tag_output = job->digest->bytes,
                      .auth_tag_output_len_in_bytes = SV_DIGEST_BYTES};
    lanes->unfinished++;
    for (IMB_JOB *done = IMB_SUBMIT_JOB(lanes->manager); done;
         done = IMB_GET_COMPLETED_JOB(lanes->manager))
        count_finished(lanes, done);
}

bool sv_lanes_finish(sv_lanes *lanes) {
    IMB_JOB *done;
    while (lanes->unfinished && (done = IMB_FLUSH_JOB(lanes->manager)))
        count_finished(lanes, done);
    bool complete = lanes->unfinished == 0;
    lanes->unfinished = 0;
    return complete;
}

#else

sv_lanes sv_lanes_choose(void) {
    return (sv_lanes){0};
}

bool sv_lanes_open(sv_lanes *lanes) {
    (void)lanes;
    return false;
}

void sv_lanes_close(sv_lanes *lanes) {
    (void)lanes;
}

void sv_lanes_submit(sv_lanes *lanes, const sv_hash_job *job) {
    (void)job;
    lanes->unfinished++;
}

bool sv_lanes_finish(sv_lanes *lanes) {
    return lanes->unfinished == 0;
}

#endif
