#include "store/s3/credentials.h"

#include <jansson.h>
#include <string.h>

#include "store/s3/command.h"

#define EXPORT_HINT                                                                                \
    "a profile with `credential_process = aws configure export-credentials --profile OTHER`"

/* These go into headers, where a line break would start another. */
static sv_status copy_field(const char *text, const char *what, char *out, size_t capacity) {
    size_t size = strlen(text);
    if (size >= capacity)
        return sv_fail(SV_ERR_INVALID, "the %s is over %zu bytes long", what, capacity - 1);
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
            return sv_fail(SV_ERR_INVALID, "the %s has a control character in it", what);
    }
    memcpy(out, text, size + 1);
    return SV_OK;
}

static sv_status fill(const char *key_id, const char *secret, const char *token,
                      sv_credentials *out) {
    if (!key_id || !secret)
        return sv_fail(SV_ERR_INVALID, "the %s is missing",
                       key_id ? "secret access key" : "access key id");
    out->expires = 0;
    SV_TRY(copy_field(key_id, "access key id", out->key_id, sizeof out->key_id));
    SV_TRY(copy_field(secret, "secret access key", out->secret, sizeof out->secret));
    return copy_field(token ? token : "", "session token", out->token, sizeof out->token);
}

static sv_status parse_expiry(const char *text, time_t *expires) {
    struct tm fields = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &fields) : NULL;
    if (rest && *rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (rest && *rest)
        rest = strptime(rest, "%z", &fields);
    if (!rest || *rest)
        return sv_fail(SV_ERR_INVALID, "Expiration is not a time like 2030-01-31T12:00:00Z");
    long offset_s = fields.tm_gmtoff;
    time_t moment = timegm(&fields) - offset_s;
    *expires = SV_MAX(moment, 1);
    return SV_OK;
}

static const char *text_member(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

sv_status sv_credentials_parse(sv_view json, sv_credentials *credentials) {
    /* Jansson's own message would quote the text. */
    json_t *root = json_loadb((const char *)json.data, json.size, 0, NULL);
    sv_status status =
        json_integer_value(json_object_get(root, "Version")) == 1
            ? fill(text_member(root, "AccessKeyId"), text_member(root, "SecretAccessKey"),
                   text_member(root, "SessionToken"), credentials)
            : sv_fail(SV_ERR_INVALID, "it did not print a JSON object with \"Version\": 1");
    const json_t *expiry = json_object_get(root, "Expiration");
    if (status == SV_OK && expiry && !json_is_null(expiry))
        status = parse_expiry(json_string_value(expiry), &credentials->expires);
    json_decref(root);
    return status;
}

static sv_status from_process(const char *command, sv_credentials *credentials) {
    sv_buffer output = {0};
    sv_status status = sv_command_output(command, &output);
    if (status == SV_OK)
        status = sv_credentials_parse(sv_buffer_view(&output), credentials);
    sv_buffer_free(&output);
    if (status == SV_OK && credentials->expires && credentials->expires <= time(NULL))
        status = sv_fail(SV_ERR_IO, "the credentials that it gave have expired");
    return status == SV_OK ? SV_OK : sv_fail_within(status, "credential_process");
}

static const char *from_either_file(const sv_profile *profile, const char *key) {
    const char *value = sv_profile_get(profile, &profile->credentials, "", key);
    return value ? value : sv_profile_get(profile, &profile->config, "", key);
}

/* In the order that the AWS tools use. */
static sv_status from_profile(const sv_profile *profile, sv_credentials *credentials) {
    /* Keys beside these would be another identity than the one that the profile stands for. */
    static const char *const unsupported[] = {"role_arn", "sso_session", "sso_start_url"};
    const char *command = from_either_file(profile, "credential_process");
    for (size_t i = 0; i < SV_COUNT_OF(unsupported) && !command; i++) {
        if (from_either_file(profile, unsupported[i]))
            return sv_fail(SV_ERR_INVALID, "%s is not supported. Use " EXPORT_HINT, unsupported[i]);
    }
    const sv_ini *file = &profile->credentials;
    if (!sv_profile_get(profile, file, "", "aws_access_key_id")) {
        if (command)
            return from_process(command, credentials);
        file = &profile->config;
    }
    const char *key_id = sv_profile_get(profile, file, "", "aws_access_key_id");
    if (!key_id)
        return sv_fail(
            SV_ERR_INVALID,
            "no credentials found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE. Instance metadata is never asked: for a role, use " EXPORT_HINT);
    return fill(key_id, sv_profile_get(profile, file, "", "aws_secret_access_key"),
                sv_profile_get(profile, file, "", "aws_session_token"), credentials);
}

sv_status sv_credentials_find(sv_profile *profile, sv_credentials *credentials) {
    const char *key_id, *secret, *token;
    SV_TRY(sv_profile_variable(profile, "AWS_ACCESS_KEY_ID", &key_id));
    SV_TRY(sv_profile_variable(profile, "AWS_SECRET_ACCESS_KEY", &secret));
    SV_TRY(sv_profile_variable(profile, "AWS_SESSION_TOKEN", &token));
    if (key_id || secret) {
        sv_status status = fill(key_id, secret, token, credentials);
        return status == SV_OK ? SV_OK : sv_fail_within(status, "AWS variables in the environment");
    }
    sv_status status = from_profile(profile, credentials);
    return status == SV_OK ? SV_OK : sv_fail_within(status, "AWS profile \"%s\"", profile->name);
}
