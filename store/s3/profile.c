#include "store/s3/profile.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define MAX_FILE_BYTES (16 << 20)
#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static char *trim(char *text, const char *unwanted) {
    text += strspn(text, unwanted);
    size_t size = strlen(text);
    while (size > 0 && strchr(unwanted, text[size - 1]))
        text[--size] = '\0';
    return text;
}

typedef struct parser {
    sv_ini *ini;
    const char *section;
    const char *parent; /* the last outer key */
    size_t parent_indent;
} parser;

static sv_status parse_line(parser *at, char *line) {
    size_t indent = strspn(line, " \t");
    line = trim(line, BLANKS);
    if (!*line || *line == '#' || *line == ';')
        return SV_OK;
    char *end = strchr(line, *line == '[' ? ']' : '=');
    bool nested = at->parent && indent > at->parent_indent;
    if (!end && nested) /* a value's further line, which no setting of ours has */
        return SV_OK;
    if (!end || (*line != '[' && !at->section))
        return sv_fail(SV_ERR_INVALID, "expected [section] or, below one, key = value");
    *end = '\0';
    if (*line == '[') {
        *at = (parser){.ini = at->ini, .section = trim(line + 1, BLANKS)};
        return SV_OK;
    }
    sv_setting setting = {at->section, nested ? at->parent : "", trim(line, BLANKS),
                          trim(end + 1, BLANKS)};
    if (!nested) {
        at->parent = setting.key;
        at->parent_indent = indent;
    }
    return SV_PUSH(&at->ini->settings, setting);
}

sv_status sv_ini_parse(sv_ini *ini, sv_view text) {
    if (text.size == 0)
        return SV_OK;
    if (memchr(text.data, '\0', text.size))
        return sv_fail(SV_ERR_INVALID, "it is not UTF-8 text");
    char *rest = sv_arena_copy(&ini->arena, text.data, text.size);
    if (!rest)
        return SV_ERR_NO_MEMORY;
    if (strncmp(rest, BYTE_ORDER_MARK, 3) == 0)
        rest += 3;
    parser at = {.ini = ini};
    for (size_t number = 1; rest; number++) {
        char *line = rest;
        rest = strpbrk(line, "\r\n");
        if (rest) {
            size_t break_size = rest[0] == '\r' && rest[1] == '\n' ? 2 : 1;
            *rest = '\0';
            rest += break_size;
        }
        sv_status status = parse_line(&at, line);
        if (status != SV_OK)
            return sv_fail_within(status, "line %zu", number);
    }
    return SV_OK;
}

void sv_ini_free(sv_ini *ini) {
    free(ini->settings.items);
    sv_arena_free(&ini->arena);
}

/* Whether `section` is `kind`, white space and `name`, which may be in quotes. */
static bool is_section(const char *section, const char *kind, const char *name) {
    size_t kind_size = strlen(kind), name_size = strlen(name);
    if (strncmp(section, kind, kind_size) != 0)
        return false;
    size_t gap = strspn(section + kind_size, " \t\"'");
    const char *rest = section + kind_size + gap;
    return (gap > 0 || kind_size == 0) && strncmp(rest, name, name_size) == 0 &&
           !rest[name_size + strspn(rest + name_size, "\"'")];
}

static bool is_profile(const sv_profile *profile, const sv_ini *file, const char *section) {
    bool bare = file == &profile->credentials || strcmp(profile->name, "default") == 0;
    return (bare && is_section(section, "", profile->name)) ||
           (file == &profile->config && is_section(section, "profile", profile->name));
}

/* The last one counts. Without `services` it looks in the profile's own section. */
static const char *find(const sv_profile *profile, const sv_ini *file, const char *services,
                        const char *parent, const char *key) {
    for (size_t i = file->settings.count; i-- > 0;) {
        const sv_setting *setting = &file->settings.items[i];
        bool in_section = services ? is_section(setting->section, "services", services)
                                   : is_profile(profile, file, setting->section);
        if (in_section && (!key || (strcasecmp(setting->parent, parent) == 0 &&
                                    strcasecmp(setting->key, key) == 0)))
            return *setting->value || !key ? setting->value : NULL;
    }
    return NULL;
}

const char *sv_profile_get(const sv_profile *profile, const sv_ini *file, const char *parent,
                           const char *key) {
    return find(profile, file, NULL, parent, key);
}

const char *sv_profile_service(const sv_profile *profile, const char *key) {
    const char *services = sv_profile_get(profile, &profile->config, "", "services");
    return services ? find(profile, &profile->config, services, "s3", key) : NULL;
}

sv_status sv_profile_variable(sv_profile *profile, const char *name, const char **value) {
    const char *raw = getenv(name);
    char *copy = raw ? sv_arena_text(&profile->arena, raw) : NULL;
    *value = copy ? trim(copy, BLANKS) : NULL;
    if (*value && !**value)
        *value = NULL;
    return raw && !copy ? SV_ERR_NO_MEMORY : SV_OK;
}

static sv_status read_text(FILE *file, sv_buffer *text) {
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;) {
        sv_buffer_append(text, block, size);
        SV_TRY(sv_buffer_status(text));
        if (text->size > MAX_FILE_BYTES)
            return sv_fail(SV_ERR_INVALID, "it is over %d bytes long", MAX_FILE_BYTES);
    }
    return ferror(file) ? sv_fail(SV_ERR_INVALID, "it cannot be read as a file") : SV_OK;
}

static sv_status load_file(sv_profile *profile, const char *variable, const char *usual,
                           sv_ini *ini) {
    const char *given, *home = getenv("HOME");
    SV_TRY(sv_profile_variable(profile, variable, &given));
    const char *name = given ? given : usual;
    bool in_home = home && strncmp(name, "~/", 2) == 0;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", in_home ? home : "", name + in_home);
    FILE *file = fopen(path, "re");
    int number = errno;
    /* A container's user often cannot enter the home directory that the image names. */
    if (!file && (number == ENOENT || number == ENOTDIR || (number == EACCES && !given)))
        return SV_OK;
    if (!file)
        return sv_fail_errno(number, "cannot open %s", path);
    sv_buffer text = {0};
    sv_status status = read_text(file, &text);
    fclose(file);
    if (status == SV_OK)
        status = sv_ini_parse(ini, sv_buffer_view(&text));
    sv_buffer_free(&text);
    return status == SV_OK ? SV_OK : sv_fail_within(status, "%s", path);
}

sv_status sv_profile_load(sv_profile *profile) {
    *profile = (sv_profile){0};
    SV_TRY(sv_profile_variable(profile, "AWS_PROFILE", &profile->name));
    if (!profile->name)
        SV_TRY(sv_profile_variable(profile, "AWS_DEFAULT_PROFILE", &profile->name));
    bool chosen = profile->name && strcmp(profile->name, "default") != 0;
    if (!chosen)
        profile->name = "default";
    SV_TRY(load_file(profile, "AWS_CONFIG_FILE", "~/.aws/config", &profile->config));
    SV_TRY(load_file(profile, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials",
                     &profile->credentials));
    if (chosen && !find(profile, &profile->config, NULL, "", NULL) &&
        !find(profile, &profile->credentials, NULL, "", NULL))
        return sv_fail(SV_ERR_INVALID,
                       "AWS_PROFILE is \"%s\", but the AWS config and credentials files have no "
                       "settings for it",
                       profile->name);
    return SV_OK;
}

void sv_profile_free(sv_profile *profile) {
    sv_ini_free(&profile->credentials);
    sv_ini_free(&profile->config);
    sv_arena_free(&profile->arena);
}
