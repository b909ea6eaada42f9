#include "support/timing.h"

#include <stdlib.h>
#include <time.h>

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void samples_add(samples *series, double value) {
    if (series->count < MAX_ROUNDS)
        series->values[series->count++] = value;
}

static int compare_values(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

spread samples_spread(const samples *series) {
    size_t count = series->count;
    if (count == 0)
        return (spread){0};
    samples sorted = *series;
    qsort(sorted.values, count, sizeof(double), compare_values);
    return (spread){.median = (sorted.values[(count - 1) / 2] + sorted.values[count / 2]) / 2,
                    .least = sorted.values[0],
                    .most = sorted.values[count - 1]};
}
