/* Choosing an engine, and carrying on when the kernel refuses one. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "store/io/file.h"
#include "support/backends.h"
#include "support/testing.h"

#define FILE_BYTES (40 * BLOCK + 3)

/* As a container's profile does. It lasts as long as the process. */
static void deny(long call, int number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)number),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {SV_COUNT_OF(steps), steps};
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static void in_child(void (*body)(const char *), const char *folder) {
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        body(folder);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static sv_backend *open_or_skip(const char *folder, const char *engine) {
    sv_backend *backend;
    if (sv_backend_open(folder, engine, &backend) != SV_OK) {
        print_message("%s\n", sv_error_message());
        skip();
    }
    return backend;
}

static void needs_engine(const char *folder, const char *engine) {
    sv_backend *backend = open_or_skip(folder, engine);
    backend->free(backend);
}

static void round_trip_and_free(sv_backend *backend) {
    uint8_t *data = random_blocks(1, FILE_BYTES);
    assert_ok(write_large(backend, "p", data, FILE_BYTES, 2 * BLOCK));
    assert_ok(read_and_compare(backend, "p", data, FILE_BYTES, 2 * BLOCK));
    assert_ok(backend->remove(backend, "p"));
    free(data);
    backend->free(backend);
}

static void assert_choice(const char *folder, const char *asked, const char *expected) {
    sv_backend *backend;
    assert_ok(sv_backend_open(folder, asked, &backend));
    assert_string_equal(backend->engine, expected);
    round_trip_and_free(backend);
}

static void an_engine_can_be_named(void **state) {
    sv_backend *backend;
    setenv("STEPVAULT_ENGINE", "Threads", 1);
    assert_choice(*state, NULL, "threads");
    setenv("STEPVAULT_ENGINE", "spdk", 1);
    assert_fails(sv_backend_open(*state, NULL, &backend), SV_ERR_INVALID, "engine \"spdk\"");
    assert_choice(*state, "threads", "threads");
    unsetenv("STEPVAULT_ENGINE");
}

static void probe_with_ever_less(const char *folder) {
    sv_backend *backend;
    deny(SYS_io_uring_register, EINVAL);
    assert_choice(folder, NULL, "libaio");
    deny(SYS_io_uring_setup, EPERM);
    assert_choice(folder, NULL, "libaio");
    assert_fails(sv_backend_open(folder, "io_uring", &backend), SV_ERR_INVALID, "not permitted");
    deny(SYS_io_setup, ENOSYS);
    assert_choice(folder, NULL, "threads");
}

static void probing_takes_the_first_that_works(void **state) {
    needs_engine(*state, "libaio");
    in_child(probe_with_ever_less, *state);
}

static void run_out_after_opening(const char *folder) {
    const struct {
        const char *engine;
        long call;
        int number;
    } limits[] = {{"io_uring", SYS_io_uring_enter, EAGAIN},
                  {"io_uring", SYS_io_uring_setup, ENOMEM},
                  {"libaio", SYS_io_submit, EAGAIN},
                  {"libaio", SYS_io_setup, EAGAIN},
                  {"threads", SYS_clone3, EAGAIN}};
    for (size_t i = 0; i < SV_COUNT_OF(limits); i++) {
        sv_backend *backend;
        assert_ok(sv_backend_open(folder, limits[i].engine, &backend));
        deny(limits[i].call, limits[i].number);
        round_trip_and_free(backend);
    }
}

static void a_limit_reached_later_fails_nothing(void **state) {
    needs_engine(*state, "io_uring");
    needs_engine(*state, "libaio");
    in_child(run_out_after_opening, *state);
}

static void lose_the_completions(const char *folder) {
    sv_backend *backend;
    assert_ok(sv_backend_open(folder, "libaio", &backend));
    deny(SYS_io_getevents, EINVAL);
    sv_file *file;
    assert_ok(backend->create(backend, "p", FILE_BYTES, &file));
    file->direct = true;
    assert_fails(move_blocks(backend, file, true, random_blocks(1, FILE_BYTES), FILE_BYTES, BLOCK),
                 SV_ERR_IO, "cannot write");
}

static void a_broken_engine_gives_every_transfer_back(void **state) {
    needs_engine(*state, "libaio");
    in_child(lose_the_completions, *state);
}

static void libaio_takes_buffered_files_too(void **state) {
    sv_backend *backend = open_or_skip(*state, "libaio");
    uint8_t *data = random_blocks(1, FILE_BYTES);
    sv_file *file;
    assert_ok(backend->create(backend, "buffered", FILE_BYTES, &file));
    assert_int_equal(file->system->set_direct(file->system, file->fd, false), 0);
    file->direct = false;
    assert_ok(move_blocks(backend, file, true, data, FILE_BYTES, BLOCK));
    assert_ok(backend->seal(backend, file, FILE_BYTES));
    backend->close(backend, file);
    assert_ok(read_and_compare(backend, "buffered", data, FILE_BYTES, BLOCK));
    free(data);
    backend->free(backend);
}

int main(void) {
    unsetenv("STEPVAULT_ENGINE");
    const struct CMUnitTest tests[] = {
        scratch_test(an_engine_can_be_named),
        scratch_test(probing_takes_the_first_that_works),
        scratch_test(a_limit_reached_later_fails_nothing),
        scratch_test(a_broken_engine_gives_every_transfer_back),
        scratch_test(libaio_takes_buffered_files_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
