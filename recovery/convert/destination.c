#include "recovery/convert/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "recovery/convert/folder.h"
#include "recovery/convert/input.h"

static sv_status fail_on(const sv_destination *self, const char *action, const char *name) {
    int number = errno;
    return sv_fail_errno(number, "cannot %s %s/%s", action, self->folder, name);
}

static sv_status refuse_existing(const sv_destination *self, const char *name) {
    return sv_fail(SV_ERR_EXISTS, "%s/%s exists already. To replace it, add --force", self->folder,
                   name);
}

/* `name` is "." or "..". Some network file systems cannot sync a folder, and say EINVAL. */
static sv_status sync_folder(const sv_destination *self, const char *name) {
    int folder = openat(self->descriptor, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = folder >= 0 && (fsync(folder) == 0 || errno == EINVAL);
    sv_status status = synced ? SV_OK : fail_on(self, "sync", name);
    if (folder >= 0)
        close(folder);
    return status;
}

static sv_status open_folder(sv_destination *self, const char *path) {
    char absolute[PATH_MAX];
    int descriptor = -1;
    if (!realpath(path, absolute) || access(absolute, W_OK) != 0 ||
        (descriptor = open(absolute, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        int number = errno;
        return sv_fail_errno(number, "cannot write to the folder %s", path);
    }
    self->descriptor = descriptor;
    self->folder = sv_arena_text(&self->arena, absolute);
    if (!self->folder)
        close(descriptor);
    return self->folder ? SV_OK : SV_ERR_NO_MEMORY;
}

/* Left in place, an earlier model.safetensors would be loaded instead of a new index. */
static sv_status find_stale(sv_destination *self, const sv_listing *listing) {
    static const char *const globs[] = {SV_MODEL_FILE, SV_INDEX_FILE, ("model" SV_SHARD_GLOB)};
    for (size_t i = 0; i < SV_COUNT_OF(globs); i++) {
        for (size_t j = 0; j < listing->names.count; j++) {
            const char *name = listing->names.items[j];
            if (fnmatch(globs[i], name, 0) != 0)
                continue;
            if (!self->force)
                return refuse_existing(self, name);
            name = sv_arena_text(&self->arena, name);
            SV_TRY(name ? SV_PUSH(&self->stale, name) : SV_ERR_NO_MEMORY);
        }
    }
    return SV_OK;
}

sv_status sv_destination_open(const char *path, bool force, sv_destination *self) {
    self->force = force;
    if (strstr(path, "://"))
        return sv_fail(SV_ERR_INVALID, "cannot export to %s: it must be a local path", path);
    if (sv_has_suffix(path, SV_SAFETENSORS_SUFFIX)) {
        self->file = sv_base_name(path);
        const char *folder = sv_path_folder(&self->arena, path);
        return folder ? open_folder(self, folder) : SV_ERR_NO_MEMORY;
    }
    self->created_folder = mkdir(path, 0777) == 0;
    if (!self->created_folder && errno != EEXIST) {
        int number = errno;
        return sv_fail_errno(number, "cannot create the folder %s", path);
    }
    SV_TRY(open_folder(self, path));
    sv_listing listing = {0};
    sv_status status = sv_folder_list(self->folder, &listing);
    if (status == SV_OK)
        status = find_stale(self, &listing);
    sv_listing_free(&listing);
    return status;
}

sv_status sv_destination_add(sv_destination *self, const char *name, const char **temporary) {
    struct stat info;
    bool exists = fstatat(self->descriptor, name, &info, AT_SYMLINK_NOFOLLOW) == 0;
    if (!exists && errno != ENOENT)
        return fail_on(self, "create", name);
    if (exists && S_ISDIR(info.st_mode))
        return sv_fail(SV_ERR_EXISTS, "%s/%s is a folder", self->folder, name);
    if (exists && !self->force)
        return refuse_existing(self, name);

    /* Not hidden, so that whoever kills an export can see what to delete. */
    uint64_t nonce;
    if (getentropy(&nonce, sizeof nonce) != 0)
        return fail_on(self, "choose a temporary name for", name);
    char text[NAME_MAX + 1];
    (void)snprintf(text, sizeof text, "stepvault-%016" PRIx64 ".partial", nonce);
    sv_planned_name file = {sv_arena_text(&self->arena, name), sv_arena_text(&self->arena, text)};
    *temporary = file.temporary;
    return file.name && file.temporary ? SV_PUSH(&self->files, file) : SV_ERR_NO_MEMORY;
}

static sv_status give_name(const sv_destination *self, const sv_planned_name *file) {
    int folder = self->descriptor;
    int result = self->force
                     ? renameat(folder, file->temporary, folder, file->name)
                     : renameat2(folder, file->temporary, folder, file->name, RENAME_NOREPLACE);
    /* NFS and FUSE lack RENAME_NOREPLACE. */
    if (result != 0 && !self->force && (errno == EINVAL || errno == ENOSYS)) {
        if (faccessat(folder, file->name, F_OK, 0) == 0)
            return refuse_existing(self, file->name);
        result = renameat(folder, file->temporary, folder, file->name);
    }
    if (result == 0)
        return SV_OK;
    return errno == EEXIST ? refuse_existing(self, file->name)
                           : fail_on(self, "create", file->name);
}

/* At no moment does a loader find a mixture of old files and new ones. */
sv_status sv_destination_publish(sv_destination *self) {
    for (size_t i = 0; i < self->stale.count; i++)
        if (unlinkat(self->descriptor, self->stale.items[i], 0) != 0 && errno != ENOENT)
            return fail_on(self, "remove", self->stale.items[i]);
    if (self->stale.count > 0)
        SV_TRY(sync_folder(self, "."));
    for (size_t i = 0; i < self->files.count; i++) {
        if (i > 0 && i + 1 == self->files.count)
            SV_TRY(sync_folder(self, "."));
        SV_TRY(give_name(self, &self->files.items[i]));
    }
    self->published = true;
    SV_TRY(sync_folder(self, "."));
    return self->created_folder ? sync_folder(self, "..") : SV_OK;
}

void sv_destination_close(sv_destination *self) {
    for (size_t i = 0; i < self->files.count && !self->published; i++)
        (void)unlinkat(self->descriptor, self->files.items[i].temporary, 0);
    if (self->folder && self->created_folder && !self->published)
        (void)rmdir(self->folder);
    if (self->folder)
        close(self->descriptor);
    free(self->files.items);
    free(self->stale.items);
    sv_arena_free(&self->arena);
}
