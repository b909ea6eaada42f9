#include "store/io/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int outcome(int result) {
    return result < 0 ? -errno : result;
}

static int real_open(sv_system *self, const char *path, int flags) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC | O_NOCTTY, 0666)));
}

static int real_close(sv_system *self, int fd) {
    (void)self;
    return outcome(close(fd));
}

static int real_set_direct(sv_system *self, int fd, bool direct) {
    (void)self;
    return outcome(fcntl(fd, F_SETFL, direct ? O_DIRECT : 0));
}

static ssize_t real_pread(sv_system *self, int fd, void *data, size_t size, uint64_t offset) {
    (void)self;
    ssize_t result = pread(fd, data, size, (off_t)offset);
    return result < 0 ? -errno : result;
}

static ssize_t real_pwrite(sv_system *self, int fd, const void *data, size_t size,
                           uint64_t offset) {
    (void)self;
    ssize_t result = pwrite(fd, data, size, (off_t)offset);
    return result < 0 ? -errno : result;
}

static int real_start_writeback(sv_system *self, int fd) {
    (void)self;
    /* A flag that waits would consume a write error, and hide it from fsync. */
    return outcome(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE));
}

static int real_fsync(sv_system *self, int fd) {
    (void)self;
    return outcome(fsync(fd));
}

static int real_fallocate(sv_system *self, int fd, uint64_t size) {
    (void)self;
    return outcome(fallocate(fd, 0, 0, (off_t)size));
}

static int real_ftruncate(sv_system *self, int fd, uint64_t size) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)size)));
}

static int real_fstat(sv_system *self, int fd, struct stat *info) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(fstat(fd, info)));
}

static int real_stat(sv_system *self, const char *path, struct stat *info) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(stat(path, info)));
}

static int real_statfs(sv_system *self, const char *path, struct statfs *info) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(statfs(path, info)));
}

static int real_link(sv_system *self, const char *from, const char *to) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(link(from, to)));
}

static int real_rename(sv_system *self, const char *from, const char *to, bool replace) {
    (void)self;
    unsigned flags = replace ? 0 : RENAME_NOREPLACE;
    return outcome((int)TEMP_FAILURE_RETRY(renameat2(AT_FDCWD, from, AT_FDCWD, to, flags)));
}

static int real_unlink(sv_system *self, const char *path) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(unlink(path)));
}

static int real_mkdir(sv_system *self, const char *path) {
    (void)self;
    return outcome((int)TEMP_FAILURE_RETRY(mkdir(path, 0777)));
}

static int real_list(sv_system *self, int fd, sv_visit_fn visit, void *context) {
    (void)self;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return -errno;
    DIR *folder = fdopendir(copy);
    if (!folder) {
        int failure = -errno;
        close(copy);
        return failure;
    }
    int result = 0;
    while (result == 0) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            result = -errno;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            result = visit(context, entry->d_name);
    }
    closedir(folder);
    return result;
}

static void real_sleep(sv_system *self, unsigned duration_ms) {
    (void)self;
    struct timespec left = {duration_ms / 1000, duration_ms % 1000 * 1000000L};
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

static sv_system real = {
    .open = real_open,
    .close = real_close,
    .set_direct = real_set_direct,
    .pread = real_pread,
    .pwrite = real_pwrite,
    .start_writeback = real_start_writeback,
    .fsync = real_fsync,
    .fallocate = real_fallocate,
    .ftruncate = real_ftruncate,
    .fstat = real_fstat,
    .stat = real_stat,
    .statfs = real_statfs,
    .link = real_link,
    .rename = real_rename,
    .unlink = real_unlink,
    .mkdir = real_mkdir,
    .list = real_list,
    .sleep = real_sleep,
};

static _Atomic(sv_system *) current = &real;

sv_system *sv_system_real(void) {
    return &real;
}

void sv_system_substitute(sv_system *system) {
    atomic_store(&current, system ? system : &real);
}

sv_system *sv_system_current(void) {
    return atomic_load(&current);
}
