#include "store/io/put.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "store/io/contract.h"

/* Bounds the descriptors that are open at once. */
#define BATCH_SIZE 16

typedef struct draft {
    sv_file file; /* at `target`, or at a temporary name beside it */
    char target[PATH_MAX];
    bool temporary;
} draft;

static sv_status create_temporary(sv_folders *folders, draft *item) {
    char nonce[SV_RANDOM_NAME_SIZE];
    SV_TRY(sv_random_name(nonce));
    if (snprintf(item->file.path, PATH_MAX, "%.*s/.tmp-%s", (int)sv_folder_length(item->target),
                 item->target, nonce) >= PATH_MAX)
        return sv_fail_change(-ENAMETOOLONG, "create", item->target);
    item->temporary = true;
    return sv_folders_create(folders, &item->file);
}

static sv_status write_draft(sv_folders *folders, const sv_object *object, sv_put_mode mode,
                             draft *item) {
    SV_TRY(sv_folders_path(folders, object->name, item->target));
    memcpy(item->file.path, item->target, PATH_MAX);
    /* A name that is in use after all must not be torn. */
    sv_status status =
        mode == SV_PUT_FRESH ? sv_folders_create(folders, &item->file) : SV_ERR_EXISTS;
    if (status == SV_ERR_EXISTS)
        status = create_temporary(folders, item);
    SV_TRY(status);
    item->file.unsealed = true;
    sv_transfer transfer = {.file = &item->file,
                            .write = true,
                            .buffer = (uint8_t *)object->bytes.data,
                            .size = object->bytes.size};
    return sv_file_transfer(&transfer);
}

/* Over NFS a link can take effect and still fail, if the reply is lost and the call is sent again.
 * Returns 1 if the target is the draft, 0 if it is another file, or a negative errno. */
static int is_in_place(const sv_folders *folders, const draft *item) {
    sv_system *system = folders->system;
    int fd = sv_folders_find(folders, item->target, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return fd;
    struct stat ours = {0}, theirs = {0};
    int result = system->fstat(system, fd, &theirs);
    system->close(system, fd);
    if (result == 0)
        result = system->fstat(system, item->file.fd, &ours);
    if (result < 0)
        return result;
    /* The link count tells where inode numbers are made up for each name, as under FUSE. */
    return ours.st_nlink > 1 || (ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino);
}

static bool is_unsupported(int result) {
    return result == -EPERM || result == -EOPNOTSUPP || result == -ENOSYS || result == -EINVAL;
}

static sv_status claim(const sv_folders *folders, const draft *item) {
    sv_system *system = folders->system;
    int result = system->link(system, item->file.path, item->target);
    if (is_unsupported(result))
        result = system->rename(system, item->file.path, item->target, false);
    if (result == 0)
        return SV_OK;
    if (is_unsupported(result))
        return sv_fail(SV_ERR_IO,
                       "cannot create %s: its file system has neither hard links nor an exclusive "
                       "rename, so commits could overwrite each other. For a mounted bucket, "
                       "use s3://bucket/prefix instead",
                       item->target);
    int found = is_in_place(folders, item);
    if (found > 0)
        return SV_OK;
    if (found == 0 || (found == -ENOENT && result == -EEXIST))
        return sv_fail(SV_ERR_EXISTS, "%s exists already", item->target);
    return sv_fail_change(result == -EEXIST ? found : result, "create", item->target);
}

static sv_status publish(const sv_folders *folders, draft *item) {
    if (item->temporary) {
        int result = folders->system->rename(folders->system, item->file.path, item->target, true);
        if (result < 0 && is_in_place(folders, item) <= 0)
            return sv_fail_change(result, "replace", item->target);
    }
    item->file.unsealed = false;
    return SV_OK;
}

static sv_status put_batch(sv_folders *folders, const sv_object *objects, size_t count,
                           sv_put_mode mode, bool first) {
    sv_system *system = folders->system;
    draft *items = calloc(count, sizeof *items);
    if (!items)
        return sv_fail_memory();
    sv_status status = SV_OK;
    for (size_t i = 0; i < count && status == SV_OK; i++)
        status = write_draft(folders, &objects[i], mode, &items[i]);
    /* With all the data on its way, the first fsync's journal commit serves the others too. */
    for (size_t i = 0; i < count && count > 1 && status == SV_OK; i++)
        system->start_writeback(system, items[i].file.fd);
    for (size_t i = 0; i < count && status == SV_OK; i++)
        status = sv_file_sync(&items[i].file);
    bool claims = mode == SV_PUT_CLAIM && first;
    if (claims && status == SV_OK)
        status = claim(folders, &items[0]);
    /* Unsynced names reach the disk in any order, and a copy that is alone looks like damage. */
    if (claims && count > 1 && status == SV_OK)
        status = sv_folders_sync_names(folders, items[0].target);
    for (size_t i = claims; i < count && status == SV_OK; i++)
        status = publish(folders, &items[i]);
    for (size_t i = 0; i < count && items[i].file.system; i++) {
        system->close(system, items[i].file.fd);
        if (items[i].file.unsealed)
            system->unlink(system, items[i].file.path);
    }
    free(items);
    return status;
}

static bool shares_folder_with_earlier(const sv_object *objects, size_t index) {
    size_t length = sv_folder_length(objects[index].name);
    for (size_t i = index; i > 0 && index - i < BATCH_SIZE; i--) {
        const char *other = objects[i - 1].name;
        if (sv_folder_length(other) == length && memcmp(other, objects[index].name, length) == 0)
            return true;
    }
    return false;
}

sv_status sv_folders_put(sv_folders *folders, const sv_object *objects, size_t count,
                         sv_put_mode mode) {
    for (size_t i = 0; i < count; i += BATCH_SIZE)
        SV_TRY(put_batch(folders, objects + i, SV_MIN(count - i, BATCH_SIZE), mode, i == 0));
    for (size_t i = 0; i < count; i++) {
        if (shares_folder_with_earlier(objects, i))
            continue;
        char path[PATH_MAX];
        SV_TRY(sv_folders_path(folders, objects[i].name, path));
        SV_TRY(sv_folders_sync_names(folders, path));
    }
    return SV_OK;
}
