#include "format/vector/kernels.h"

#include <pthread.h>

#include "format/cpu.h"

sv_shuffles sv_shuffle_tables;

static void fill_shuffle_tables(void) {
    for (unsigned mask = 0; mask < 256; mask++) {
        uint8_t taken = 0;
        for (uint8_t lane = 0; lane < 8; lane++) {
            if (mask >> lane & 1) {
                sv_shuffle_tables.compress[mask][taken] = lane;
                sv_shuffle_tables.expand[mask][lane] = taken++;
            }
        }
        sv_shuffle_tables.counts[mask] = taken;
    }
}

const sv_kernels *sv_kernels_in_use(void) {
    static const sv_kernels *const kernels[SV_PATH_COUNT] = {
        [SV_PATH_PORTABLE] = &sv_portable_kernels,
#if defined(__x86_64__)
        [SV_PATH_AVX2] = &sv_avx2_kernels,
        [SV_PATH_AVX512] = &sv_avx512_kernels,
#elif defined(__aarch64__)
        [SV_PATH_NEON] = &sv_neon_kernels,
#endif
    };
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_shuffle_tables);
    return kernels[sv_path_in_use()];
}
