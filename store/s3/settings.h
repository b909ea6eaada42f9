/* Which bucket a location names, and how to reach it. */
#ifndef SV_STORE_S3_SETTINGS_H
#define SV_STORE_S3_SETTINGS_H

#include <limits.h>

#include "store/s3/profile.h"

#define SV_S3_MAX_KEY_BYTES 1024
#define SV_S3_MAX_BUCKET_BYTES 255
#define SV_S3_REGION_SIZE 64
#define SV_S3_ENDPOINT_SIZE 1024
#define SV_S3_BASE_SIZE (SV_S3_ENDPOINT_SIZE + SV_S3_MAX_BUCKET_BYTES + 2)

typedef struct sv_s3_settings {
    char bucket[SV_S3_MAX_BUCKET_BYTES + 1];
    char prefix[SV_S3_MAX_KEY_BYTES + 1]; /* empty, or ending in a slash */
    char endpoint[SV_S3_ENDPOINT_SIZE];   /* empty for AWS */
    char region[SV_S3_REGION_SIZE];
    char ca_bundle[PATH_MAX];
    bool bucket_in_host;
    unsigned max_attempts;
} sv_s3_settings;

/* `location` is what follows s3://. */
sv_status sv_s3_settings_read(const char *location, sv_profile *profile, sv_s3_settings *settings);
bool sv_s3_is_region(const char *text);
/* The bucket's URL, without a slash at its end. */
void sv_s3_base_url(const sv_s3_settings *settings, const char *region, char out[SV_S3_BASE_SIZE]);

#endif
