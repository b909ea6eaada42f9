#include "store/s3/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TIME_LIMIT_S 120
#define MAX_OUTPUT_BYTES 65536

/* Returns 0 or an errno. */
static int spawn(const char *command, int output_fd, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    /* This thread may block every signal, and the child would inherit that. */
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    char *words[] = {"sh", "-c", (char *)command, NULL};
    int number = posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (number == 0)
        number = posix_spawn(child, "/bin/sh", &actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return number;
}

/* Takes what comes within 20 ms, and says whether anything did. At the end, `fd` is set aside. */
static bool read_some(struct pollfd *source, sv_buffer *output) {
    if (poll(source, 1, source->fd < 0 ? 1 : 20) <= 0)
        return false;
    char block[4096];
    ssize_t size = TEMP_FAILURE_RETRY(read(source->fd, block, sizeof block));
    if (size > 0)
        sv_buffer_append(output, block, (size_t)size);
    else
        source->fd = -1;
    return size > 0;
}

/* It waits for the child and not for the pipe's end, which a daemon that it starts may hold. */
static sv_status collect(int fd, pid_t child, sv_buffer *output) {
    struct pollfd source = {.fd = fd, .events = POLLIN};
    time_t deadline = time(NULL) + TIME_LIMIT_S;
    int outcome = 0; /* stays so where the host ignores SIGCHLD */
    bool ended = false;
    while (output->size <= MAX_OUTPUT_BYTES && time(NULL) < deadline) {
        ended = ended || waitpid(child, &outcome, WNOHANG) != 0;
        if (read_some(&source, output) || !ended)
            continue;
        if (WIFSIGNALED(outcome))
            return sv_fail(SV_ERR_IO, "it was killed by signal %d", WTERMSIG(outcome));
        if (WEXITSTATUS(outcome) != 0)
            return sv_fail(SV_ERR_IO, "it ended with status %d", WEXITSTATUS(outcome));
        return sv_buffer_status(output);
    }
    if (!ended) {
        kill(child, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    }
    if (output->size > MAX_OUTPUT_BYTES)
        return sv_fail(SV_ERR_IO, "it printed over %d bytes", MAX_OUTPUT_BYTES);
    return sv_fail(SV_ERR_IO, "it did not end within %d s", TIME_LIMIT_S);
}

sv_status sv_command_output(const char *command, sv_buffer *output) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        int number = errno;
        return sv_fail_errno(number, "cannot make a pipe");
    }
    pid_t child;
    int number = spawn(command, ends[1], &child);
    close(ends[1]);
    sv_status status = number == 0
                           ? collect(ends[0], child, output)
                           : sv_fail(SV_ERR_IO, "cannot start /bin/sh: %s", strerror(number));
    close(ends[0]);
    return status;
}
