/* The MPI adapter with real ranks. tests/trainer/test_mpi_adapter.py starts it:
 *   mpirun -n N mpi-scenarios FOLDER SCENARIO...
 * Each rank checks its own outcome, and rank 0 prints the name of each scenario that passed. */
#include <stepvault/mpi.h>
#include <stepvault/stepvault.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define ROWS 1200
#define COLUMNS 4096
#define TENSOR_BYTES ((size_t)ROWS * COLUMNS)
#define SHORT_TIMEOUT_MS 1500

#define CHECK(condition) check(condition, #condition, __LINE__)

static int rank, size;
static char location[4096];
static uint8_t tensor[TENSOR_BYTES], loaded[TENSOR_BYTES];

static void check(bool holds, const char *condition, int line) {
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: %s\n%s\n", rank, line, condition, sv_error_message());
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

typedef struct fixture {
    sv_group *group;
    sv_store *store;
    sv_state *state;
} fixture;

static fixture set_up(uint32_t timeout_ms) {
    fixture made;
    CHECK(sv_mpi_group_new(MPI_COMM_WORLD, timeout_ms, &made.group) == SV_OK);
    CHECK(sv_store_open(location, &(sv_options){.group = made.group}, &made.store) == SV_OK);
    CHECK(sv_state_new(&made.state) == SV_OK);
    return made;
}

static void tear_down(fixture *made) {
    sv_state_free(made->state);
    CHECK(sv_store_close(made->store) == SV_OK);
    sv_mpi_group_free(made->group);
}

static void hold_rows(fixture *made, uint8_t *whole, uint64_t first, uint64_t count) {
    sv_shard shard = {
        .tensor = {.name = "w", .dtype = SV_U8, .ndim = 2, .shape = (uint64_t[]){ROWS, COLUMNS}},
        .region = {.offset = (uint64_t[]){first, 0}, .extent = (uint64_t[]){count, COLUMNS}},
        .data = whole + first * COLUMNS};
    sv_state_clear(made->state);
    CHECK(sv_state_add(made->state, &shard, 1) == SV_OK);
}

static void hold_own_rows(fixture *made, int extra_on_rank_0) {
    int rows = ROWS / size;
    hold_rows(made, tensor, (uint64_t)rows * rank, rows + (rank == 0 ? extra_on_rank_0 : 0));
}

static void check_latest(fixture *made, int64_t step) {
    sv_checkpoint *checkpoint;
    memset(loaded, 0, sizeof loaded);
    hold_rows(made, loaded, 0, ROWS);
    CHECK(sv_resume(made->store, made->state, 0, &checkpoint) == SV_OK && checkpoint);
    CHECK(sv_checkpoint_summary(checkpoint)->step == step);
    CHECK(memcmp(loaded, tensor, sizeof tensor) == 0);
    sv_checkpoint_free(checkpoint);
}

static void replicas_are_written_once(void) {
    fixture made = set_up(0);
    hold_rows(&made, tensor, 0, ROWS);
    CHECK(sv_save(made.store, 1, made.state, NULL) == SV_OK);
    uint64_t written = sv_store_counters(made.store).written_bytes;
    MPI_Allreduce(MPI_IN_PLACE, &written, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK(written >= TENSOR_BYTES && written < TENSOR_BYTES * 11 / 10);
    check_latest(&made, 1);
    uint64_t read = sv_store_counters(made.store).read_bytes;
    MPI_Allreduce(MPI_IN_PLACE, &read, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK(read >= TENSOR_BYTES && read < TENSOR_BYTES * 11 / 10);
    tear_down(&made);
}

/* Wildcard receives on the job's communicator would swallow the save's messages if they met. */
static void saves_keep_off_the_jobs_communicator(void) {
    fixture made = set_up(0);
    sv_pending *pending;
    hold_own_rows(&made, 0);
    CHECK(sv_save_async(made.store, 1, made.state, &pending) == SV_OK);
    for (int running = 1; running;) {
        int left = -1;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &left, 1, MPI_INT, MPI_ANY_SOURCE,
                     MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK((left + 1) % size == rank);
        running = !sv_pending_poll(pending, 1);
        MPI_Allreduce(MPI_IN_PLACE, &running, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    CHECK(sv_pending_wait(pending, NULL) == SV_OK);
    sv_pending_free(pending);
    check_latest(&made, 1);
    tear_down(&made);
}

/* A bad save fails on every rank with the same words, and leaves the store and the group usable. */
static void check_refused(int extra_rows, int64_t step, const char *word) {
    fixture made = set_up(0);
    hold_own_rows(&made, 0);
    CHECK(sv_save(made.store, 1, made.state, NULL) == SV_OK);
    hold_own_rows(&made, extra_rows);
    sv_status status = sv_save(made.store, step, made.state, NULL);
    CHECK(status == SV_ERR_MISMATCH || status == SV_ERR_INVALID);
    char own[1024], first[sizeof own];
    snprintf(own, sizeof own, "%s", sv_error_message());
    memcpy(first, own, sizeof own);
    MPI_Bcast(first, sizeof first, MPI_CHAR, 0, MPI_COMM_WORLD);
    CHECK(strcmp(own, first) == 0 && strstr(own, word));
    check_latest(&made, 1);
    tear_down(&made);
}

static void steps_that_differ_fail_everywhere(void) {
    check_refused(0, rank == size - 1 ? 3 : 2, "step");
}

static void a_hole_fails_everywhere(void) {
    check_refused(-1, 2, "no rank");
}

static void an_overlap_fails_everywhere(void) {
    check_refused(1, 2, "overlap");
}

static void a_message_may_exceed_2_gib(void) {
    size_t bytes = ((size_t)1 << 31) + 12345, stride = 50000017;
    fixture made = set_up(0);
    /* The sender's untouched pages cost nothing. */
    uint8_t *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(data != MAP_FAILED);
    for (size_t back = 1; rank == 0 && back <= bytes; back += stride)
        data[bytes - back] = (uint8_t)(back | 1);
    if (rank == 0)
        CHECK(made.group->send(made.group->context, 1, data, bytes) == SV_OK);
    if (rank == 1)
        CHECK(made.group->receive(made.group->context, 0, data, bytes) == SV_OK);
    for (size_t back = 1; rank == 1 && back <= bytes; back += stride)
        CHECK(data[bytes - back] == (uint8_t)(back | 1));
    munmap(data, bytes);
    tear_down(&made);
}

static void waiting_leaves_the_core_free(void) {
    fixture made = set_up(0);
    int value = rank;
    double start = seconds(CLOCK_THREAD_CPUTIME_ID);
    if (rank == 0) {
        sleep(1);
        CHECK(made.group->send(made.group->context, 1, &value, sizeof value) == SV_OK);
    } else if (rank == 1) {
        CHECK(made.group->receive(made.group->context, 0, &value, sizeof value) == SV_OK);
        CHECK(value == 0 && seconds(CLOCK_THREAD_CPUTIME_ID) - start < 0.25);
    }
    tear_down(&made);
}

/* When the frozen rank wakes up, its save must fail too, and commit nothing. */
static void a_frozen_rank_times_out(void) {
    fixture made = set_up(0);
    hold_own_rows(&made, 0);
    CHECK(sv_save(made.store, 1, made.state, NULL) == SV_OK);
    tear_down(&made);

    made = set_up(SHORT_TIMEOUT_MS);
    hold_own_rows(&made, 0);
    MPI_Comm others;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 1, rank, &others);
    int frozen = getpid();
    MPI_Bcast(&frozen, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 1)
        raise(SIGSTOP);
    CHECK(sv_save(made.store, 2, made.state, NULL) == SV_ERR_GROUP);
    CHECK(strstr(sv_error_message(), "lost touch"));
    MPI_Barrier(others);
    if (rank == 0)
        kill(frozen, SIGCONT);
    MPI_Comm_free(&others);
    tear_down(&made);

    made = set_up(0);
    check_latest(&made, 1);
    tear_down(&made);
}

static void thread_support_is_demanded(void) {
    sv_group *group;
    CHECK(sv_mpi_group_new(MPI_COMM_WORLD, 0, &group) == SV_ERR_INVALID && !group);
    CHECK(strstr(sv_error_message(), "MPI_THREAD_MULTIPLE"));
}

#define SCENARIO(name)                                                                             \
    { #name, name }

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    SCENARIO(replicas_are_written_once),         SCENARIO(saves_keep_off_the_jobs_communicator),
    SCENARIO(steps_that_differ_fail_everywhere), SCENARIO(a_hole_fails_everywhere),
    SCENARIO(an_overlap_fails_everywhere),       SCENARIO(a_message_may_exceed_2_gib),
    SCENARIO(waiting_leaves_the_core_free),      SCENARIO(a_frozen_rank_times_out),
    SCENARIO(thread_support_is_demanded),
};

static void run_scenario(const char *folder, const char *name) {
    size_t index = 0;
    for (; strcmp(scenarios[index].name, name) != 0; index++)
        CHECK(index + 1 < sizeof scenarios / sizeof scenarios[0]);
    snprintf(location, sizeof location, "%s/%s", folder, name);
    scenarios[index].run();
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    CHECK(sv_mpi_wait(&request, SV_MPI_DEFAULT_TIMEOUT_MS, MPI_STATUS_IGNORE) == SV_OK);
    if (rank == 0)
        printf("passed %s\n", name);
    fflush(stdout);
}

int main(int argc, char **argv) {
    bool single = argc > 2 && strcmp(argv[2], "thread_support_is_demanded") == 0;
    int provided;
    MPI_Init_thread(&argc, &argv, single ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = 0; i < TENSOR_BYTES; i++)
        tensor[i] = (uint8_t)(nrand48(seed) >> 16);
    for (int i = 2; i < argc; i++)
        run_scenario(argv[1], argv[i]);
    MPI_Finalize();
    return 0;
}
