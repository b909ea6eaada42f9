#include "recovery/layout/rule.h"

#include <string.h>
#include <strings.h>

#include "format/memory.h"

#define BLANKS " \t"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

typedef struct word {
    const char *text;
    int size;
} word;

static const char *const over_names[] = {"pp", "ep", "tp", "dp"};
static const char *const order_names[] = {"contiguous", "per_head", "grouped"};

const char *sv_over_name(sv_over over) {
    return over_names[over];
}

size_t sv_split_segment_count(const sv_split *cut) {
    return cut->fused.count == 1 ? cut->fused.items[0] : SV_MAX(cut->fused.count, 1);
}

static bool take(const char **at, char wanted) {
    *at += strspn(*at, BLANKS);
    if (**at != wanted)
        return false;
    ++*at;
    return true;
}

static word take_word(const char **at) {
    *at += strspn(*at, BLANKS);
    word found = {*at, (int)strspn(*at, LETTERS)};
    *at += found.size;
    return found;
}

static bool is(word found, const char *name) {
    return strlen(name) == (size_t)found.size && !strncasecmp(found.text, name, strlen(name));
}

static sv_status expected(const char *what, const char *at) {
    at += strspn(at, BLANKS);
    if (!*at)
        return sv_fail(SV_ERR_INVALID, "expected %s at the end", what);
    return sv_fail(SV_ERR_INVALID, "expected %s at \"%.40s\"", what, at);
}

static sv_status take_number(const char **at, uint64_t low, uint64_t high, uint64_t *number) {
    *at += strspn(*at, BLANKS);
    if (**at < '0' || **at > '9')
        return expected("a number", *at);
    char *end;
    *number = strtoull(*at, &end, 10);
    if (*number < low || *number > high)
        return sv_fail(SV_ERR_INVALID, "%.*s is not between %ju and %ju", (int)(end - *at), *at,
                       (uintmax_t)low, (uintmax_t)high);
    *at = end;
    return SV_OK;
}

static sv_status take_signed(const char **at, uint64_t high, int64_t *number) {
    bool negative = take(at, '-');
    uint64_t magnitude;
    SV_TRY(take_number(at, 0, high, &magnitude));
    *number = negative ? -(int64_t)magnitude : (int64_t)magnitude;
    return SV_OK;
}

static sv_status take_equals(const char **at, word key, bool repeated) {
    if (repeated)
        return sv_fail(SV_ERR_INVALID, "%.*s is given twice", key.size, key.text);
    return take(at, '=') ? SV_OK : expected("=", *at);
}

static sv_status take_value(const char **at, word key, uint64_t high, uint64_t *number) {
    SV_TRY(take_equals(at, key, *number != 0));
    return take_number(at, 1, high, number);
}

static sv_status take_list(const char **at, word key, sv_numbers *list) {
    SV_TRY(take_equals(at, key, list->count != 0));
    do {
        if (list->count == SV_RULE_MAX_LIST)
            return sv_fail(SV_ERR_INVALID, "a list has at most %d numbers", SV_RULE_MAX_LIST);
        SV_TRY(
            take_number(at, 0, SV_RULE_MAX_LENGTH / SV_RULE_MAX_LIST, &list->items[list->count]));
        list->count++;
    } while (take(at, ':'));
    return SV_OK;
}

static sv_status take_order(const char **at, word key, bool *given, sv_order *order) {
    SV_TRY(take_equals(at, key, *given));
    *given = true;
    word name = take_word(at);
    for (size_t i = 0; i < SV_COUNT_OF(order_names); i++) {
        *order = (sv_order)i;
        if (is(name, order_names[i]))
            return SV_OK;
    }
    return expected("contiguous, per_head or grouped", name.text);
}

static sv_status set_share(sv_split *cut, sv_share share) {
    if (cut->share != SV_SHARE_EVEN)
        return sv_fail(SV_ERR_INVALID, "give one of balanced, ceil and sizes=, once");
    cut->share = share;
    return SV_OK;
}

static sv_status take_split_option(const char **at, sv_split *cut) {
    word key = take_word(at);
    if (is(key, "balanced"))
        return set_share(cut, SV_SHARE_BALANCED);
    if (is(key, "ceil"))
        return set_share(cut, SV_SHARE_CEIL);
    if (is(key, "sizes")) {
        SV_TRY(set_share(cut, SV_SHARE_SIZES));
        return take_list(at, key, &cut->sizes);
    }
    if (is(key, "pad"))
        return take_value(at, key, UINT32_MAX, &cut->pad);
    if (is(key, "size"))
        return take_value(at, key, SV_RULE_MAX_LENGTH, &cut->size);
    if (is(key, "heads"))
        return take_value(at, key, SV_RULE_MAX_COUNT, &cut->heads);
    if (is(key, "fused"))
        return take_list(at, key, &cut->fused);
    if (is(key, "local"))
        return take_list(at, key, &cut->local);
    return expected("balanced, ceil, sizes=, pad=, size=, heads=, fused= or local=", key.text);
}

static sv_status check_split(const sv_split *cut) {
    size_t segments = sv_split_segment_count(cut);
    if (segments < 1 || segments > SV_RULE_MAX_LIST)
        return sv_fail(SV_ERR_INVALID, "fused= needs 1 to %d segments", SV_RULE_MAX_LIST);
    if (cut->pad && (cut->share != SV_SHARE_EVEN || cut->heads))
        return sv_fail(SV_ERR_INVALID, "pad= makes equal parts, so it cannot go with balanced, "
                                       "ceil, sizes= or heads=");
    bool seen[SV_RULE_MAX_LIST] = {0};
    for (size_t i = 0; i < cut->local.count; i++) {
        uint64_t segment = cut->local.items[i];
        if (cut->local.count != segments || segment >= segments || seen[segment])
            return sv_fail(SV_ERR_INVALID, "local= must list the segments 0 to %zu once each",
                           segments - 1);
        seen[segment] = true;
    }
    return SV_OK;
}

static sv_status take_qkv_options(const char **at, sv_split *cut) {
    bool has_order = false, has_local = false;
    while (take(at, ',')) {
        word key = take_word(at);
        if (is(key, "heads"))
            SV_TRY(take_value(at, key, SV_RULE_MAX_COUNT, &cut->heads));
        else if (is(key, "kv"))
            SV_TRY(take_value(at, key, SV_RULE_MAX_COUNT, &cut->kv_heads));
        else if (is(key, "order"))
            SV_TRY(take_order(at, key, &has_order, &cut->order));
        else if (is(key, "local"))
            SV_TRY(take_order(at, key, &has_local, &cut->local_order));
        else
            return expected("heads=, kv=, order= or local=", key.text);
    }
    if (!has_local)
        cut->local_order = cut->order;
    return SV_OK;
}

static sv_status check_qkv(sv_split *cut) {
    if (!cut->heads)
        return sv_fail(SV_ERR_INVALID, "qkv needs heads=");
    if (!cut->kv_heads)
        cut->kv_heads = cut->heads;
    if (cut->heads % cut->kv_heads)
        return sv_fail(SV_ERR_INVALID, "heads=%ju is not a multiple of kv=%ju",
                       (uintmax_t)cut->heads, (uintmax_t)cut->kv_heads);
    bool per_head = cut->order == SV_ORDER_PER_HEAD || cut->local_order == SV_ORDER_PER_HEAD;
    if (per_head && cut->heads != cut->kv_heads)
        return sv_fail(SV_ERR_INVALID, "per_head needs a KV head for each head. Use grouped");
    return SV_OK;
}

static sv_status take_close(const char **at) {
    return take(at, ')') ? SV_OK : expected("a comma or )", *at);
}

static sv_status take_cut(const char **at, sv_over over, bool qkv, sv_rule *rule) {
    sv_split *cut = &rule->cuts[over];
    if (cut->present)
        return sv_fail(SV_ERR_INVALID, "two clauses split over %s", over_names[over]);
    cut->present = true;
    cut->qkv = qkv;
    SV_TRY(take_signed(at, SV_MAX_DIMS, &cut->axis));
    if (qkv)
        SV_TRY(take_qkv_options(at, cut));
    while (take(at, ','))
        SV_TRY(take_split_option(at, cut));
    SV_TRY(take_close(at));
    return qkv ? check_qkv(cut) : check_split(cut);
}

/* pp(first), pp(last), pp(first, last), or pp(AXIS[, size=N]) for stacked layers. */
static sv_status take_stages(const char **at, sv_rule *rule) {
    const char *ahead = *at;
    if (!take_word(&ahead).size) {
        SV_TRY(take_cut(at, SV_OVER_PP, false, rule));
        const sv_split *cut = &rule->cuts[SV_OVER_PP];
        if (cut->share != SV_SHARE_EVEN || cut->pad || cut->heads || cut->fused.count)
            return sv_fail(SV_ERR_INVALID, "pp takes only size=: the grid has the stages' sizes");
        return SV_OK;
    }
    do {
        word stage = take_word(at);
        if (!is(stage, "first") && !is(stage, "last"))
            return expected("first or last", stage.text);
        *(is(stage, "first") ? &rule->first_stage : &rule->last_stage) = true;
    } while (take(at, ','));
    return take_close(at);
}

static sv_status take_numbering(const char **at, word name, int64_t usual, sv_numbering *number) {
    if (number->present)
        return sv_fail(SV_ERR_INVALID, "%.*s is given twice", name.size, name.text);
    *number = (sv_numbering){.present = true, .at = usual};
    if (!take(at, '(') || take(at, ')'))
        return SV_OK;
    bool has_at = false;
    do {
        word key = take_word(at);
        if (is(key, "of")) {
            SV_TRY(take_value(at, key, SV_RULE_MAX_COUNT, &number->total));
        } else if (is(key, "at")) {
            SV_TRY(take_equals(at, key, has_at));
            SV_TRY(take_signed(at, SV_MAX_NAME_BYTES, &number->at));
            has_at = true;
        } else {
            return expected("of= or at=", key.text);
        }
    } while (take(at, ','));
    return take_close(at);
}

static sv_status take_clause(const char **at, sv_rule *rule) {
    word name = take_word(at);
    if (is(name, "layer"))
        return take_numbering(at, name, 0, &rule->layer);
    if (is(name, "expert"))
        return take_numbering(at, name, -1, &rule->expert);
    bool qkv = is(name, "qkv");
    for (sv_over over = 0; over < SV_OVER_COUNT; over++) {
        if (qkv ? over != SV_OVER_TP : !is(name, over_names[over]))
            continue;
        if (!take(at, '('))
            return expected("(", *at);
        return over == SV_OVER_PP ? take_stages(at, rule) : take_cut(at, over, qkv, rule);
    }
    return expected("tp, qkv, ep, dp, pp, layer, expert or replicated", name.text);
}

static sv_status take_clauses(const char *at, sv_rule *rule) {
    bool replicated = false;
    while (at[strspn(at, BLANKS)]) {
        const char *ahead = at;
        if (is(take_word(&ahead), "replicated")) {
            replicated = true;
            at = ahead;
        } else {
            SV_TRY(take_clause(&at, rule));
        }
        (void)take(&at, ',');
    }
    for (sv_over over = 0; over < SV_OVER_COUNT; over++)
        if (replicated && rule->cuts[over].present)
            return sv_fail(SV_ERR_INVALID, "it is both replicated and split");
    bool on_end_stage = rule->first_stage || rule->last_stage;
    if (on_end_stage + rule->layer.present + rule->cuts[SV_OVER_PP].present > 1)
        return sv_fail(SV_ERR_INVALID, "two clauses choose the pipeline stage");
    if (rule->expert.present && rule->cuts[SV_OVER_EP].present)
        return sv_fail(SV_ERR_INVALID, "experts are either named (expert) or stacked (ep)");
    return SV_OK;
}

sv_status sv_rule_parse(const char *text, sv_rule *rule) {
    memset(rule, 0, sizeof *rule);
    if (!text)
        return SV_OK;
    if (strnlen(text, SV_MAX_RULE_BYTES + 1) > SV_MAX_RULE_BYTES)
        return sv_fail(SV_ERR_INVALID, "a rule has at most %d bytes", SV_MAX_RULE_BYTES);
    sv_status status = take_clauses(text, rule);
    return status == SV_OK ? SV_OK : sv_fail_within(status, "rule \"%.200s\"", text);
}
