/* Finding AWS credentials: in the environment, in a profile, or from its credential_process. */
#ifndef SV_STORE_S3_CREDENTIALS_H
#define SV_STORE_S3_CREDENTIALS_H

#include <time.h>

#include "store/s3/profile.h"

#define SV_MAX_KEY_BYTES 512
#define SV_MAX_TOKEN_BYTES 16384

typedef struct sv_credentials {
    char key_id[SV_MAX_KEY_BYTES];
    char secret[SV_MAX_KEY_BYTES];
    char token[SV_MAX_TOKEN_BYTES]; /* may be empty */
    time_t expires;                 /* 0 if never */
} sv_credentials;

sv_status sv_credentials_find(sv_profile *profile, sv_credentials *credentials);
/* Reads what a credential_process printed. */
sv_status sv_credentials_parse(sv_view json, sv_credentials *credentials);

#endif
