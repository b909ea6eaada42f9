#include "store/s3/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>

/* Earlier versions sign neither extra headers nor a payload hash that the caller gives. */
#define OLDEST_VERSION 0x075700

sv_libcurl sv_curl;
static sv_failure load_failure;

#define FIND(member, name) (sv_curl.member = (__typeof__(sv_curl.member))dlsym(library, name))

static sv_status load(void) {
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (!library || !FIND(global_init, "curl_global_init") ||
        !FIND(version_info, "curl_version_info") || !FIND(easy_init, "curl_easy_init") ||
        !FIND(easy_cleanup, "curl_easy_cleanup") || !FIND(easy_reset, "curl_easy_reset") ||
        !FIND(set, "curl_easy_setopt") || !FIND(get, "curl_easy_getinfo") ||
        !FIND(easy_perform, "curl_easy_perform") || !FIND(easy_strerror, "curl_easy_strerror") ||
        !FIND(easy_escape, "curl_easy_escape") || !FIND(free, "curl_free") ||
        !FIND(slist_append, "curl_slist_append") || !FIND(slist_free_all, "curl_slist_free_all"))
        return sv_fail(SV_ERR_INVALID, "S3 needs libcurl (the package libcurl4): %s", dlerror());
    const curl_version_info_data *found = sv_curl.version_info(CURLVERSION_FIRST);
    if (found->version_num < OLDEST_VERSION)
        return sv_fail(SV_ERR_INVALID,
                       "S3 needs libcurl 7.87 or later, and this is %s. Put the folder of a newer "
                       "one, such as conda-forge's, in LD_LIBRARY_PATH",
                       found->version);
    CURLcode code = sv_curl.global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return sv_fail(SV_ERR_IO, "cannot start libcurl: %s", sv_curl.easy_strerror(code));
    return SV_OK;
}

static void load_and_keep(void) {
    sv_failure_keep(&load_failure, load());
}

sv_status sv_libcurl_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_and_keep);
    return sv_failure_raise(&load_failure);
}
