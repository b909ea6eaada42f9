/* A Hugging Face model's config.json. */
#ifndef SV_RECOVERY_CONVERT_CONFIG_H
#define SV_RECOVERY_CONVERT_CONFIG_H

#include <jansson.h>
#include <stepvault/convert.h>

#include "format/memory.h"

typedef struct sv_config {
    const char *text;
    bool ties_embeddings;
} sv_config;

/* Python writes Infinity and NaN, which are not JSON. Such a config passes, with `*object` NULL. */
sv_status sv_config_parse(const char *text, const char *source, json_t **object);
/* From the options' file or else the checkpoint, with its dtype set if tensors are cast. */
sv_status sv_config_for_export(const sv_checkpoint *checkpoint, const sv_export_options *options,
                               sv_arena *arena, sv_config *config);
/* Indented, with a final newline. NULL if memory ran out. */
const char *sv_json_text(const json_t *value, sv_arena *arena);

#endif
