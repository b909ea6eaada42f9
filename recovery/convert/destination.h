/* Where an export goes. Files are written under temporary names, and renamed once all are whole. */
#ifndef SV_RECOVERY_CONVERT_DESTINATION_H
#define SV_RECOVERY_CONVERT_DESTINATION_H

#include "format/memory.h"

typedef struct sv_planned_name {
    const char *name;
    const char *temporary;
} sv_planned_name;

typedef struct sv_destination {
    const char *folder; /* absolute */
    const char *file;   /* the one file's name, or NULL if the folder is the destination */
    int descriptor;     /* of the folder; valid if `folder` is set */
    bool created_folder, force, published;
    SV_ARRAY(sv_planned_name) files;
    SV_ARRAY(const char *) stale; /* an earlier model's files, those that loaders look for first */
    sv_arena arena;
} sv_destination;

/* Creates the folder if it is the destination, but not its parent. Close it either way. */
sv_status sv_destination_open(const char *path, bool force, sv_destination *self);
/* Plans a file, and fails if it exists. The one that loaders look for is added last. */
sv_status sv_destination_add(sv_destination *self, const char *name, const char **temporary);
sv_status sv_destination_publish(sv_destination *self);
/* Removes what was not published. */
void sv_destination_close(sv_destination *self);

#endif
