#include "recovery/layout/axis.h"

/* This rank's place along one degree. */
typedef struct place {
    const char *name;
    uint64_t degree, rank;
} place;

static place place_of(const sv_grid *grid, sv_over over) {
    return (place){sv_over_name(over), sv_grid_degree(grid, over), sv_grid_coordinate(grid, over)};
}

/* Spans that continue each other are joined, unless some are shared: replicas must be equal boxes,
 * and what a shared span touches differs from rank to rank. */
static sv_status append(sv_axis *axis, sv_range range) {
    sv_span span = {range.start, axis->length, range.count};
    axis->length += range.count;
    if (!span.count)
        return SV_OK;
    sv_span *last = axis->spans.count ? &axis->spans.items[axis->spans.count - 1] : NULL;
    if (!last || axis->shared || last->logical + last->count != span.logical ||
        last->local + last->count != span.local)
        return SV_PUSH(&axis->spans, span);
    last->count += span.count;
    return SV_OK;
}

static uint64_t sum_of(const uint64_t *numbers, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += numbers[i];
    return sum;
}

static sv_range window(uint64_t total, uint64_t width, uint64_t rank) {
    uint64_t start = SV_MIN(total, width * rank);
    return (sv_range){start, SV_MIN(width, total - start)};
}

static sv_status listed_share(const sv_numbers *sizes, place at, uint64_t total, sv_range *range) {
    if (sizes->count != at.degree)
        return sv_fail(SV_ERR_INVALID, "sizes= lists %zu parts, but %s is %ju", sizes->count,
                       at.name, (uintmax_t)at.degree);
    if (sum_of(sizes->items, sizes->count) != total)
        return sv_fail(SV_ERR_INVALID, "sizes= adds up to %ju, not %ju",
                       (uintmax_t)sum_of(sizes->items, sizes->count), (uintmax_t)total);
    *range = (sv_range){sum_of(sizes->items, at.rank), sizes->items[at.rank]};
    return SV_OK;
}

/* Ranks share a head when there are fewer heads than ranks. */
static sv_status share_heads(uint64_t heads, const char *kind, place at, sv_range *range) {
    if (heads % at.degree && at.degree % heads)
        return sv_fail(SV_ERR_INVALID, "%ju %s cannot be spread evenly over %s %ju",
                       (uintmax_t)heads, kind, at.name, (uintmax_t)at.degree);
    *range = (sv_range){at.rank * heads / at.degree, SV_MAX(heads / at.degree, 1)};
    return SV_OK;
}

static sv_status share(const sv_split *cut, place at, uint64_t total, sv_range *range) {
    *range = (sv_range){0, total};
    if (at.degree == 1)
        return SV_OK;
    if (cut->share == SV_SHARE_SIZES)
        return listed_share(&cut->sizes, at, total, range);
    if (cut->share == SV_SHARE_EVEN && cut->heads)
        return share_heads(cut->heads, "heads", at, range);
    if (cut->share == SV_SHARE_EVEN && total % at.degree)
        return sv_fail(SV_ERR_INVALID,
                       "%s %ju does not divide %ju. For an uneven split add balanced, ceil or pad=",
                       at.name, (uintmax_t)at.degree, (uintmax_t)total);
    *range = cut->share == SV_SHARE_CEIL
                 ? window(total, (total + at.degree - 1) / at.degree, at.rank)
                 : sv_balanced_range(total, at.degree, at.rank);
    return SV_OK;
}

static sv_status cut_segment(const sv_split *cut, place at, sv_range segment, sv_axis *axis) {
    if (cut->pad) {
        uint64_t multiple = cut->pad * at.degree;
        uint64_t width = (segment.count + multiple - 1) / multiple * cut->pad;
        sv_range real = window(segment.count, width, at.rank);
        SV_TRY(append(axis, (sv_range){segment.start + real.start, real.count}));
        axis->length += width - real.count;
        return SV_OK;
    }
    if (cut->heads && segment.count % cut->heads)
        return sv_fail(SV_ERR_INVALID, "%ju is not a multiple of heads=%ju",
                       (uintmax_t)segment.count, (uintmax_t)cut->heads);
    uint64_t unit = cut->heads ? segment.count / cut->heads : 1;
    sv_range units;
    SV_TRY(share(cut, at, cut->heads ? cut->heads : segment.count, &units));
    return append(axis, (sv_range){segment.start + units.start * unit, units.count * unit});
}

static sv_status cut_segments(const sv_split *cut, place at, uint64_t length, sv_axis *axis) {
    size_t count = sv_split_segment_count(cut);
    bool listed = cut->fused.count > 1;
    if (listed && sum_of(cut->fused.items, count) != length)
        return sv_fail(SV_ERR_INVALID, "fused= adds up to %ju, not %ju",
                       (uintmax_t)sum_of(cut->fused.items, count), (uintmax_t)length);
    if (!listed && length % count)
        return sv_fail(SV_ERR_INVALID, "%ju is not %zu equal segments", (uintmax_t)length, count);
    axis->shared = cut->share == SV_SHARE_EVEN && cut->heads && cut->heads < at.degree;
    for (size_t i = 0; i < count; i++) {
        size_t index = cut->local.count ? cut->local.items[i] : i;
        sv_range segment =
            listed ? (sv_range){sum_of(cut->fused.items, index), cut->fused.items[index]}
                   : sv_balanced_range(length, count, index);
        SV_TRY(cut_segment(cut, at, segment, axis));
    }
    return SV_OK;
}

typedef enum head_kind { QUERY, KEY, VALUE } head_kind;

/* Appends heads of one kind. Per-head order is grouped order with groups of one. */
static sv_status append_heads(const sv_split *cut, head_kind kind, sv_range heads,
                              uint64_t head_size, sv_axis *axis) {
    uint64_t group = cut->heads / cut->kv_heads;
    for (uint64_t head = heads.start; head < heads.start + heads.count; head++) {
        uint64_t slot;
        if (cut->order == SV_ORDER_CONTIGUOUS)
            slot = kind == QUERY ? head : cut->heads + (kind - KEY) * cut->kv_heads + head;
        else
            slot =
                kind == QUERY ? head + head / group * 2 : head * (group + 2) + group + kind - KEY;
        SV_TRY(append(axis, (sv_range){slot * head_size, head_size}));
    }
    return SV_OK;
}

static sv_status held_heads(const sv_split *cut, place at, sv_range *queries, sv_range *kv) {
    if (cut->heads % at.degree)
        return sv_fail(SV_ERR_INVALID, "%s %ju does not divide %ju attention heads", at.name,
                       (uintmax_t)at.degree, (uintmax_t)cut->heads);
    *queries = sv_balanced_range(cut->heads, at.degree, at.rank);
    return share_heads(cut->kv_heads, "KV heads", at, kv);
}

static sv_status cut_qkv(const sv_split *cut, place at, uint64_t length, sv_axis *axis) {
    uint64_t slots = cut->heads + 2 * cut->kv_heads;
    if (length % slots)
        return sv_fail(SV_ERR_INVALID, "%ju is not a multiple of %ju heads and twice %ju KV heads",
                       (uintmax_t)length, (uintmax_t)cut->heads, (uintmax_t)cut->kv_heads);
    sv_range queries, kv;
    SV_TRY(held_heads(cut, at, &queries, &kv));
    axis->shared = cut->kv_heads < at.degree;
    uint64_t groups = cut->local_order == SV_ORDER_CONTIGUOUS ? 1 : kv.count;
    for (uint64_t group = 0; group < groups; group++) {
        for (head_kind kind = QUERY; kind <= VALUE; kind++) {
            sv_range all = kind == QUERY ? queries : kv;
            sv_range some = {all.start + group * (all.count / groups), all.count / groups};
            SV_TRY(append_heads(cut, kind, some, length / slots, axis));
        }
    }
    return SV_OK;
}

static sv_status cut_layers(const sv_grid *grid, uint64_t length, sv_axis *axis) {
    sv_range runs[SV_MAX_VIRTUAL_STAGES];
    SV_TRY(sv_grid_runs(grid, length, runs));
    for (uint32_t i = 0; i < grid->virtual_stages; i++)
        SV_TRY(append(axis, runs[i]));
    return SV_OK;
}

sv_status sv_axis_cut(const sv_split *cut, const sv_grid *grid, sv_over over, uint64_t length,
                      sv_axis *axis) {
    if (cut->size && cut->size != length)
        return sv_fail(SV_ERR_INVALID, "its length is %ju, but the rule says size=%ju",
                       (uintmax_t)length, (uintmax_t)cut->size);
    if (over == SV_OVER_PP)
        return cut_layers(grid, length, axis);
    return (cut->qkv ? cut_qkv : cut_segments)(cut, place_of(grid, over), length, axis);
}

sv_status sv_axis_whole_length(const sv_split *cut, const sv_grid *grid, sv_over over,
                               uint64_t local_length, uint64_t *length) {
    place at = place_of(grid, over);
    bool uneven = over == SV_OVER_PP || cut->share != SV_SHARE_EVEN;
    uint64_t held = 1, all = at.degree; /* this rank has `held` of `all` equal units */
    sv_range heads, kv;
    *length =
        cut->fused.count > 1 && !cut->size ? sum_of(cut->fused.items, cut->fused.count) : cut->size;
    if (*length)
        return SV_OK;
    if (cut->qkv) {
        SV_TRY(held_heads(cut, at, &heads, &kv));
        held = heads.count + 2 * kv.count;
        all = cut->heads + 2 * cut->kv_heads;
    } else if (cut->heads || cut->share == SV_SHARE_SIZES) {
        all = cut->heads ? cut->heads : sum_of(cut->sizes.items, cut->sizes.count);
        SV_TRY(share(cut, at, all, &heads));
        held = heads.count;
    } else if (cut->pad || (uneven && at.degree > 1)) {
        held = 0;
    }
    if (!held)
        return sv_fail(SV_ERR_INVALID, "a padded or uneven part does not tell the whole length. "
                                       "Add it to the rule, as in size=50257");
    if (local_length % held || __builtin_mul_overflow(local_length / held, all, length))
        return sv_fail(SV_ERR_INVALID, "a local length of %ju does not fit the rule",
                       (uintmax_t)local_length);
    return SV_OK;
}
