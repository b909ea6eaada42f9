/* A store's folders: finding files in them, making them, and making their entries durable. */
#ifndef SV_STORE_IO_FOLDERS_H
#define SV_STORE_IO_FOLDERS_H

#include <pthread.h>

#include "store/io/file.h"

#define SV_DURABLE_FOLDERS 32

typedef struct sv_folders {
    sv_system *system;
    char root[PATH_MAX];
    bool shared; /* other machines may change it, so this one's caches may be stale */

    pthread_mutex_t lock;
    /* Recent folders whose own names, and all above them, are known to be durable. */
    char *durable[SV_DURABLE_FOLDERS];
    size_t durable_next;
} sv_folders;

sv_status sv_folders_init(sv_folders *folders, sv_system *system, const char *location);
void sv_folders_destroy(sv_folders *folders);

sv_status sv_folders_path(const sv_folders *folders, const char *name, char path[PATH_MAX]);
/* The length of the part before the last slash. */
size_t sv_folder_length(const char *path);

/* Opens for reading, as sv_system does, but believes ENOENT only from the server. */
int sv_folders_find(const sv_folders *folders, const char *path, int flags);
/* Opens the regular file at file->path for reading, and fills in the rest of `file`. */
sv_status sv_folders_open(const sv_folders *folders, sv_file *file, struct stat *info);
/* The same for a new file, making folders as needed. SV_ERR_EXISTS if the name is taken. */
sv_status sv_folders_create(sv_folders *folders, sv_file *file);
sv_status sv_folders_unlink(const sv_folders *folders, const char *path);

/* Makes the entries beside `path` durable, and the folders that lead to them. */
sv_status sv_folders_sync_names(sv_folders *folders, const char *path);
sv_status sv_file_sync(const sv_file *file);

/* "cannot <action> <path>: <cause>", for a change that failed with the negative errno `result`. */
sv_status sv_fail_change(int result, const char *action, const char *path);

#endif
