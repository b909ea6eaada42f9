/* SHA-256 of several messages at once, by intel-ipsec-mb. For one thread at a time. */
#ifndef SV_FORMAT_HASH_LANES_H
#define SV_FORMAT_HASH_LANES_H

#include "format/cpu.h"
#include "format/hash.h"

/* The library keeps lengths in 16 bits. */
#define SV_LANE_MAX_BYTES 32768

typedef struct sv_lanes {
    const char *name;
    sv_path path;
    size_t count;      /* 0 if the build or the processor has none */
    size_t break_even; /* with this many busy, they beat OpenSSL */
    size_t unfinished;
    struct IMB_MGR *manager;
} sv_lanes;

sv_lanes sv_lanes_choose(void);
/* May be called again. On failure `count` becomes 0. */
bool sv_lanes_open(sv_lanes *lanes);
void sv_lanes_close(sv_lanes *lanes);
void sv_lanes_submit(sv_lanes *lanes, const sv_hash_job *job);
/* Returns whether every job submitted since the last call has its digest. */
bool sv_lanes_finish(sv_lanes *lanes);

#endif
