#include "recovery/convert/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>

sv_status sv_folder_list(const char *path, sv_listing *listing) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0) {
        int number = errno;
        return sv_fail_errno(number, "cannot list %s", path);
    }
    sv_status status = SV_OK;
    for (int i = 0; i < count; i++) {
        const char *name = sv_arena_text(&listing->arena, entries[i]->d_name);
        if (!name || SV_PUSH(&listing->names, name) != SV_OK)
            status = SV_ERR_NO_MEMORY;
        free(entries[i]);
    }
    free(entries);
    return status;
}

size_t sv_folder_match(const sv_listing *listing, const char *glob, const char **first) {
    size_t count = 0;
    for (size_t i = 0; i < listing->names.count; i++) {
        /* FNM_PERIOD passes over the "._" twins that macOS leaves in archives. */
        if (fnmatch(glob, listing->names.items[i], FNM_PERIOD | FNM_CASEFOLD) != 0)
            continue;
        if (count++ == 0 && first)
            *first = listing->names.items[i];
    }
    return count;
}

bool sv_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}
