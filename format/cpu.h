/* Which vector instructions to use. */
#ifndef SV_FORMAT_CPU_H
#define SV_FORMAT_CPU_H

#include <stepvault/core.h>

typedef enum sv_path {
    SV_PATH_PORTABLE,
    SV_PATH_NEON,
    SV_PATH_AVX2,
    SV_PATH_AVX512,
    SV_PATH_COUNT
} sv_path;

const char *sv_path_name(sv_path path);
bool sv_path_is_supported(sv_path path);
/* The widest path that STEPVAULT_VECTOR allows. The processor may lack it. */
sv_path sv_path_cap(void);
/* The path of the codecs and health: the widest one under the cap that the processor has. */
sv_path sv_path_in_use(void);
/* For tests and benchmarks, while no other thread works. Hashers keep the cap they were made with.
 * Returns whether `cap` itself is now in use. */
bool sv_path_set_cap(sv_path cap);

#endif
