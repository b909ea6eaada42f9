/* The safetensors files of one checkpoint, opened and checked against their index. */
#ifndef SV_RECOVERY_CONVERT_SOURCE_H
#define SV_RECOVERY_CONVERT_SOURCE_H

#include "recovery/convert/input.h"
#include "recovery/convert/safetensors.h"

typedef struct sv_source_file {
    sv_input input;
    uint64_t data_start;
    sv_header header;
} sv_source_file;

typedef struct sv_source {
    sv_source_file *files;
    size_t file_count;
    const char *config; /* the text of config.json, or NULL */
    sv_arena arena;
} sv_source;

/* `path` is a file, an index, or the folder of either. Close `source` either way. */
sv_status sv_source_open(const char *path, sv_source *source);
void sv_source_close(sv_source *source);

#endif
