#include "store/s3/settings.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "store/io/contract.h"

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_LETTERS HOST_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_."
#define DEFAULT_ATTEMPTS 10
#define MAX_ATTEMPTS 100
/* Leaves room for the names inside a store. */
#define MAX_PREFIX_BYTES 800

static bool is_made_of(const char *text, const char *letters) {
    return *text && !text[strspn(text, letters)];
}

bool sv_s3_is_region(const char *text) {
    return is_made_of(text, NAME_LETTERS) && !strchr(text, '.') && strlen(text) < SV_S3_REGION_SIZE;
}

static sv_status read_prefix(const char *text, char *prefix) {
    size_t size = strlen(text);
    while (size > 0 && text[size - 1] == '/')
        size--;
    if (size == 0)
        return SV_OK;
    if (size > MAX_PREFIX_BYTES)
        return sv_fail(SV_ERR_INVALID, "an S3 prefix has at most %d bytes", MAX_PREFIX_BYTES);
    memcpy(prefix, text, size);
    char shown[4 * MAX_PREFIX_BYTES + 1];
    if (strcmp(sv_printable(prefix, shown, sizeof shown), prefix) != 0 ||
        sv_name_check(prefix) != SV_OK)
        return sv_fail(SV_ERR_INVALID,
                       "the S3 prefix \"%s\" must be printable UTF-8, with no part that is empty, "
                       "\".\" or \"..\"",
                       prefix);
    prefix[size] = '/';
    return SV_OK;
}

static sv_status read_location(const char *location, sv_s3_settings *settings) {
    size_t size = strspn(location, NAME_LETTERS);
    /* Not quoted, since some tools put keys there. */
    if (size == 0 || size > SV_S3_MAX_BUCKET_BYTES || *location == '.' ||
        (location[size] && location[size] != '/'))
        return sv_fail(SV_ERR_INVALID,
                       "s3:// must be followed by a bucket's name, of letters, digits, dots and "
                       "hyphens. A server's address goes in AWS_ENDPOINT_URL, and keys in "
                       "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    memcpy(settings->bucket, location, size);
    return read_prefix(location + size + (location[size] == '/'), settings->prefix);
}

/* The first that is set of two variables and the profile's `key`. */
static sv_status look_up(sv_profile *profile, const char *variable, const char *other_variable,
                         const char *key, const char **value) {
    SV_TRY(sv_profile_variable(profile, variable, value));
    if (!*value && other_variable)
        SV_TRY(sv_profile_variable(profile, other_variable, value));
    if (!*value)
        *value = sv_profile_service(profile, key);
    if (!*value)
        *value = sv_profile_get(profile, &profile->config, "", key);
    if (!*value)
        *value = sv_profile_get(profile, &profile->credentials, "", key);
    return SV_OK;
}

static sv_status read_endpoint(sv_profile *profile, sv_s3_settings *settings) {
    const char *url;
    SV_TRY(look_up(profile, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "endpoint_url", &url));
    /* The AWS tools ignore this older form, but data meant for it must not go to AWS. */
    if (!url)
        url = sv_profile_get(profile, &profile->config, "s3", "endpoint_url");
    if (!url)
        return SV_OK;
    size_t size = strlen(url);
    while (size > 0 && url[size - 1] == '/')
        size--;
    bool is_http = strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0;
    if (!is_http || size < sizeof "https:" || size >= sizeof settings->endpoint ||
        !is_made_of(url, NAME_LETTERS ":/[]~%"))
        return sv_fail(SV_ERR_INVALID,
                       "the S3 endpoint (AWS_ENDPOINT_URL, or the profile's endpoint_url) must "
                       "look like https://host:port, with no user, password or query");
    memcpy(settings->endpoint, url, size);
    return SV_OK;
}

static sv_status read_attempts(sv_profile *profile, sv_s3_settings *settings) {
    const char *text;
    SV_TRY(look_up(profile, "AWS_MAX_ATTEMPTS", NULL, "max_attempts", &text));
    unsigned long count = text ? strtoul(text, NULL, 10) : DEFAULT_ATTEMPTS;
    if (text && (!is_made_of(text, "0123456789") || count == 0))
        return sv_fail(SV_ERR_INVALID, "AWS_MAX_ATTEMPTS must be 1 or more, not \"%s\"", text);
    settings->max_attempts = (unsigned)SV_MIN(count, MAX_ATTEMPTS);
    return SV_OK;
}

sv_status sv_s3_settings_read(const char *location, sv_profile *profile, sv_s3_settings *settings) {
    memset(settings, 0, sizeof *settings);
    SV_TRY(read_location(location, settings));
    SV_TRY(read_endpoint(profile, settings));
    SV_TRY(read_attempts(profile, settings));

    const char *region, *bundle;
    SV_TRY(look_up(profile, "AWS_REGION", "AWS_DEFAULT_REGION", "region", &region));
    if (region && !sv_s3_is_region(region))
        return sv_fail(SV_ERR_INVALID, "\"%s\" is not the name of an AWS region", region);
    snprintf(settings->region, sizeof settings->region, "%s", region ? region : "us-east-1");
    SV_TRY(look_up(profile, "AWS_CA_BUNDLE", NULL, "ca_bundle", &bundle));
    snprintf(settings->ca_bundle, sizeof settings->ca_bundle, "%s", bundle ? bundle : "");

    const char *style = sv_profile_get(profile, &profile->config, "s3", "addressing_style");
    if (style && strcasecmp(style, "auto") != 0)
        settings->bucket_in_host = strcasecmp(style, "virtual") == 0;
    else /* AWS's certificates do not cover a name with dots */
        settings->bucket_in_host =
            !*settings->endpoint && is_made_of(settings->bucket, HOST_LETTERS);
    return SV_OK;
}

void sv_s3_base_url(const sv_s3_settings *settings, const char *region, char out[SV_S3_BASE_SIZE]) {
    char aws[SV_S3_REGION_SIZE + 32];
    snprintf(aws, sizeof aws, "https://s3.%s.amazonaws.com%s", region,
             strncmp(region, "cn-", 3) == 0 ? ".cn" : "");
    const char *endpoint = *settings->endpoint ? settings->endpoint : aws;
    const char *host = strchr(endpoint, '/') + 2;
    if (settings->bucket_in_host)
        snprintf(out, SV_S3_BASE_SIZE, "%.*s%s.%s", (int)(host - endpoint), endpoint,
                 settings->bucket, host);
    else
        snprintf(out, SV_S3_BASE_SIZE, "%s/%s", endpoint, settings->bucket);
}
