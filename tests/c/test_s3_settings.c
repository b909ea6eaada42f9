/* What the S3 back end makes of locations, AWS's files and variables, and replies. No request is
 * sent: tests/s3/ does that. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/s3/credentials.h"
#include "store/s3/settings.h"
#include "store/s3/xml.h"
#include "support/testing.h"

static sv_s3_settings settings;
static sv_credentials credentials;

static sv_view view_of(const char *text) {
    return (sv_view){(const uint8_t *)text, strlen(text)};
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int set_up(void **state) {
    if (scratch_setup(state) != 0 || chdir(*state) != 0 || mkdir(".aws", 0700) != 0)
        return -1;
    for (char **entry = environ; *entry;) {
        char name[256];
        bool removed = sscanf(*entry, "%255[^=]", name) == 1 && strncmp(name, "AWS_", 4) == 0 &&
                       unsetenv(name) == 0;
        entry = removed ? environ : entry + 1;
    }
    return setenv("HOME", *state, 1);
}

/* With no location, it finds credentials instead. */
static sv_status resolve(const char *location) {
    sv_profile profile;
    sv_status status = sv_profile_load(&profile);
    if (status == SV_OK)
        status = location ? sv_s3_settings_read(location, &profile, &settings)
                          : sv_credentials_find(&profile, &credentials);
    sv_profile_free(&profile);
    assert_true(status == SV_OK || !strstr(sv_error_message(), "hush"));
    return status;
}

static void assert_url(const char *location, const char *expected) {
    assert_ok(resolve(location));
    char url[SV_S3_BASE_SIZE];
    sv_s3_base_url(&settings, settings.region, url);
    assert_string_equal(url, expected);
}

static void assert_keys(const char *key_id, const char *secret, const char *token) {
    assert_ok(resolve(NULL));
    assert_string_equal(credentials.key_id, key_id);
    assert_string_equal(credentials.secret, secret);
    assert_string_equal(credentials.token, token);
}

static void locations_name_a_bucket_and_a_prefix(void **state) {
    (void)state;
    assert_url("runs", "https://runs.s3.us-east-1.amazonaws.com");
    assert_string_equal(settings.prefix, "");
    assert_url("my.runs/gpt 2/é//", "https://s3.us-east-1.amazonaws.com/my.runs");
    assert_string_equal(settings.prefix, "gpt 2/é/");
    const char *bad[] = {"",         "/a",   "key:hush@runs", "host:9000/runs", "../a",
                         "b/a/../c", "b//a", "b/a\n",         "b/\xff"};
    for (size_t i = 0; i < SV_COUNT_OF(bad); i++)
        assert_fails(resolve(bad[i]), SV_ERR_INVALID, "must");
}

static void the_most_specific_endpoint_wins(void **state) {
    (void)state;
    write_file(".aws/config", "[default]\nregion = cn-north-1\n");
    assert_url("b", "https://b.s3.cn-north-1.amazonaws.com.cn");
    setenv("AWS_DEFAULT_REGION", "eu-west-1", 1);
    setenv("AWS_REGION", "", 1);
    assert_url("b", "https://b.s3.eu-west-1.amazonaws.com");
    write_file(".aws/config", "[default]\nendpoint_url = http://a.test/\n"
                              "s3 =\n  addressing_style = virtual\n");
    assert_url("b", "http://b.a.test");
    write_file(".aws/config", "[default]\nendpoint_url = http://a.test\nservices = mine\n"
                              "[services mine]\ns3 =\n  endpoint_url = http://b.test\n"
                              "sts =\n  endpoint_url = http://other.test\n");
    assert_url("b", "http://b.test/b");
    setenv("AWS_ENDPOINT_URL", "https://c.test:9000", 1);
    assert_url("b", "https://c.test:9000/b");
    setenv("AWS_ENDPOINT_URL_S3", "http://[::1]:1\r", 1);
    assert_url("b", "http://[::1]:1/b");

    const char *bad[] = {"c.test:9000", "file:///tmp", "http://key:hush@c.test", "https://",
                         "http://"};
    for (size_t i = 0; i < SV_COUNT_OF(bad); i++) {
        setenv("AWS_ENDPOINT_URL_S3", bad[i], 1);
        assert_fails(resolve("b"), SV_ERR_INVALID, "https://host:port");
    }
    unsetenv("AWS_ENDPOINT_URL_S3");
    setenv("AWS_REGION", "elsewhere.test/", 1);
    assert_fails(resolve("b"), SV_ERR_INVALID, "region");
    setenv("AWS_MAX_ATTEMPTS", "-1", 1);
    assert_fails(resolve("b"), SV_ERR_INVALID, "AWS_MAX_ATTEMPTS");
}

static void credentials_come_in_the_usual_order(void **state) {
    (void)state;
    assert_fails(resolve(NULL), SV_ERR_INVALID, "no credentials found");
    write_file(".aws/config", "[default]\naws_access_key_id=config\naws_secret_access_key=hush\n"
                              "[profile \"my team\"]\nregion=x\n[profile role]\nrole_arn=x\n"
                              "aws_access_key_id=base\naws_secret_access_key=hush\n");
    assert_keys("config", "hush", "");
    write_file(".aws/credentials",
               "\xef\xbb\xbf; Notepad\r\n[ default ] # mine\r\n\r\n  AWS_ACCESS_KEY_ID = file \r\n"
               "  aws_secret_access_key\t=\thush=#;\r\n"
               "[my team]\raws_access_key_id=team\raws_secret_access_key=hush\r"
               "aws_session_token=hush2");
    assert_keys("file", "hush=#;", "");
    setenv("AWS_PROFILE", "my team", 1);
    assert_keys("team", "hush", "hush2");
    setenv("AWS_PROFILE", "role", 1);
    assert_fails(resolve(NULL), SV_ERR_INVALID, "role_arn is not supported");
    setenv("AWS_ACCESS_KEY_ID", "variable", 1);
    assert_fails(resolve(NULL), SV_ERR_INVALID, "secret access key is missing");
    setenv("AWS_SECRET_ACCESS_KEY", "hush\n", 1);
    assert_keys("variable", "hush", "");
    setenv("AWS_SESSION_TOKEN", "hush\r\nx-amz-acl: public-read", 1);
    assert_fails(resolve(NULL), SV_ERR_INVALID, "control character");
    setenv("AWS_PROFILE", "my", 1);
    assert_fails(resolve(NULL), SV_ERR_INVALID, "AWS_PROFILE is \"my\"");
    write_file(".aws/credentials", "[default]\r\n\r\naws_secret_access_key hush\r\n");
    assert_fails(resolve(NULL), SV_ERR_INVALID, ".aws/credentials: line 3");
}

static sv_status from_process(const char *script) {
    write_file(".aws/config", "[default]\ncredential_process = sh 'my script' hush\n");
    write_file("my script", script);
    return resolve(NULL);
}

#define KEYS "\"Version\": 1, \"AccessKeyId\": \"id\", \"SecretAccessKey\": \"hush\""

static void a_process_can_supply_credentials(void **state) {
    (void)state;
    assert_ok(from_process("echo '{" KEYS ", \"SessionToken\": \"t\", \"Expiration\": null}'"));
    assert_keys("id", "hush", "t");
    assert_int_equal(credentials.expires, 0);
    assert_ok(from_process("echo '{" KEYS ", \"Expiration\": \"2100-01-01T00:00:00Z\"}'"));
    assert_int_equal(credentials.expires, 4102444800);
    assert_ok(from_process("echo '{" KEYS ", \"Expiration\": \"2100-01-01T02:00:00.5+02:00\"}'"));
    assert_int_equal(credentials.expires, 4102444800);

    assert_fails(from_process("echo '{" KEYS ", \"Expiration\": \"2001-01-01T00:00:00Z\"}'"),
                 SV_ERR_IO, "expired");
    assert_fails(from_process("echo '{" KEYS ", \"Expiration\": 5}'"), SV_ERR_INVALID, "a time");
    assert_fails(from_process("echo '{" KEYS "}'; exit 3"), SV_ERR_IO, "status 3");
    assert_fails(from_process("echo '{\"Secret\": hush'"), SV_ERR_INVALID, "JSON");
    assert_fails(from_process(""), SV_ERR_INVALID, "JSON");
    assert_fails(from_process("exec yes hush"), SV_ERR_IO, "over 65536 bytes");
}

static void replies_are_read_as_xml(void **state) {
    (void)state;
    char text[SV_XML_TEXT_SIZE];
    const char *reply = "\n <?xml version='1.0'?><R xmlns='x'><A> <B>a&amp;&#34;é</B> </A><B/></R>";
    assert_ok(sv_xml_find(view_of(reply), "R", "A/B", text));
    assert_string_equal(text, "a&\"é");
    char long_value[2 * SV_XML_TEXT_SIZE], deep[4096] = "<R>";
    snprintf(long_value, sizeof long_value, "<R><A>%5000s</A></R>", "");
    for (size_t at = 3; at + 4 < sizeof deep; at += 3)
        memcpy(deep + at, "<A>", 3);
    const char *bad[] = {
        "",         "<R><A>1</A>", "<html><A>1</A></html>",
        long_value, deep,          "<!DOCTYPE R [<!ENTITY e 'x'>]><R><A>&e;</A></R>"};
    for (size_t i = 0; i < SV_COUNT_OF(bad); i++) {
        assert_fails(sv_xml_find(view_of(bad[i]), "R", "A", text), SV_ERR_IO, "not S3's R");
        assert_string_equal(text, "");
    }
}

#define settings_test(test) cmocka_unit_test_setup_teardown(test, set_up, scratch_teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        settings_test(locations_name_a_bucket_and_a_prefix),
        settings_test(the_most_specific_endpoint_wins),
        settings_test(credentials_come_in_the_usual_order),
        settings_test(a_process_can_supply_credentials),
        cmocka_unit_test(replies_are_read_as_xml),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
