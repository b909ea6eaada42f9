#include "support/simulated/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>

enum {
    MOST_OPEN_FILES = 256,
    CHANGING_CALLS = CALL_CREATE | CALL_PWRITE | CALL_FSYNC | CALL_FALLOCATE | CALL_FTRUNCATE |
                     CALL_LINK | CALL_RENAME | CALL_UNLINK | CALL_MKDIR
};

simulated_calls calls;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned open_nodes[MOST_OPEN_FILES];
static bool struck; /* the call under way is one to fail */

/* Says whether the call is to take effect. */
static bool enter(sv_system *self, fault_call call) {
    (void)self;
    pthread_mutex_lock(&lock);
    disk.clock_ms++;
    const fault *armed = &calls.fault;
    struck = (armed->calls & call) && ++calls.call_count >= armed->nth && armed->nth > 0 &&
             calls.call_count - armed->nth <= armed->repeats;
    calls.failed_count += struck;
    return !struck || armed->number == 0 || armed->takes_effect || call == CALL_CLOSE ||
           call == CALL_FSYNC;
}

static int leave(fault_call call, int result) {
    if ((call & CHANGING_CALLS) && result >= 0 && calls.after_change)
        calls.after_change(calls.context);
    if (struck && calls.fault.number != 0)
        result = -calls.fault.number;
    pthread_mutex_unlock(&lock);
    return result;
}

#define CALL(call, work) leave(call, enter(self, call) ? (work) : 0)

typedef struct place {
    unsigned folder, node; /* `node` is 0 if the name is free */
    const char *name;
} place;

static int locate(const char *path, place *at) {
    *at = (place){.node = DISK_ROOT};
    for (path++; *path; path += *path == '/') {
        if (!at->node)
            return -ENOENT;
        if (!disk.nodes[at->node].is_folder)
            return -ENOTDIR;
        size_t length = strcspn(path, "/");
        const disk_name *name = disk_find(at->node, path, length);
        *at = (place){.folder = at->node, .node = name ? name->cached : 0, .name = path};
        path += length;
    }
    return 0;
}

static int locate_existing(const char *path, place *at) {
    int result = locate(path, at);
    return result == 0 && !at->node ? -ENOENT : result;
}

static int make(const char *path, bool is_folder, place *at) {
    int result = locate(path, at);
    if (result < 0 || at->node)
        return result < 0 ? result : -EEXIST;
    at->node = disk_new_node(is_folder);
    disk_set_name(at->folder, at->name, at->node);
    return 0;
}

static int open_node(const char *path, int flags) {
    place at;
    int result = flags & O_CREAT ? make(path, false, &at) : locate_existing(path, &at);
    if (result < 0 || (struck && calls.fault.number != 0))
        return result;
    if ((flags & O_DIRECTORY) && !disk.nodes[at.node].is_folder)
        return -ENOTDIR;
    for (int fd = 0; fd < MOST_OPEN_FILES; fd++) {
        if (!open_nodes[fd]) {
            open_nodes[fd] = at.node;
            calls.open_count++;
            return fd;
        }
    }
    return -EMFILE;
}

static int simulated_open(sv_system *self, const char *path, int flags) {
    return CALL(flags & O_CREAT ? CALL_CREATE : CALL_OPEN, open_node(path, flags));
}

static int simulated_close(sv_system *self, int fd) {
    return CALL(CALL_CLOSE, (calls.open_count--, open_nodes[fd] = 0));
}

/* O_DIRECT promises nothing: the drive has a cache too. */
static int simulated_set_direct(sv_system *self, int fd, bool direct) {
    (void)fd, (void)direct;
    return leave(CALL_SET_DIRECT, enter(self, CALL_SET_DIRECT) - 1);
}

static int simulated_start_writeback(sv_system *self, int fd) {
    (void)fd;
    return leave(CALL_START_WRITEBACK, enter(self, CALL_START_WRITEBACK) - 1);
}

static int read_bytes(int fd, void *data, size_t size, uint64_t offset) {
    sv_view bytes = disk.nodes[open_nodes[fd]].cached;
    if (offset >= bytes.size)
        return 0;
    size = SV_MIN(size, bytes.size - offset);
    size = struck ? (size + 1) / 2 : size;
    memcpy(data, bytes.data + offset, size);
    return (int)size;
}

static ssize_t simulated_pread(sv_system *self, int fd, void *data, size_t size, uint64_t offset) {
    return CALL(CALL_PREAD, read_bytes(fd, data, size, offset));
}

static int write_bytes(int fd, const void *data, size_t size, uint64_t offset) {
    size = struck ? (size + 1) / 2 : size;
    disk_write(open_nodes[fd], data, size, offset);
    return (int)size;
}

static ssize_t simulated_pwrite(sv_system *self, int fd, const void *data, size_t size,
                                uint64_t offset) {
    return CALL(CALL_PWRITE, write_bytes(fd, data, size, offset));
}

/* As on Linux, the pages of a failed fsync can still be read, and a second fsync succeeds. */
static int sync_node(unsigned node) {
    if (struck && calls.fault.number != 0)
        disk.nodes[node].lost_its_pages = !disk.nodes[node].is_folder && disk_is_dirty(node);
    else if (!calls.skips_fsync || !calls.skips_fsync(calls.context, node))
        disk_sync(node);
    return 0;
}

static int simulated_fsync(sv_system *self, int fd) {
    return CALL(CALL_FSYNC, sync_node(open_nodes[fd]));
}

static int simulated_fallocate(sv_system *self, int fd, uint64_t size) {
    return CALL(CALL_FALLOCATE, (disk_write(open_nodes[fd], NULL, 0, size), 0));
}

static int simulated_ftruncate(sv_system *self, int fd, uint64_t size) {
    return CALL(CALL_FTRUNCATE, (disk_resize(open_nodes[fd], size), 0));
}

static int describe_node(unsigned number, struct stat *info) {
    const disk_node *node = &disk.nodes[number];
    *info =
        (struct stat){.st_ino = number,
                      .st_mode = node->is_folder ? S_IFDIR : S_IFREG,
                      .st_size = (off_t)node->cached.size,
                      .st_mtim = {node->modified_ms / 1000, node->modified_ms % 1000 * 1000000}};
    for (size_t i = 0; i < disk.name_count; i++)
        info->st_nlink += disk.names[i].cached == number;
    return 0;
}

static int simulated_fstat(sv_system *self, int fd, struct stat *info) {
    return CALL(CALL_STAT, describe_node(open_nodes[fd], info));
}

static int describe_path(const char *path, struct stat *info) {
    place at;
    int result = locate_existing(path, &at);
    return result < 0 ? result : describe_node(at.node, info);
}

static int simulated_stat(sv_system *self, const char *path, struct stat *info) {
    return CALL(CALL_STAT, describe_path(path, info));
}

static int simulated_statfs(sv_system *self, const char *path, struct statfs *info) {
    place at;
    *info = (struct statfs){.f_type = EXT4_SUPER_MAGIC, .f_bsize = 4096, .f_bavail = 1 << 20};
    return CALL(CALL_STAT, locate_existing(path, &at));
}

static int add_name(const char *from, const char *to, bool replace, bool move) {
    place source, target = {0};
    int result = locate_existing(from, &source);
    if (result == 0)
        result = locate(to, &target);
    if (result < 0 || (target.node && !replace))
        return result < 0 ? result : -EEXIST;
    disk_set_name(target.folder, target.name, source.node);
    if (move)
        disk_set_name(source.folder, source.name, 0);
    return 0;
}

static int simulated_link(sv_system *self, const char *from, const char *to) {
    return CALL(CALL_LINK, add_name(from, to, false, false));
}

static int simulated_rename(sv_system *self, const char *from, const char *to, bool replace) {
    return CALL(CALL_RENAME, add_name(from, to, replace, true));
}

static int remove_name(const char *path) {
    place at;
    int result = locate_existing(path, &at);
    if (result < 0 || disk.nodes[at.node].is_folder)
        return result < 0 ? result : -EISDIR;
    disk_set_name(at.folder, at.name, 0);
    return 0;
}

static int simulated_unlink(sv_system *self, const char *path) {
    return CALL(CALL_UNLINK, remove_name(path));
}

static int simulated_mkdir(sv_system *self, const char *path) {
    place at;
    return CALL(CALL_MKDIR, make(path, true, &at));
}

static int visit_names(unsigned folder, sv_visit_fn visit, void *context) {
    int result = 0;
    for (size_t i = 0; i < disk.name_count && result == 0; i++) {
        if (disk.names[i].folder == folder && disk.names[i].cached)
            result = visit(context, disk.names[i].text);
    }
    return result;
}

static int simulated_list(sv_system *self, int fd, sv_visit_fn visit, void *context) {
    return CALL(CALL_LIST, visit_names(open_nodes[fd], visit, context));
}

static void simulated_sleep(sv_system *self, unsigned duration_ms) {
    (void)self, (void)duration_ms;
}

void calls_install(void) {
    static sv_system system = {.open = simulated_open,
                               .close = simulated_close,
                               .set_direct = simulated_set_direct,
                               .pread = simulated_pread,
                               .pwrite = simulated_pwrite,
                               .start_writeback = simulated_start_writeback,
                               .fsync = simulated_fsync,
                               .fallocate = simulated_fallocate,
                               .ftruncate = simulated_ftruncate,
                               .fstat = simulated_fstat,
                               .stat = simulated_stat,
                               .statfs = simulated_statfs,
                               .link = simulated_link,
                               .rename = simulated_rename,
                               .unlink = simulated_unlink,
                               .mkdir = simulated_mkdir,
                               .list = simulated_list,
                               .sleep = simulated_sleep};
    /* Clearing huge pages for each new store's buffers would take most of the time. */
    (void)prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    calls = (simulated_calls){0};
    sv_system_substitute(&system);
}
