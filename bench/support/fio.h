/* The disk's raw direct-I/O rates, measured by fio in the working directory. */
#ifndef SV_BENCH_FIO_H
#define SV_BENCH_FIO_H

#include <stdint.h>

typedef struct fio_settings {
    const char *engine;
    unsigned block_kib, depth, jobs;
} fio_settings;

/* In bytes a second. A write is to a new, preallocated file and includes its fsync. A read takes
 * the file of the last write. Both give 0 if fio cannot run with these settings. */
double fio_write_rate(fio_settings settings, uint64_t bytes);
double fio_read_rate(fio_settings settings, uint64_t bytes);
void fio_remove_file(void);

/* Tries several settings and keeps the fastest for each direction. */
void fio_tune(uint64_t bytes, fio_settings *for_writing, fio_settings *for_reading);

#endif
