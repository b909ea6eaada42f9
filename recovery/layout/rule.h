/* A tensor's rule, parsed. The grammar is in <stepvault/layout.h>. */
#ifndef SV_RECOVERY_LAYOUT_RULE_H
#define SV_RECOVERY_LAYOUT_RULE_H

#include <stepvault/layout.h>

#define SV_RULE_MAX_LIST 128
#define SV_RULE_MAX_COUNT 65536 /* of heads, layers or experts */
#define SV_RULE_MAX_LENGTH (UINT64_C(1) << 60)

/* Cuts apply in this order, each to what the last one left. */
typedef enum sv_over { SV_OVER_PP, SV_OVER_EP, SV_OVER_TP, SV_OVER_DP, SV_OVER_COUNT } sv_over;
typedef enum sv_share { SV_SHARE_EVEN, SV_SHARE_BALANCED, SV_SHARE_CEIL, SV_SHARE_SIZES } sv_share;
typedef enum sv_order { SV_ORDER_CONTIGUOUS, SV_ORDER_PER_HEAD, SV_ORDER_GROUPED } sv_order;

typedef struct sv_numbers {
    size_t count;
    uint64_t items[SV_RULE_MAX_LIST];
} sv_numbers;

/* Numbers that were not given are 0. */
typedef struct sv_split {
    bool present, qkv;
    int64_t axis;
    sv_share share;
    uint64_t pad, size, heads, kv_heads;
    sv_order order, local_order;
    sv_numbers sizes;
    sv_numbers fused; /* one number counts equal segments; several are their lengths */
    sv_numbers local; /* the segments in their order in memory */
} sv_split;

/* A layer or expert whose number is in the tensor's name. */
typedef struct sv_numbering {
    bool present;
    uint64_t total;
    int64_t at; /* which of the name's numbers; negative counts from the end */
} sv_numbering;

typedef struct sv_rule {
    sv_split cuts[SV_OVER_COUNT];
    sv_numbering layer, expert;
    bool first_stage, last_stage;
} sv_rule;

/* `text` may be NULL. */
sv_status sv_rule_parse(const char *text, sv_rule *rule);
const char *sv_over_name(sv_over over);
size_t sv_split_segment_count(const sv_split *cut);

/* Which line of a rules file matches, for callers that report the lines that never did. */
size_t sv_rules_count(const sv_rules *rules);
/* sv_rules_count if none matches. */
size_t sv_rules_match(const sv_rules *rules, const char *name);

typedef struct sv_rules_line {
    const char *origin;
    size_t number;
    const char *glob, *rule;
} sv_rules_line;

const sv_rules_line *sv_rules_at(const sv_rules *rules, size_t index);

#endif
