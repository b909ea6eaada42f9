#include "support/fio.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "format/memory.h"
#include "support/host.h"

#define DATA_FILE "fio.data"
#define JOB_FILE "fio.job"
#define REPORT_FILE "fio.json"
/* Every setting's jobs and blocks divide this. */
#define GRAIN_BYTES (16U << 20)

static uint64_t whole_grains(uint64_t bytes) {
    return (bytes + GRAIN_BYTES - 1) / GRAIN_BYTES * GRAIN_BYTES;
}

static void write_job(fio_settings settings, const char *direction, uint64_t bytes) {
    FILE *job = fopen(JOB_FILE, "w");
    if (!job)
        give_up("cannot write fio's job file");
    uint64_t share = whole_grains(bytes) / settings.jobs;
    fprintf(job,
            "[raw]\nfilename=" DATA_FILE "\ndirect=1\nend_fsync=1\ngroup_reporting\nrw=%s\n"
            "ioengine=%s\nbs=%uk\niodepth=%u\nnumjobs=%u\nsize=%" PRIu64
            "\noffset_increment=%" PRIu64 "\n",
            direction, settings.engine, settings.block_kib, settings.depth, settings.jobs, share,
            share);
    require(fclose(job) == 0, "write fio's job file");
}

static double run_fio(fio_settings settings, const char *direction, uint64_t bytes) {
    write_job(settings, direction, bytes);
    settle_disk();
    char *arguments[] = {"fio", "--output-format=json", "--output", REPORT_FILE, JOB_FILE, NULL};
    /* Buffers in huge pages, as ours are, make far fewer segments for the disk. */
    require(setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 1) == 0, "set fio's environment");
    pid_t child;
    int status;
    if (posix_spawnp(&child, "fio", NULL, NULL, arguments, environ) != 0)
        give_up("cannot start fio; install it with: apt-get install fio");
    require(waitpid(child, &status, 0) == child, "wait for fio");
    if (status != 0)
        return 0;
    json_t *report = json_load_file(REPORT_FILE, 0, NULL);
    json_t *job = json_array_get(json_object_get(report, "jobs"), 0);
    double rate = json_number_value(json_object_get(json_object_get(job, direction), "bw_bytes"));
    json_decref(report);
    return rate;
}

void fio_remove_file(void) {
    remove_tree(DATA_FILE);
}

double fio_write_rate(fio_settings settings, uint64_t bytes) {
    fio_remove_file();
    int file = open(DATA_FILE, O_WRONLY | O_CREAT, 0600);
    require(file >= 0 && fallocate(file, 0, 0, (off_t)whole_grains(bytes)) == 0 && close(file) == 0,
            "preallocate fio's file");
    return run_fio(settings, "write", bytes);
}

double fio_read_rate(fio_settings settings, uint64_t bytes) {
    return run_fio(settings, "read", bytes);
}

void fio_tune(uint64_t bytes, fio_settings *for_writing, fio_settings *for_reading) {
    static const fio_settings candidates[] = {
        {"io_uring", 1024, 32, 1}, {"io_uring", 2048, 16, 2}, {"io_uring", 256, 64, 2},
        {"libaio", 1024, 32, 1},   {"libaio", 4096, 8, 2},    {"psync", 2048, 1, 8},
    };
    double best_write = 0, best_read = 0;
    for (size_t i = 0; i < SV_COUNT_OF(candidates); i++) {
        double write_rate = fio_write_rate(candidates[i], bytes);
        double read_rate = write_rate > 0 ? fio_read_rate(candidates[i], bytes) : 0;
        if (write_rate > best_write)
            best_write = write_rate, *for_writing = candidates[i];
        if (read_rate > best_read)
            best_read = read_rate, *for_reading = candidates[i];
    }
    fio_remove_file();
}
