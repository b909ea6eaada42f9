/* The warden is forked from a process that may have threads, so it allocates nothing. */
#include "recovery/supervise/warden.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "store/handle.h"

enum { NAP_MS = 20 };

static bool is_readable(int file, int64_t timeout_ms) {
    return poll(&(struct pollfd){.fd = file, .events = POLLIN}, 1, (int)timeout_ms) > 0;
}

static void send_number(int channel, int number) {
    (void)send(channel, &number, sizeof number, MSG_NOSIGNAL);
}

static bool receive_number(int channel, int *number) {
    return TEMP_FAILURE_RETRY(recv(channel, number, sizeof *number, MSG_WAITALL)) == sizeof *number;
}

static pid_t parent_of(int proc, const char *process) {
    char path[NAME_MAX + sizeof "/stat"], text[256] = "";
    (void)stpcpy(stpcpy(path, process), "/stat");
    int file = openat(proc, path, O_RDONLY);
    if (file < 0)
        return 0;
    ssize_t size = read(file, text, sizeof text - 1);
    (void)close(file);
    /* "PID (NAME) S PARENT", where the name may hold anything. */
    const char *name_end = size > 0 ? strrchr(text, ')') : NULL;
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/* Only children, whose ids cannot be reused until we reap them. Theirs then become ours. */
static void kill_children(void) {
    _Alignas(struct dirent64) char entries[4096];
    int proc = open("/proc", O_RDONLY | O_DIRECTORY);
    for (ssize_t size; (size = getdents64(proc, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
            if (process > 0 && parent_of(proc, entry->d_name) == getpid() &&
                waitid(P_PID, (id_t)process, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0)
                (void)kill(process, SIGKILL);
            at += entry->d_reclen;
        }
    }
    (void)close(proc);
}

/* Returns whether any child is left. `*command` becomes 0 once that has ended. */
static bool reap(pid_t *command, int *command_status) {
    for (;;) {
        int status;
        pid_t ended = waitpid(-1, &status, WNOHANG);
        if (ended <= 0)
            return ended == 0;
        if (ended == *command) {
            *command = 0;
            *command_status = status;
        }
    }
}

static int tend(int channel, pid_t command, int64_t grace_ms) {
    int status = 0;
    bool left = true;
    while (command && !is_readable(channel, NAP_MS))
        left = reap(&command, &status);
    if (command) {
        /* A launcher is given the chance to end its ranks on other machines. */
        (void)kill(command, SIGTERM);
        (void)kill(command, SIGCONT);
    }
    for (int64_t until_ms = sv_monotonic_ms() + grace_ms; left; left = reap(&command, &status)) {
        bool is_overdue = sv_monotonic_ms() >= until_ms;
        if (command && is_overdue)
            (void)kill(command, SIGKILL);
        if (!command || is_overdue)
            kill_children();
        (void)poll(NULL, 0, NAP_MS);
    }
    return status;
}

static _Noreturn void execute(char *const *command, int errors) {
    sigset_t none;
    (void)sigemptyset(&none);
    /* Apart from the warden, which must outlive a signal to the job's whole group. */
    (void)setpgid(0, 0);
    (void)signal(SIGTERM, SIG_DFL);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
    (void)execvp(command[0], command);
    send_number(errors, errno);
    _exit(1);
}

/* Sends the error of starting, or 0, and later the command's status. */
static _Noreturn void keep(int channel, char *const *command, int64_t grace_ms) {
    int errors[2], error = 0;
    pid_t child = -1;
    (void)signal(SIGCHLD, SIG_DFL);
    /* In a session of its own, the job does not hear Ctrl-C before it can save. */
    if (setsid() >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, errors) == 0)
        child = fork();
    if (child == 0)
        execute(command, errors[1]);
    if (child < 0) {
        send_number(channel, errno);
        _exit(0);
    }
    (void)close(errors[1]);
    send_number(channel, receive_number(errors[0], &error) ? error : 0);
    send_number(channel, tend(channel, child, grace_ms));
    _exit(0);
}

static void release(sv_warden *warden) {
    (void)close(warden->channel);
    if (warden->process > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(warden->process, NULL, 0));
}

sv_status sv_warden_start(sv_warden *warden, char *const *command, int64_t grace_ms) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        int error = errno;
        return sv_fail_errno(error, "cannot start %s", command[0]);
    }
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    *warden = (sv_warden){.process = fork(), .channel = ends[0]};
    int error = errno;
    if (warden->process == 0) {
        (void)close(ends[0]);
        keep(ends[1], command, grace_ms);
    }
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    (void)close(ends[1]);
    if (warden->process > 0 && !receive_number(warden->channel, &error))
        error = ECHILD;
    if (error == 0)
        return SV_OK;
    release(warden);
    return sv_fail_errno(error, "cannot start %s", command[0]);
}

bool sv_warden_poll(const sv_warden *warden, int64_t timeout_ms) {
    return is_readable(warden->channel, timeout_ms);
}

void sv_warden_end(const sv_warden *warden) {
    (void)shutdown(warden->channel, SHUT_WR);
}

sv_status sv_warden_finish(sv_warden *warden, int *wait_status) {
    bool heard = receive_number(warden->channel, wait_status);
    release(warden);
    if (heard)
        return SV_OK;
    return sv_fail(SV_ERR_IO,
                   "process %d, which kept track of the job, was killed, so the job may still be "
                   "running. End it before starting again.",
                   warden->process);
}
