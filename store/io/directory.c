#include "store/io/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>

#include "store/io/contract.h"
#include "store/io/put.h"

typedef struct directory {
    sv_backend base;
    const sv_engine_kind *kind; /* NULL under a substituted system */
    sv_folders folders;
} directory;

static sv_folders *folders_of(sv_backend *backend) {
    return &((directory *)backend)->folders;
}

static sv_status directory_put(sv_backend *backend, const sv_object *objects, size_t count,
                               sv_put_mode mode) {
    return sv_folders_put(folders_of(backend), objects, count, mode);
}

static sv_status open_named(sv_backend *backend, const char *name, sv_file *file,
                            struct stat *info) {
    SV_TRY(sv_folders_path(folders_of(backend), name, file->path));
    return sv_folders_open(folders_of(backend), file, info);
}

static sv_status read_whole(sv_file *file, size_t limit, sv_buffer *out) {
    SV_TRY(sv_limit_check(file->path, file->end, limit));
    if (file->end == 0)
        return SV_OK;
    sv_transfer transfer = {
        .file = file, .buffer = sv_buffer_extend(out, file->end), .size = file->end};
    SV_TRY(sv_buffer_status(out));
    sv_status status = sv_file_transfer(&transfer);
    out->size = status == SV_OK ? transfer.done : 0;
    return status;
}

static sv_status directory_get(sv_backend *backend, const char *name, size_t limit,
                               sv_buffer *out) {
    sv_file file = {0};
    struct stat info;
    out->size = 0;
    out->failed = false;
    SV_TRY(open_named(backend, name, &file, &info));
    sv_status status = read_whole(&file, limit, out);
    file.system->close(file.system, file.fd);
    return status;
}

/* It opens the file, since NFS answers a plain stat from its cache. */
static sv_status directory_stat(sv_backend *backend, const char *name, sv_file_info *out) {
    sv_file file = {0};
    struct stat info;
    SV_TRY(open_named(backend, name, &file, &info));
    file.system->close(file.system, file.fd);
    out->size = file.end;
    out->modified_ms = (int64_t)info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / 1000000;
    return SV_OK;
}

static int add_name(void *listing, const char *name) {
    return sv_listing_add(listing, name, strlen(name)) == SV_OK ? 0 : -ENOMEM;
}

static sv_status directory_list(sv_backend *backend, const char *folder, sv_listing *listing) {
    sv_folders *folders = folders_of(backend);
    memset(listing, 0, sizeof *listing);
    char inner[PATH_MAX];
    if (*folder)
        SV_TRY(sv_folders_path(folders, folder, inner));
    const char *path = *folder ? inner : folders->root;
    int fd = sv_folders_find(folders, path, O_RDONLY | O_DIRECTORY);
    if (fd == -ENOENT)
        return SV_OK;
    if (fd == -ENOTDIR)
        return sv_fail(*folder ? SV_ERR_CORRUPT : SV_ERR_NOT_STORE, "%s is not a folder", path);
    int result = fd;
    if (fd >= 0) {
        result = folders->system->list(folders->system, fd, add_name, listing);
        folders->system->close(folders->system, fd);
    }
    if (result < 0) {
        sv_listing_free(listing);
        return sv_fail_errno(-result, "cannot list %s", path);
    }
    sv_listing_sort(listing);
    return SV_OK;
}

static sv_status directory_settle(sv_backend *backend, const char *name) {
    char path[PATH_MAX];
    SV_TRY(sv_folders_path(folders_of(backend), name, path));
    char folder[PATH_MAX] = "/";
    memcpy(folder, path, sv_folder_length(path));
    struct stat info;
    sv_system *system = folders_of(backend)->system;
    if (system->stat(system, folder, &info) == -ENOENT)
        return SV_OK;
    return sv_folders_sync_names(folders_of(backend), path);
}

static sv_status directory_remove(sv_backend *backend, const char *name) {
    char path[PATH_MAX];
    SV_TRY(sv_folders_path(folders_of(backend), name, path));
    return sv_folders_unlink(folders_of(backend), path);
}

/* Not a flag of open, which on a file system without O_DIRECT creates the file and then fails. */
static void try_direct(sv_file *file) {
    bool direct = file->system->set_direct(file->system, file->fd, true) == 0;
    if (!direct)
        file->system->set_direct(file->system, file->fd, false);
    atomic_store(&file->direct, direct);
}

/* ext4 takes direct writes that extend a file one at a time. This only buys speed, and the data
 * usually ends up smaller, so it must not take the last of the space from other writers. */
static void reserve(const sv_file *file, uint64_t size) {
    sv_system *system = file->system;
    struct statfs info;
    if (size == 0 || size > file->end || system->statfs(system, file->path, &info) < 0)
        return;
    if (info.f_type == TMPFS_MAGIC || size > info.f_bavail * (uint64_t)info.f_bsize / 4)
        return;
    if (system->fallocate(system, file->fd, size) < 0)
        system->ftruncate(system, file->fd, 0);
}

static sv_status directory_create(sv_backend *backend, const char *name, uint64_t size_bound,
                                  sv_file **out) {
    sv_file *file = calloc(1, sizeof *file);
    if (!file)
        return sv_fail_memory();
    sv_status status = sv_folders_path(folders_of(backend), name, file->path);
    if (status == SV_OK)
        status = sv_folders_create(folders_of(backend), file);
    if (status != SV_OK) {
        free(file);
        return status;
    }
    file->unsealed = true;
    try_direct(file);
    reserve(file, size_bound);
    *out = file;
    return SV_OK;
}

static sv_status directory_seal(sv_backend *backend, sv_file *file, uint64_t size) {
    /* After a failed fsync the kernel drops the dirty pages, and a second one would succeed. */
    if (!file->unsealed || file->sealing_tried)
        return sv_fail_sealed(file->path);
    file->sealing_tried = true;
    int result = size > file->end ? -EFBIG : file->system->ftruncate(file->system, file->fd, size);
    if (result < 0)
        return sv_fail_change(result, "set the size of", file->path);
    SV_TRY(sv_file_sync(file));
    SV_TRY(sv_folders_sync_names(folders_of(backend), file->path));
    file->unsealed = false;
    return SV_OK;
}

static sv_status directory_open(sv_backend *backend, const char *name, sv_file **out) {
    sv_file *file = calloc(1, sizeof *file);
    if (!file)
        return sv_fail_memory();
    struct stat info;
    sv_status status = open_named(backend, name, file, &info);
    if (status != SV_OK) {
        free(file);
        return status;
    }
    try_direct(file);
    *out = file;
    return SV_OK;
}

static void directory_close(sv_backend *backend, sv_file *file) {
    (void)backend;
    if (!file)
        return;
    file->system->close(file->system, file->fd);
    if (file->unsealed)
        file->system->unlink(file->system, file->path);
    free(file);
}

static sv_status directory_new_queue(sv_backend *backend, unsigned depth, sv_queue **queue) {
    return sv_file_queue_new(((directory *)backend)->kind, depth, queue);
}

static void directory_free(sv_backend *backend) {
    sv_folders_destroy(folders_of(backend));
    free(backend);
}

sv_status sv_directory_open(const char *location, const char *engine, sv_backend **backend) {
    sv_system *system = sv_system_current();
    const sv_engine_kind *kind = NULL;
    if (system == sv_system_real())
        SV_TRY(sv_engine_choose(engine, &kind));
    directory *self = malloc(sizeof *self);
    if (!self)
        return sv_fail_memory();
    sv_status status = sv_folders_init(&self->folders, system, location);
    if (status != SV_OK) {
        free(self);
        return status;
    }
    self->kind = kind;
    self->base = (sv_backend){.engine = kind ? kind->name : "inline",
                              .put = directory_put,
                              .get = directory_get,
                              .stat = directory_stat,
                              .list = directory_list,
                              .settle = directory_settle,
                              .remove = directory_remove,
                              .create = directory_create,
                              .seal = directory_seal,
                              .open = directory_open,
                              .close = directory_close,
                              .new_queue = directory_new_queue,
                              .free = directory_free};
    *backend = &self->base;
    return SV_OK;
}
