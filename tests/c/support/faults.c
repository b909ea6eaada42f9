#include "support/faults.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Counts a call, and says whether it is one to fail. */
static bool strikes(sv_system *self, fault_call call, const char *path, int fd) {
    faults *layer = (faults *)self;
    const fault *armed = &layer->fault;
    if (!(armed->calls & call))
        return false;
    char link[32], target[PATH_MAX];
    if (armed->path && !path) {
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        ssize_t length = readlink(link, target, sizeof target - 1);
        target[length < 0 ? 0 : length] = '\0';
        path = target;
    }
    if (armed->path && !strstr(path, armed->path))
        return false;
    uint64_t count = ++layer->call_count;
    if (armed->nth == 0 || count < armed->nth || count - armed->nth > armed->repeats)
        return false;
    layer->failed_count++;
    layer->failed_calls |= call;
    return true;
}

/* Returns from the function with the result of `real_call`, or with the fault's. */
#define PASS_OR_FAIL(call, path, fd, real_call)                                                    \
    do {                                                                                           \
        const fault *armed = &((faults *)self)->fault;                                             \
        if (!strikes(self, call, path, fd) || armed->number == 0)                                  \
            return sv_system_real()->real_call;                                                    \
        if (armed->takes_effect)                                                                   \
            sv_system_real()->real_call;                                                           \
        return -armed->number;                                                                     \
    } while (0)

static int faulty_open(sv_system *self, const char *path, int flags) {
    faults *layer = (faults *)self;
    bool fails = strikes(self, flags & O_CREAT ? CALL_CREATE : CALL_OPEN, path, -1);
    if (fails && layer->fault.number != 0) {
        int made = layer->fault.takes_effect ? sv_system_real()->open(self, path, flags) : -1;
        if (made >= 0)
            close(made);
        return -layer->fault.number;
    }
    int fd = sv_system_real()->open(self, path, flags);
    layer->open_count += fd >= 0;
    return fd;
}

/* Linux frees the descriptor even when close fails. */
static int faulty_close(sv_system *self, int fd) {
    bool fails = strikes(self, CALL_CLOSE, NULL, fd);
    ((faults *)self)->open_count--;
    int result = sv_system_real()->close(self, fd);
    return fails ? -((faults *)self)->fault.number : result;
}

static ssize_t transfer(sv_system *self, fault_call call, int fd, void *data, size_t size,
                        uint64_t offset) {
    const fault *armed = &((faults *)self)->fault;
    bool fails = strikes(self, call, NULL, fd);
    if (fails && armed->number != 0 && !armed->takes_effect)
        return -armed->number;
    size_t kept = fails ? (size + 1) / 2 : size;
    sv_system *real = sv_system_real();
    /* A direct transfer refuses a half that is not aligned, so that one is made in full. */
    size_t moved = fails && (fcntl(fd, F_GETFL) & O_DIRECT) && kept % 4096 ? size : kept;
    ssize_t result = call == CALL_PWRITE ? real->pwrite(self, fd, data, moved, offset)
                                         : real->pread(self, fd, data, moved, offset);
    if (fails && armed->number != 0)
        return -armed->number;
    return result > (ssize_t)kept ? (ssize_t)kept : result;
}

static ssize_t faulty_pread(sv_system *self, int fd, void *data, size_t size, uint64_t offset) {
    return transfer(self, CALL_PREAD, fd, data, size, offset);
}

static ssize_t faulty_pwrite(sv_system *self, int fd, const void *data, size_t size,
                             uint64_t offset) {
    return transfer(self, CALL_PWRITE, fd, (void *)data, size, offset);
}

static int faulty_set_direct(sv_system *self, int fd, bool direct) {
    PASS_OR_FAIL(CALL_SET_DIRECT, NULL, fd, set_direct(self, fd, direct));
}

static int faulty_start_writeback(sv_system *self, int fd) {
    PASS_OR_FAIL(CALL_START_WRITEBACK, NULL, fd, start_writeback(self, fd));
}

static int faulty_fsync(sv_system *self, int fd) {
    const faults *layer = (faults *)self;
    if (strikes(self, CALL_FSYNC, NULL, fd) && layer->fault.number != 0)
        return -layer->fault.number;
    return layer->skip_fsync ? 0 : sv_system_real()->fsync(self, fd);
}

static int faulty_fallocate(sv_system *self, int fd, uint64_t size) {
    PASS_OR_FAIL(CALL_FALLOCATE, NULL, fd, fallocate(self, fd, size));
}

static int faulty_ftruncate(sv_system *self, int fd, uint64_t size) {
    PASS_OR_FAIL(CALL_FTRUNCATE, NULL, fd, ftruncate(self, fd, size));
}

static int faulty_fstat(sv_system *self, int fd, struct stat *info) {
    PASS_OR_FAIL(CALL_STAT, NULL, fd, fstat(self, fd, info));
}

static int faulty_stat(sv_system *self, const char *path, struct stat *info) {
    PASS_OR_FAIL(CALL_STAT, path, -1, stat(self, path, info));
}

static int faulty_statfs(sv_system *self, const char *path, struct statfs *info) {
    if (((faults *)self)->pretend_nfs) {
        *info = (struct statfs){.f_type = NFS_SUPER_MAGIC};
        return 0;
    }
    PASS_OR_FAIL(CALL_STAT, path, -1, statfs(self, path, info));
}

static int faulty_link(sv_system *self, const char *from, const char *to) {
    PASS_OR_FAIL(CALL_LINK, to, -1, link(self, from, to));
}

static int faulty_rename(sv_system *self, const char *from, const char *to, bool replace) {
    PASS_OR_FAIL(CALL_RENAME, to, -1, rename(self, from, to, replace));
}

static int faulty_unlink(sv_system *self, const char *path) {
    PASS_OR_FAIL(CALL_UNLINK, path, -1, unlink(self, path));
}

static int faulty_mkdir(sv_system *self, const char *path) {
    PASS_OR_FAIL(CALL_MKDIR, path, -1, mkdir(self, path));
}

static int faulty_list(sv_system *self, int fd, sv_visit_fn visit, void *context) {
    PASS_OR_FAIL(CALL_LIST, NULL, fd, list(self, fd, visit, context));
}

static void count_sleep(sv_system *self, unsigned duration_ms) {
    ((faults *)self)->slept_ms += duration_ms;
}

void faults_install(faults *layer) {
    *layer = (faults){.system = {.open = faulty_open,
                                 .close = faulty_close,
                                 .set_direct = faulty_set_direct,
                                 .pread = faulty_pread,
                                 .pwrite = faulty_pwrite,
                                 .start_writeback = faulty_start_writeback,
                                 .fsync = faulty_fsync,
                                 .fallocate = faulty_fallocate,
                                 .ftruncate = faulty_ftruncate,
                                 .fstat = faulty_fstat,
                                 .stat = faulty_stat,
                                 .statfs = faulty_statfs,
                                 .link = faulty_link,
                                 .rename = faulty_rename,
                                 .unlink = faulty_unlink,
                                 .mkdir = faulty_mkdir,
                                 .list = faulty_list,
                                 .sleep = count_sleep}};
    sv_system_substitute(&layer->system);
}

void faults_remove(void) {
    sv_system_substitute(NULL);
}

void faults_arm(faults *layer, fault next) {
    layer->fault = next;
    layer->call_count = layer->failed_count = layer->slept_ms = 0;
    layer->failed_calls = 0;
}
