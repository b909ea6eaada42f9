/* The back end for a prefix in an S3 bucket. */
#ifndef SV_STORE_S3_BUCKET_H
#define SV_STORE_S3_BUCKET_H

#include "store/io/backend.h"

/* `location` is what follows s3://. It sends no request. */
sv_status sv_s3_open(const char *location, sv_backend **backend);

#endif
