#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "format/memory.h"
#include "format/text.h"
#include "recovery/layout/rule.h"

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* Every name is tried against every line. */
#define MAX_LINES 4096

struct sv_rules {
    sv_arena arena;
    SV_ARRAY(sv_rules_line) lines;
};

static void cut_comment_and_blanks(char *line) {
    char *end = line;
    for (char *at = line; *at; at++) {
        if (*at == '#' && (at == line || strchr(BLANKS, at[-1])))
            break;
        if (!strchr(BLANKS, *at))
            end = at + 1;
    }
    *end = 0;
}

static sv_status add_line(sv_rules *rules, sv_rules_line line, char *text) {
    cut_comment_and_blanks(text);
    text += strspn(text, BLANKS);
    if (!*text)
        return SV_OK;
    char *gap = text + strcspn(text, BLANKS);
    if (!*gap)
        return sv_fail(SV_ERR_INVALID,
                       "\"%.200s\" has no rule after it. A line is a glob, a space and a rule, "
                       "as in: *.up_proj.weight tp(0)",
                       text);
    *gap++ = 0;
    line.glob = text;
    line.rule = gap + strspn(gap, BLANKS);
    sv_rule rule;
    SV_TRY(sv_rule_parse(line.rule, &rule));
    if (rules->lines.count == MAX_LINES)
        return sv_fail(SV_ERR_INVALID, "more than %d rules. One glob can cover all layers",
                       MAX_LINES);
    return SV_PUSH(&rules->lines, line);
}

static sv_status add_lines(sv_rules *rules, const char *text, size_t size, const char *origin) {
    if (size > SV_MAX_RULES_BYTES)
        return sv_fail(SV_ERR_INVALID, "%s: rules have at most %d bytes", origin,
                       SV_MAX_RULES_BYTES);
    sv_rules_line line = {.origin = sv_arena_text(&rules->arena, origin)};
    char *at = sv_arena_copy(&rules->arena, text, size);
    if (!line.origin || !at)
        return SV_ERR_NO_MEMORY;
    const char *end = at + size;
    if (!strncmp(at, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        at += strlen(BYTE_ORDER_MARK);
    while (at < end) {
        line.number++;
        char *stop = at + strcspn(at, "\r\n");
        char *next = stop + (stop[0] == '\r' && stop[1] == '\n' ? 2 : 1);
        bool has_nul = !*stop && stop != end;
        *stop = 0;
        sv_status status = has_nul || !sv_text_is_utf8(at, (size_t)(stop - at))
                               ? sv_fail(SV_ERR_INVALID, "not UTF-8 text. Save the file as UTF-8")
                               : add_line(rules, line, at);
        if (status != SV_OK)
            return sv_fail_within(status, "%s, line %zu", origin, line.number);
        at = next;
    }
    return SV_OK;
}

sv_status sv_rules_parse(const char *text, size_t size, const char *origin, sv_rules **rules) {
    *rules = calloc(1, sizeof **rules);
    if (!*rules)
        return sv_fail_memory();
    sv_status status = add_lines(*rules, size ? text : "", size, origin ? origin : "rules");
    if (status != SV_OK) {
        sv_rules_free(*rules);
        *rules = NULL;
    }
    return status;
}

sv_status sv_rules_read(const char *path, sv_rules **rules) {
    *rules = NULL;
    char *text = malloc(SV_MAX_RULES_BYTES + 1);
    if (!text)
        return sv_fail_memory();
    FILE *file = fopen(path, "rbe");
    size_t size = file ? fread(text, 1, SV_MAX_RULES_BYTES + 1, file) : 0;
    int number = errno;
    sv_status status = !file || ferror(file)
                           ? sv_fail_errno(number, "cannot read the rules file %s", path)
                           : sv_rules_parse(text, size, path, rules);
    if (file)
        (void)fclose(file);
    free(text);
    return status;
}

size_t sv_rules_count(const sv_rules *rules) {
    return rules ? rules->lines.count : 0;
}

const sv_rules_line *sv_rules_at(const sv_rules *rules, size_t index) {
    return &rules->lines.items[index];
}

size_t sv_rules_match(const sv_rules *rules, const char *name) {
    size_t index = 0;
    while (index < sv_rules_count(rules) && fnmatch(sv_rules_at(rules, index)->glob, name, 0))
        index++;
    return index;
}

const char *sv_rules_find(const sv_rules *rules, const char *name) {
    size_t index = sv_rules_match(rules, name);
    return index < sv_rules_count(rules) ? sv_rules_at(rules, index)->rule : NULL;
}

void sv_rules_free(sv_rules *rules) {
    if (!rules)
        return;
    sv_arena_free(&rules->arena);
    free(rules->lines.items);
    free(rules);
}
