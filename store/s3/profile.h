/* The settings that the AWS tools share: environment variables, and the INI files in ~/.aws. */
#ifndef SV_STORE_S3_PROFILE_H
#define SV_STORE_S3_PROFILE_H

#include "format/memory.h"

typedef struct sv_setting {
    const char *section; /* such as "profile dev" */
    const char *parent;  /* for an indented setting, the key above it; else "" */
    const char *key, *value;
} sv_setting;

/* All zeros is empty. */
typedef struct sv_ini {
    SV_ARRAY(sv_setting) settings;
    sv_arena arena;
} sv_ini;

/* Messages give a line's number, never its text, which may be a secret. */
sv_status sv_ini_parse(sv_ini *ini, sv_view text);
void sv_ini_free(sv_ini *ini);

typedef struct sv_profile {
    const char *name;
    sv_ini credentials, config;
    sv_arena arena;
} sv_profile;

/* Free it even after a failure. */
sv_status sv_profile_load(sv_profile *profile);
void sv_profile_free(sv_profile *profile);

/* Each of these gives NULL for a setting that is missing or empty. */
const char *sv_profile_get(const sv_profile *profile, const sv_ini *file, const char *parent,
                           const char *key);
/* A setting under `s3 =` in the section that the profile's `services` names. */
const char *sv_profile_service(const sv_profile *profile, const char *key);
/* An environment variable without the white space around it, which lives as long as `profile`. */
sv_status sv_profile_variable(sv_profile *profile, const char *name, const char **value);

#endif
