/* Small objects and listings, as sv_backend describes them. */
#ifndef SV_STORE_S3_OBJECTS_H
#define SV_STORE_S3_OBJECTS_H

#include "store/s3/client.h"

sv_status sv_s3_put(sv_s3_client *client, const sv_object *objects, size_t count, sv_put_mode mode);
sv_status sv_s3_get(sv_s3_client *client, const char *name, size_t limit, sv_buffer *out);
sv_status sv_s3_remove(sv_s3_client *client, const char *name);
sv_status sv_s3_list(sv_s3_client *client, const char *folder, sv_listing *listing);

/* Fails unless the server refuses a second claim of one name. */
sv_status sv_s3_check_claims(sv_s3_client *client);

#endif
