/* Reading the user's files: regular files only, and never past a change to them. */
#ifndef SV_RECOVERY_CONVERT_INPUT_H
#define SV_RECOVERY_CONVERT_INPUT_H

#include <jansson.h>
#include <sys/stat.h>

#include "format/memory.h"

typedef struct sv_input {
    const char *path; /* borrowed */
    int descriptor;
    uint64_t size;
    struct timespec modified;
    uint8_t first_bytes[64];
    sv_view start; /* of `first_bytes`, so an input must not move */
} sv_input;

/* Refuses a Git LFS pointer. After a failure there is nothing to close. */
sv_status sv_input_open(const char *path, sv_input *input);
/* Thread-safe. Fails if the file has changed since it was opened. */
sv_status sv_input_read(const sv_input *input, uint64_t offset, void *out, size_t size);
void sv_input_close(sv_input *input);

/* A whole UTF-8 file, without a byte order mark. */
sv_status sv_read_text(const char *path, sv_arena *arena, const char **text);
/* `source` names the text in messages. `flags` are Jansson's. */
sv_status sv_parse_object(const char *text, const char *source, size_t flags, json_t **object);

/* These return NULL only when memory ran out. */
const char *sv_path_join(sv_arena *arena, const char *folder, const char *name);
const char *sv_path_folder(sv_arena *arena, const char *path);
const char *sv_base_name(const char *path);
bool sv_starts_with(const char *text, const char *prefix);
/* In any letter case. */
bool sv_has_suffix(const char *text, const char *suffix);

#endif
