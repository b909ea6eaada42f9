/* The names in a folder of the user's, and those that Hugging Face gives to a model's files. */
#ifndef SV_RECOVERY_CONVERT_FOLDER_H
#define SV_RECOVERY_CONVERT_FOLDER_H

#include "store/io/backend.h"

#define SV_SAFETENSORS_SUFFIX ".safetensors"
#define SV_MODEL_FILE "model.safetensors"
#define SV_INDEX_FILE "model.safetensors.index.json"
#define SV_CONFIG_FILE "config.json"
#define SV_SHARD_GLOB "-[0-9]*-of-[0-9]*.safetensors"

/* Sorted. Free `listing` either way. */
sv_status sv_folder_list(const char *path, sv_listing *listing);
/* How many names match. `*first` is the first of them, if there is any and `first` is not NULL. */
size_t sv_folder_match(const sv_listing *listing, const char *glob, const char **first);
bool sv_is_folder(const char *path);

#endif
