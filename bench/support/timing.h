/* Timing, and summing up repeated measurements. */
#ifndef SV_BENCH_TIMING_H
#define SV_BENCH_TIMING_H

#include <stddef.h>

#define MAX_ROUNDS 101

typedef struct samples {
    double values[MAX_ROUNDS];
    size_t count;
} samples;

typedef struct spread {
    double median, least, most;
} spread;

double clock_seconds(void);
/* Keeps the first MAX_ROUNDS. */
void samples_add(samples *series, double value);
/* All zeros if there are none. */
spread samples_spread(const samples *series);

#endif
