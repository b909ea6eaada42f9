#include "format/tiered/coder.h"

#include <string.h>

#include "format/codec.h"

/* From `width` to `tier_count`. */
#define SETTINGS_BYTES 5
#define MAX_PLAIN_BITS 4

typedef struct header {
    sv_plan plan;
    size_t counts[SV_MAX_TIERS + 1]; /* of each tier's symbols, then of the literals */
} header;

/* Where each part of a stored leaf starts. */
typedef struct parts {
    size_t rest, plain, offsets, codes[SV_MAX_TIERS + 1], end; /* the last codes are the literals */
} parts;

static size_t header_bytes(const sv_plan *plan) {
    size_t size = SETTINGS_BYTES + 1;
    for (size_t t = 0; t < plan->tier_count; t++)
        size += sv_tier_header_bytes(plan->tiers[t].bits);
    return size;
}

static parts first_parts(const sv_plan *plan, size_t count, size_t start) {
    parts at = {.rest = start};
    at.plain = at.rest + count * (plan->width - 1);
    at.offsets = at.plain + plan->plain_bits * sv_plane_bytes(count);
    at.codes[0] = at.offsets + plan->has_offsets * ((count - 1) / SV_GROUP_SYMBOLS + 1);
    return at;
}

static uint8_t parity(const uint8_t *bytes, size_t size) {
    uint8_t sum = 0;
    for (size_t i = 0; i < size; i++)
        sum ^= bytes[i];
    return sum;
}

static void write_header(const sv_plan *plan, const size_t *escapes, uint8_t *out) {
    const uint8_t settings[SETTINGS_BYTES] = {plan->width, plan->rotation, plan->plain_bits,
                                              plan->has_offsets, plan->tier_count};
    memcpy(out, settings, SETTINGS_BYTES);
    size_t at = SETTINGS_BYTES;
    for (size_t t = 0; t < plan->tier_count; t++) {
        const sv_tier *tier = &plan->tiers[t];
        out[at] = tier->bits;
        out[at + 1] = (uint8_t)escapes[t];
        out[at + 2] = (uint8_t)(escapes[t] >> 8);
        memcpy(out + at + 3, tier->palette, sv_palette_size(tier->bits));
        at += sv_tier_header_bytes(tier->bits);
    }
    out[at] = parity(out, at);
}

size_t sv_tiered_split(const sv_plan *plan, const uint8_t *leaf, size_t count, uint8_t *out,
                       uint8_t *symbols) {
    const sv_kernels *kernels = sv_kernels_in_use();
    parts at = first_parts(plan, count, 0);
    memset(symbols + count, 0, SV_GROUP_SYMBOLS);
    kernels->split(leaf, count, plan->width, plan->rotation, out, symbols);
    if (plan->plain_bits)
        kernels->take_plain(symbols, count, plan->plain_bits, out + at.plain);
    if (plan->has_offsets)
        kernels->take_offsets(symbols, count, out + at.offsets);
    return at.codes[0];
}

size_t sv_tiered_encode(const sv_plan *plan, const uint8_t *leaf, size_t size, uint8_t *out) {
    const sv_kernels *kernels = sv_kernels_in_use();
    _Alignas(64) uint8_t symbols[SV_LEAF_BYTES + SV_GROUP_SYMBOLS];
    size_t count = size / plan->width, at = header_bytes(plan), escapes[SV_MAX_TIERS];
    at += sv_tiered_split(plan, leaf, count, out + at, symbols);
    for (size_t t = 0; t < plan->tier_count; t++) {
        size_t end = at + plan->tiers[t].bits * sv_plane_bytes(count);
        if (end >= size)
            return size;
        count = escapes[t] = kernels->encode_tier(symbols, count, &plan->tiers[t], out + at);
        at = end;
    }
    if (at + count >= size)
        return size;
    memcpy(out + at, symbols, count);
    write_header(plan, escapes, out);
    return at + count;
}

static bool read_settings(sv_plan *plan, const uint8_t *stored, size_t size) {
    *plan = (sv_plan){.width = stored[0],
                      .rotation = stored[1],
                      .plain_bits = stored[2],
                      .has_offsets = stored[3],
                      .tier_count = stored[4]};
    return (plan->width == 1 || plan->width == 2 || plan->width == 4 || plan->width == 8) &&
           size % plan->width == 0 && plan->rotation <= 1 && plan->plain_bits <= MAX_PLAIN_BITS &&
           plan->has_offsets <= 1 && plan->tier_count >= 1 && plan->tier_count <= SV_MAX_TIERS;
}

static bool read_header(header *head, const uint8_t *stored, size_t stored_size, size_t size) {
    size_t at = SETTINGS_BYTES;
    if (stored_size <= at || !read_settings(&head->plan, stored, size))
        return false;
    head->counts[0] = size / head->plan.width;
    for (size_t t = 0; t < head->plan.tier_count; t++) {
        sv_tier *tier = &head->plan.tiers[t];
        tier->bits = stored[at];
        if (tier->bits < 1 || tier->bits > SV_MAX_TIER_BITS ||
            at + sv_tier_header_bytes(tier->bits) >= stored_size)
            return false;
        head->counts[t + 1] = stored[at + 1] | (size_t)stored[at + 2] << 8;
        if (head->counts[t + 1] > head->counts[t])
            return false;
        memcpy(tier->palette, stored + at + 3, sv_palette_size(tier->bits));
        at += sv_tier_header_bytes(tier->bits);
    }
    return parity(stored, at + 1) == 0;
}

static parts locate_parts(const header *head) {
    const sv_plan *plan = &head->plan;
    parts at = first_parts(plan, head->counts[0], header_bytes(plan));
    for (size_t t = 0; t < plan->tier_count; t++)
        at.codes[t + 1] = at.codes[t] + plan->tiers[t].bits * sv_plane_bytes(head->counts[t]);
    at.end = at.codes[plan->tier_count] + head->counts[plan->tier_count];
    return at;
}

static bool padding_is_zero(const uint8_t *planes, size_t plane_count, size_t bit_count) {
    for (size_t p = 1; bit_count % 8 && p <= plane_count; p++) {
        if (planes[p * sv_plane_bytes(bit_count) - 1] >> bit_count % 8)
            return false;
    }
    return true;
}

bool sv_tiered_decode(const uint8_t *stored, size_t stored_size, uint8_t *out, size_t size) {
    header head = {0};
    if (!read_header(&head, stored, stored_size, size))
        return false;
    const sv_plan *plan = &head.plan;
    parts at = locate_parts(&head);
    size_t count = head.counts[0], literals = head.counts[plan->tier_count];
    if (at.end != stored_size || !padding_is_zero(stored + at.plain, plan->plain_bits, count))
        return false;

    /* Every tier's symbols end where the array does, so that the one before expands them in place.
     */
    const sv_kernels *kernels = sv_kernels_in_use();
    _Alignas(64) uint8_t symbols[SV_LEAF_BYTES + SV_GROUP_SYMBOLS];
    memcpy(symbols + count - literals, stored + at.codes[plan->tier_count], literals);
    memset(symbols + count, 0, SV_GROUP_SYMBOLS);
    for (size_t t = plan->tier_count; t-- > 0;) {
        const uint8_t *planes = stored + at.codes[t];
        if (!padding_is_zero(planes, plan->tiers[t].bits, head.counts[t]) ||
            !kernels->decode_tier(symbols + count - head.counts[t], head.counts[t], &plan->tiers[t],
                                  planes, head.counts[t + 1]))
            return false;
    }
    if (plan->has_offsets)
        kernels->restore_offsets(symbols, count, stored + at.offsets);
    if (plan->plain_bits)
        kernels->restore_plain(symbols, count, plan->plain_bits, stored + at.plain);
    kernels->join(out, count, plan->width, plan->rotation, stored + at.rest, symbols);
    return true;
}
