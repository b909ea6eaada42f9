/* The one layer through which the directory back end reaches the file system. Each call returns
 * what the system call of that name does, or a negative errno. Paths are absolute. */
#ifndef SV_STORE_IO_SYSTEM_H
#define SV_STORE_IO_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/vfs.h>

/* Returns 0 to go on, or a negative errno that ends the listing. */
typedef int (*sv_visit_fn)(void *context, const char *name);

/* A substitute embeds this as its first member, and finds its own state through `self`. */
typedef struct sv_system sv_system;
struct sv_system {
    int (*open)(sv_system *self, const char *path, int flags);
    int (*close)(sv_system *self, int fd);
    /* Turns O_DIRECT on or off, and O_NONBLOCK off. */
    int (*set_direct)(sv_system *self, int fd, bool direct);
    ssize_t (*pread)(sv_system *self, int fd, void *data, size_t size, uint64_t offset);
    ssize_t (*pwrite)(sv_system *self, int fd, const void *data, size_t size, uint64_t offset);
    /* A hint, which makes nothing durable. */
    int (*start_writeback)(sv_system *self, int fd);
    int (*fsync)(sv_system *self, int fd);
    int (*fallocate)(sv_system *self, int fd, uint64_t size);
    int (*ftruncate)(sv_system *self, int fd, uint64_t size);
    int (*fstat)(sv_system *self, int fd, struct stat *info);
    int (*stat)(sv_system *self, const char *path, struct stat *info);
    int (*statfs)(sv_system *self, const char *path, struct statfs *info);
    int (*link)(sv_system *self, const char *from, const char *to);
    int (*rename)(sv_system *self, const char *from, const char *to, bool replace);
    int (*unlink)(sv_system *self, const char *path);
    int (*mkdir)(sv_system *self, const char *path);
    /* Visits each name in the open folder but "." and "..". */
    int (*list)(sv_system *self, int fd, sv_visit_fn visit, void *context);
    void (*sleep)(sv_system *self, unsigned duration_ms);
};

/* The kernel's. Its calls ignore `self`, so a substitute may start as a copy of it. */
sv_system *sv_system_real(void);
/* Back ends opened from now on use `system`, which must outlive them. They then make every transfer
 * through it, inside submit, and reap in that order. NULL brings back the real one. */
void sv_system_substitute(sv_system *system);
sv_system *sv_system_current(void);

#endif
