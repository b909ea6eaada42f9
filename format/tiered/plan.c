#include "format/tiered/plan.h"

#include "format/codec.h"
#include "format/floats.h"
#include "format/memory.h"
#include "format/tiered/coder.h"

/* Fewer symbols would not pay for a header. */
#define MIN_SYMBOLS 256
#define MAX_SAMPLES 1024
#define SIGN_SAMPLES 32
/* Symbols beyond this rank are left as literals. */
#define MAX_RANKED 48
#define MAX_PALETTE ((1 << SV_MAX_TIER_BITS) - 1)
/* Prices are in these parts of a bit, as integers so that every processor plans alike. */
#define BIT 32
#define BYTE (8 * BIT)
/* For each symbol: what a pass over the symbols must save to be worth its time. */
#define PASS_PRICE 1
/* With fewer symbols, trying offsets takes more time than their few bytes are worth. */
#define OFFSETS_MIN_SYMBOLS 2049

typedef struct ranking {
    size_t count;                              /* of the symbols seen; unseen ones follow them */
    uint8_t symbols[MAX_RANKED + MAX_PALETTE]; /* the commonest first */
    uint32_t from[MAX_RANKED + MAX_PALETTE];   /* how many of the leaf's have this rank or later */
} ranking;

/* Returns the number of samples. An odd stride visits every column of most matrices. */
static size_t sample(const uint8_t *symbols, size_t count, uint16_t *counts) {
    size_t stride = SV_MAX(count / MAX_SAMPLES, 6) | 1, samples = 0;
    for (size_t i = 0; i < count; i += stride, samples++)
        counts[symbols[i]]++;
    return samples;
}

/* Returns how many symbols were seen, and the commonest MAX_RANKED of them in order. */
static size_t sort_seen(const uint16_t *counts, uint8_t *sorted) {
    size_t seen = 0;
    for (unsigned first = 0; first < 256; first += 8) {
        static const uint16_t none[8];
        if (memcmp(counts + first, none, sizeof none) == 0)
            continue;
        for (unsigned symbol = first; symbol < first + 8; symbol++) {
            if (!counts[symbol])
                continue;
            size_t at = SV_MIN(seen, MAX_RANKED);
            for (; at > 0 && counts[sorted[at - 1]] < counts[symbol]; at--)
                sorted[at] = sorted[at - 1];
            sorted[at] = (uint8_t)symbol;
            seen++;
        }
    }
    return seen;
}

static void rank_symbols(ranking *ranks, const uint8_t *symbols, size_t count) {
    uint16_t counts[256] = {0};
    size_t left = sample(symbols, count, counts);
    size_t scale = (count << 16) / left;
    size_t seen = sort_seen(counts, ranks->symbols);
    ranks->count = SV_MIN(seen, MAX_RANKED);
    bool listed[256] = {0};
    uint8_t unseen = ranks->symbols[0];
    for (size_t rank = 0; rank < ranks->count + MAX_PALETTE; rank++) {
        if (rank >= ranks->count) {
            /* Exponents trail off below the commonest, so the ones a sample misses lie there. */
            while (listed[unseen])
                unseen--;
            ranks->symbols[rank] = unseen;
        }
        listed[ranks->symbols[rank]] = true;
        ranks->from[rank] = (uint32_t)(left * scale >> 16);
        left -= counts[ranks->symbols[rank]];
    }
}

/* Gives `plan` the cheapest tiers for these symbols, and returns their price. */
static uint32_t choose_tiers(sv_plan *plan, const uint8_t *symbols, size_t count) {
    ranking ranks = {0};
    rank_symbols(&ranks, symbols, count);
    uint32_t price[MAX_RANKED + MAX_PALETTE] = {0}; /* of all symbols from this rank on */
    uint8_t best_bits[MAX_RANKED + MAX_PALETTE] = {0};
    for (size_t rank = ranks.count + MAX_PALETTE; rank-- > ranks.count;)
        price[rank] = BYTE * ranks.from[rank];
    for (size_t rank = ranks.count; rank-- > 0;) {
        /* The low bits carry the tier's width, 0 for literals, so that one minimum finds both. */
        uint32_t best = BYTE * ranks.from[rank] << 3;
        for (uint32_t bits = 1; bits <= SV_MAX_TIER_BITS; bits++) {
            uint32_t tier = ranks.from[rank] * (bits * BIT + PASS_PRICE) +
                            BYTE * (uint32_t)sv_tier_header_bytes(bits) +
                            price[rank + sv_palette_size(bits)];
            best = SV_MIN(best, tier << 3 | bits);
        }
        price[rank] = best >> 3;
        best_bits[rank] = best & 7;
    }
    size_t rank = 0;
    for (plan->tier_count = 0; plan->tier_count < SV_MAX_TIERS && best_bits[rank];) {
        sv_tier *tier = &plan->tiers[plan->tier_count++];
        tier->bits = best_bits[rank];
        memcpy(tier->palette, ranks.symbols + rank, MAX_PALETTE);
        rank += sv_palette_size(tier->bits);
    }
    return price[0] - price[rank] + BYTE * ranks.from[rank];
}

static bool has_both_signs(const uint8_t *leaf, size_t count, size_t width) {
    uint8_t differences = 0;
    for (size_t i = 0; i < count; i += count / SIGN_SAMPLES | 1)
        differences |= leaf[i * width + width - 1] ^ leaf[width - 1];
    return differences >> 7;
}

static sv_plan split_for(sv_dtype dtype, const uint8_t *leaf, size_t size) {
    if (!sv_is_float(dtype) || dtype == SV_F8_E8M0)
        return (sv_plan){.width = 1};
    dtype = sv_real_dtype(dtype);
    sv_plan plan = {.width = (uint8_t)sv_dtype_size(dtype)};
    plan.rotation = has_both_signs(leaf, size / plan.width, plan.width);
    if (dtype == SV_F8_E4M3 || dtype == SV_F8_E4M3FNUZ)
        plan.plain_bits = 3 + plan.rotation;
    else if (dtype == SV_F16 || plan.width == 1)
        plan.plain_bits = 2 + plan.rotation;
    return plan;
}

size_t sv_plan_make(sv_plan *plan, sv_dtype dtype, const uint8_t *leaf, size_t size,
                    uint8_t *scratch) {
    *plan = split_for(dtype, leaf, size);
    size_t count = size / plan->width;
    if (count < MIN_SYMBOLS || size % plan->width)
        return SIZE_MAX;
    _Alignas(64) uint8_t symbols[SV_LEAF_BYTES + SV_GROUP_SYMBOLS];
    size_t fixed = sv_tiered_split(plan, leaf, count, scratch, symbols);
    uint32_t price = choose_tiers(plan, symbols, count);
    if (sv_is_float(dtype) && count >= OFFSETS_MIN_SYMBOLS) {
        sv_plan centred = *plan;
        centred.has_offsets = 1;
        sv_kernels_in_use()->take_offsets(symbols, count, scratch);
        uint32_t centred_price = choose_tiers(&centred, symbols, count) +
                                 (uint32_t)count * (BYTE / SV_GROUP_SYMBOLS + PASS_PRICE);
        if (centred_price < price) {
            *plan = centred;
            price = centred_price;
        }
    }
    return plan->tier_count ? fixed + price / BYTE : SIZE_MAX;
}
