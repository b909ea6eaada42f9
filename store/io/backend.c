#include "store/io/backend.h"

#include <string.h>
#include <strings.h>

#include "store/io/directory.h"
#include "store/s3/bucket.h"

#define SCHEME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-"

sv_status sv_backend_settle(sv_backend *backend, const char *name) {
    return backend->settle ? backend->settle(backend, name) : SV_OK;
}

sv_status sv_backend_open(const char *location, const char *engine, sv_backend **backend) {
    *backend = NULL;
    if (!location || !*location)
        return sv_fail(SV_ERR_INVALID, "the store's location is empty");
    if (strncasecmp(location, "s3://", 5) == 0)
        return sv_s3_open(location + 5, backend);
    /* One slash is enough: path libraries turn s3://bucket into s3:/bucket. */
    size_t scheme_size = strspn(location, SCHEME_LETTERS);
    if (scheme_size > 0 && strncmp(location + scheme_size, ":/", 2) == 0)
        return sv_fail(SV_ERR_INVALID,
                       "unknown kind of location \"%.*s:/...\": a store is a directory or "
                       "s3://bucket/prefix, with both slashes",
                       (int)scheme_size, location);
    return sv_directory_open(location, engine, backend);
}
