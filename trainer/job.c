#include "job.h"

#include <stepvault/mpi.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ALIGNMENT 64
#define MESSAGE_BYTES 8192
/* How long a failing rank waits to learn whether all the others fail too. */
#define FAILURE_WAIT_MS 3000

static struct {
    int rank, size;
    bool has_mpi;
    MPI_Comm failures;
} job = {.size = 1};

static bool has_launcher(void) {
    const char *marks[] = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "PMI_PORT",
                           "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < sizeof marks / sizeof marks[0]; i++)
        if (getenv(marks[i]))
            return true;
    return false;
}

void job_start(int *argc, char ***argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!has_launcher())
        return;
    int provided;
    MPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    MPI_Comm_dup(MPI_COMM_WORLD, &job.failures);
    job.has_mpi = true;
}

void job_end(void) {
    if (!job.has_mpi)
        return;
    MPI_Comm_free(&job.failures);
    MPI_Finalize();
}

int job_rank(void) {
    return job.rank;
}

int job_size(void) {
    return job.size;
}

/* Messages quote file names and option values, so each line is made printable. */
static void print_lines(FILE *stream, char *text) {
    for (char *line; (line = strsep(&text, "\n"));) {
        char printable[MESSAGE_BYTES];
        fprintf(stream, "%s\n", sv_printable(line, printable, sizeof printable));
    }
}

void say(const char *format, ...) {
    if (job.rank != 0)
        return;
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    print_lines(stdout, text);
}

static bool all_ranks_fail(void) {
    MPI_Request request;
    if (job.size == 1)
        return true;
    MPI_Ibarrier(job.failures, &request);
    return sv_mpi_wait(&request, FAILURE_WAIT_MS, MPI_STATUS_IGNORE) == SV_OK;
}

void fail(int exit_status, const char *format, ...) {
    char reason[MESSAGE_BYTES - 64], text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (!all_ranks_fail()) {
        snprintf(text, sizeof text, "stepvault-train, rank %d: %s", job.rank, reason);
        print_lines(stderr, text);
        MPI_Abort(MPI_COMM_WORLD, exit_status);
    }
    snprintf(text, sizeof text, "stepvault-train: %s", reason);
    if (job.rank == 0)
        print_lines(stderr, text);
    job_end();
    _exit(exit_status); /* not exit: the library's threads may still be running */
}

void must(sv_status status) {
    if (status != SV_OK)
        fail(status == SV_ERR_CORRUPT ? EXIT_DAMAGE : EXIT_FAILED, "%s", sv_error_message());
}

void *allocate(size_t count, size_t size) {
    size_t bytes;
    void *memory = NULL;
    if (__builtin_mul_overflow(count ? count : 1, size, &bytes) ||
        posix_memalign(&memory, ALIGNMENT, bytes) != 0)
        fail(EXIT_FAILED,
             "out of memory for %zu items of %zu bytes: use a smaller model, --context or "
             "--micro-batch, or more machines",
             count, size);
    return memset(memory, 0, bytes);
}

typedef struct pool_entry {
    struct pool_entry *older;
    void *memory;
} pool_entry;

void *pool_take(pool *self, size_t count, size_t size) {
    pool_entry *entry = allocate(1, sizeof *entry);
    *entry = (pool_entry){self->newest, allocate(count, size)};
    self->newest = entry;
    return entry->memory;
}

void pool_free(pool *self) {
    for (pool_entry *entry; (entry = self->newest); free(entry)) {
        self->newest = entry->older;
        free(entry->memory);
    }
}
