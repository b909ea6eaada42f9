#include "store/io/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "store/io/contract.h"

#define ZFS_MAGIC 0x2fc12fc1
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY)
/* NFS may cache a missing name for 60 s. */
#define LATE_FOLDER_WAIT_MS 65000

size_t sv_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) : 0;
}

/* The folder that the first `length` bytes of `path` name. */
static const char *folder_at(const char *path, size_t length, char out[PATH_MAX]) {
    length = SV_MAX(length, 1);
    memmove(out, path, length);
    out[length] = '\0';
    return out;
}

static void go_up(char path[PATH_MAX]) {
    folder_at(path, sv_folder_length(path), path);
}

static bool is_top(const char *path) {
    return path[1] == '\0';
}

static sv_status make_absolute(const char *location, char out[PATH_MAX]) {
    out[0] = '\0';
    if (location[0] != '/' && !getcwd(out, PATH_MAX)) {
        int number = errno;
        return sv_fail_errno(number, "cannot find the working directory, to open %s", location);
    }
    size_t length = strcmp(out, "/") == 0 ? 0 : strlen(out);
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t size = strcspn(part, "/");
        if (length + size + 2 > PATH_MAX)
            return sv_fail(SV_ERR_INVALID, "the store's path is over %d bytes long", PATH_MAX - 1);
        if (size > 1 || (size == 1 && *part != '.')) {
            out[length] = '/';
            memcpy(out + length + 1, part, size);
            length += size + 1;
        }
        part += size;
    }
    out[0] = '/';
    out[SV_MAX(length, 1)] = '\0';
    return SV_OK;
}

/* Judged by the nearest folder that exists. Unknown file systems count as shared. */
static bool is_shared(sv_system *system, const char *root) {
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,      BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, TMPFS_MAGIC,          RAMFS_MAGIC,
                                     ZFS_MAGIC,        OVERLAYFS_SUPER_MAGIC};
    char path[PATH_MAX];
    folder_at(root, strlen(root), path);
    struct statfs info;
    int result;
    while ((result = system->statfs(system, path, &info)) == -ENOENT && !is_top(path))
        go_up(path);
    for (size_t i = 0; result == 0 && i < SV_COUNT_OF(local); i++) {
        if ((uint32_t)info.f_type == local[i])
            return false;
    }
    return true;
}

/* A link to a volume that is not mounted must not pass for a store that is yet to be made. */
static sv_status check_links(sv_system *system, const char *root) {
    char path[PATH_MAX];
    struct stat info;
    folder_at(root, strlen(root), path);
    for (; !is_top(path) && system->stat(system, path, &info) == -ENOENT; go_up(path)) {
        int fd = system->open(system, path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
        if (fd >= 0)
            system->close(system, fd);
        if (fd == -ELOOP)
            return sv_fail(SV_ERR_NOT_FOUND,
                           "%s is a link to something that is missing. Mount or create that first.",
                           path);
    }
    return SV_OK;
}

sv_status sv_folders_init(sv_folders *folders, sv_system *system, const char *location) {
    *folders = (sv_folders){.system = system, .lock = PTHREAD_MUTEX_INITIALIZER};
    SV_TRY(make_absolute(location, folders->root));
    struct stat info;
    int result = system->stat(system, folders->root, &info);
    if (result == -ENOTDIR)
        return sv_fail(SV_ERR_NOT_STORE, "%s is not a store: a part of its path is a file",
                       location);
    if (result == 0 && !S_ISDIR(info.st_mode))
        return sv_fail(SV_ERR_NOT_STORE, "%s is not a store: it is a file, not a directory",
                       location);
    if (result < 0 && result != -ENOENT && result != -ESTALE)
        return sv_fail_errno(-result, "cannot open %s", location);
    if (result == -ENOENT)
        SV_TRY(check_links(system, folders->root));
    folders->shared = is_shared(system, folders->root);
    return SV_OK;
}

void sv_folders_destroy(sv_folders *folders) {
    for (size_t i = 0; i < SV_DURABLE_FOLDERS; i++)
        free(folders->durable[i]);
}

sv_status sv_folders_path(const sv_folders *folders, const char *name, char path[PATH_MAX]) {
    SV_TRY(sv_name_check(name));
    if (snprintf(path, PATH_MAX, "%s/%s", is_top(folders->root) ? "" : folders->root, name) >=
        PATH_MAX)
        return sv_fail(SV_ERR_INVALID, "the path of %s is over %d bytes long", name, PATH_MAX - 1);
    return SV_OK;
}

sv_status sv_fail_change(int result, const char *action, const char *path) {
    sv_status status = sv_fail_errno(-result, "cannot %s %s", action, path);
    if (result == -EROFS || result == -EACCES)
        sv_error_append(". The store is read-only to this process");
    return status == SV_ERR_NOT_FOUND || status == SV_ERR_EXISTS ? SV_ERR_IO : status;
}

/* Opening a folder makes NFS ask the server whether it changed, and if so forget what it cached
 * about the names inside. */
static void revalidate(const sv_folders *folders, const char *path) {
    char folder[PATH_MAX];
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
        folder_at(path, (size_t)(slash - path), folder);
        int fd = folders->system->open(folders->system, folder, FOLDER_FLAGS);
        if (fd >= 0)
            folders->system->close(folders->system, fd);
    }
}

static bool may_be_stale(const sv_folders *folders, int result) {
    return result == -ESTALE || (result == -ENOENT && folders->shared);
}

int sv_folders_find(const sv_folders *folders, const char *path, int flags) {
    int fd = folders->system->open(folders->system, path, flags);
    if (!may_be_stale(folders, fd))
        return fd;
    revalidate(folders, path);
    return folders->system->open(folders->system, path, flags);
}

static sv_status fail_not_regular(const char *path) {
    return sv_fail(SV_ERR_CORRUPT, "%s is not a regular file", path);
}

sv_status sv_folders_open(const sv_folders *folders, sv_file *file, struct stat *info) {
    /* Without O_NONBLOCK, a FIFO would wait for a writer. */
    int fd = sv_folders_find(folders, file->path, O_RDONLY | O_NONBLOCK);
    if (fd == -EWOULDBLOCK) /* a file server holds a lease on it */
        fd = sv_folders_find(folders, file->path, O_RDONLY);
    if (fd == -ENOTDIR || fd == -ELOOP || fd == -ENXIO)
        return fail_not_regular(file->path);
    if (fd < 0)
        return sv_fail_errno(-fd, "cannot open %s", file->path);
    int result = folders->system->fstat(folders->system, fd, info);
    if (result < 0 || !S_ISREG(info->st_mode)) {
        folders->system->close(folders->system, fd);
        return result < 0 ? sv_fail_errno(-result, "cannot examine %s", file->path)
                          : fail_not_regular(file->path);
    }
    file->system = folders->system;
    file->fd = fd;
    file->end = (uint64_t)info->st_size;
    return SV_OK;
}

sv_status sv_folders_unlink(const sv_folders *folders, const char *path) {
    int result = folders->system->unlink(folders->system, path);
    if (may_be_stale(folders, result)) {
        revalidate(folders, path);
        result = folders->system->unlink(folders->system, path);
    }
    return result == 0 || result == -ENOENT ? SV_OK : sv_fail_change(result, "remove", path);
}

/* Says whether `folder` is known to be durable. With `forget`, it no longer is afterwards. */
static bool recall_durable(sv_folders *folders, const char *folder, bool forget) {
    bool found = false;
    pthread_mutex_lock(&folders->lock);
    for (size_t i = 0; i < SV_DURABLE_FOLDERS; i++) {
        if (!folders->durable[i] || strcmp(folders->durable[i], folder) != 0)
            continue;
        found = true;
        if (forget) {
            free(folders->durable[i]);
            folders->durable[i] = NULL;
        }
    }
    pthread_mutex_unlock(&folders->lock);
    return found;
}

static void note_durable(sv_folders *folders, const char *folder) {
    if (recall_durable(folders, folder, false))
        return;
    pthread_mutex_lock(&folders->lock);
    char **slot = &folders->durable[folders->durable_next++ % SV_DURABLE_FOLDERS];
    free(*slot);
    *slot = strdup(folder); /* without memory, it is synced again next time */
    pthread_mutex_unlock(&folders->lock);
}

/* Climbs until a folder can be made, then makes those below it. Returns as mkdir does. */
static int make_folders(sv_folders *folders, const char *path, char folder[PATH_MAX]) {
    size_t full = sv_folder_length(path);
    folder_at(path, full, folder);
    int result;
    for (;;) {
        recall_durable(folders, folder, true);
        result = folders->system->mkdir(folders->system, folder);
        if (result != -ENOENT || is_top(folder))
            break;
        go_up(folder);
    }
    for (size_t length = strlen(folder); length < full && (result == 0 || result == -EEXIST);) {
        length += 1 + strcspn(path + length + 1, "/");
        result = folders->system->mkdir(folders->system, folder_at(path, length, folder));
    }
    return result == -EEXIST ? 0 : result;
}

static uint64_t file_size_limit(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

sv_status sv_folders_create(sv_folders *folders, sv_file *file) {
    sv_system *system = folders->system;
    const int flags = O_WRONLY | O_CREAT | O_EXCL;
    int fd = system->open(system, file->path, flags);
    for (unsigned waited_ms = 0; fd == -ENOENT || fd == -ESTALE;) {
        char folder[PATH_MAX];
        if (may_be_stale(folders, fd))
            revalidate(folders, file->path);
        int result = make_folders(folders, file->path, folder);
        if (result < 0 && !may_be_stale(folders, result))
            return sv_fail_change(result, "create the folder", folder);
        fd = system->open(system, file->path, flags);
        if (!may_be_stale(folders, fd) || waited_ms >= LATE_FOLDER_WAIT_MS)
            break;
        unsigned pause_ms = SV_MIN(waited_ms + 10, 1000);
        system->sleep(system, pause_ms);
        waited_ms += pause_ms;
    }
    if (fd == -EEXIST)
        return sv_fail(SV_ERR_EXISTS, "%s exists already", file->path);
    if (fd < 0)
        return sv_fail_change(fd, "create", file->path);
    file->system = system;
    file->fd = fd;
    file->end = file_size_limit();
    return SV_OK;
}

sv_status sv_file_sync(const sv_file *file) {
    int result = file->system->fsync(file->system, file->fd);
    return result < 0 ? sv_fail_change(result, "sync", file->path) : SV_OK;
}

/* Returns 0 or a negative errno. */
static int sync_folder(const sv_folders *folders, const char *folder) {
    int fd = sv_folders_find(folders, folder, FOLDER_FLAGS);
    if (fd < 0)
        return fd;
    int result = folders->system->fsync(folders->system, fd);
    folders->system->close(folders->system, fd);
    /* SMB and some FUSE file systems have no such call for folders. */
    return result == -EINVAL ? 0 : result;
}

/* Any folder on the way may be new, made by another rank or by a process that then died. */
static sv_status sync_ancestors(sv_folders *folders, char folder[PATH_MAX]) {
    while (!is_top(folder) && !recall_durable(folders, folder, false)) {
        go_up(folder);
        int result = sync_folder(folders, folder);
        /* Nobody like us made a folder in one that we cannot read or write. */
        if ((result == -EACCES || result == -EROFS) && strlen(folder) < strlen(folders->root))
            break;
        if (result < 0)
            return sv_fail_change(result, "sync the folder", folder);
    }
    return SV_OK;
}

sv_status sv_folders_sync_names(sv_folders *folders, const char *path) {
    char folder[PATH_MAX];
    int result = sync_folder(folders, folder_at(path, sv_folder_length(path), folder));
    if (result < 0)
        return sv_fail_change(result, "sync the folder", folder);
    SV_TRY(sync_ancestors(folders, folder));
    note_durable(folders, folder_at(path, sv_folder_length(path), folder));
    note_durable(folders, folders->root);
    return SV_OK;
}
