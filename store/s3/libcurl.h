/* libcurl, opened at first use: loading it and the libraries it needs takes milliseconds, which
 * programs that use only directories should not pay. */
#ifndef SV_STORE_S3_LIBCURL_H
#define SV_STORE_S3_LIBCURL_H

#include <curl/curl.h>

#include "format/error.h"

typedef struct sv_libcurl {
    __typeof__(curl_global_init) *global_init;
    __typeof__(curl_version_info) *version_info;
    __typeof__(curl_easy_init) *easy_init;
    __typeof__(curl_easy_cleanup) *easy_cleanup;
    __typeof__(curl_easy_reset) *easy_reset;
    __typeof__(curl_easy_setopt) *set;
    __typeof__(curl_easy_getinfo) *get;
    __typeof__(curl_easy_perform) *easy_perform;
    __typeof__(curl_easy_strerror) *easy_strerror;
    __typeof__(curl_easy_escape) *easy_escape;
    __typeof__(curl_free) *free;
    __typeof__(curl_slist_append) *slist_append;
    __typeof__(curl_slist_free_all) *slist_free_all;
} sv_libcurl;

/* Usable once sv_libcurl_load has succeeded. */
extern sv_libcurl sv_curl;

sv_status sv_libcurl_load(void);

#endif
