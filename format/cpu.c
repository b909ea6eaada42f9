#include "format/cpu.h"

#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

static const char *const names[SV_PATH_COUNT] = {"portable", "neon", "avx2", "avx512"};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static sv_path current_cap, in_use;

bool sv_path_is_supported(sv_path path) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
    if (path == SV_PATH_AVX2)
        return avx2;
    if (path == SV_PATH_AVX512)
        return avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
#elif defined(__aarch64__)
    if (path == SV_PATH_NEON)
        return true;
#endif
    return path == SV_PATH_PORTABLE;
}

static void apply_cap(sv_path cap) {
    current_cap = in_use = cap;
    while (!sv_path_is_supported(in_use))
        in_use--;
}

static void read_environment(void) {
    const char *wanted = getenv("STEPVAULT_VECTOR");
    sv_path cap = SV_PATH_AVX512;
    for (sv_path path = 0; wanted && path < SV_PATH_COUNT; path++) {
        if (strcasecmp(wanted, names[path]) == 0)
            cap = path;
    }
    apply_cap(cap);
}

const char *sv_path_name(sv_path path) {
    return names[path];
}

sv_path sv_path_cap(void) {
    pthread_once(&once, read_environment);
    return current_cap;
}

sv_path sv_path_in_use(void) {
    pthread_once(&once, read_environment);
    return in_use;
}

bool sv_path_set_cap(sv_path cap) {
    pthread_once(&once, read_environment);
    apply_cap(cap);
    return in_use == cap;
}
