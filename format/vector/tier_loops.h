/* The tiered codec's loops. See loops.h. */
#ifndef SV_FORMAT_VECTOR_TIER_LOOPS_H
#define SV_FORMAT_VECTOR_TIER_LOOPS_H

/* Calls `step` with a constant last argument, one of the four given. */
#define SPECIALISE(step, value, a, b, c, d, ...)                                                   \
    ((value) == (a)   ? step(__VA_ARGS__, a)                                                       \
     : (value) == (b) ? step(__VA_ARGS__, b)                                                       \
     : (value) == (c) ? step(__VA_ARGS__, c)                                                       \
                      : step(__VA_ARGS__, d))
#define FOR_WIDTH(step, width, ...) SPECIALISE(step, width, 1, 2, 4, 8, __VA_ARGS__)
#define FOR_BITS(step, bits, ...) SPECIALISE(step, bits, 1, 2, 3, 4, __VA_ARGS__)

/* Stored leaves follow one another in I/O buffers, which are seldom in any cache. So the tiers'
 * loops, which leave memory idle, fetch for the next leaf, and so does join. */
#define NEARBY 2048
#define NEXT_LEAF 32768

STEP void prefetch(const uint8_t *at, size_t size) {
    UNROLL
    for (size_t line = 0; line < size; line += 64)
        __builtin_prefetch(at + line);
}

STEP void split_width(const uint8_t *elements, size_t count, unsigned rotation, uint8_t *rest,
                      uint8_t *symbols, size_t width) {
    size_t i = 0;
    for (; width < 8 && i + LANES <= count; i += LANES) {
        const uint8_t *from = elements + i * width;
        uint8_t *to = rest + i * (width - 1);
        prefetch(from + NEARBY, LANES * width);
        prefetch(to + NEARBY, LANES * (width - 1));
        store(symbols + i, width == 1   ? rotate_left(load(from), 1, rotation)
                           : width == 2 ? split16(from, rotation, to)
                                        : split32(from, rotation, to));
    }
    for (; i < count; i++) {
        uint64_t value = 0;
        memcpy(&value, elements + i * width, width);
        value = value << rotation | (value >> (8 * width - 1) & rotation);
        memcpy(rest + i * (width - 1), &value, width);
        symbols[i] = (uint8_t)(value >> (8 * width - 8));
    }
}

KERNEL void split(const uint8_t *elements, size_t count, size_t width, unsigned rotation,
                  uint8_t *rest, uint8_t *symbols) {
    if (rotation)
        FOR_WIDTH(split_width, width, elements, count, 1, rest, symbols);
    else
        FOR_WIDTH(split_width, width, elements, count, 0, rest, symbols);
}

STEP void join_width(uint8_t *elements, size_t count, unsigned rotation, const uint8_t *rest,
                     const uint8_t *symbols, size_t width) {
    size_t i = 0, rest_bits = 8 * width - 8;
    for (; width < 8 && i + LANES <= count; i += LANES) {
        const uint8_t *from = rest + i * (width - 1);
        uint8_t *to = elements + i * width;
        prefetch(from + NEXT_LEAF, LANES * (width - 1));
        prefetch(to + NEARBY, LANES * width);
        if (width == 1)
            store(to, rotate_right(load(symbols + i), 1, rotation));
        else if (width == 2)
            join16(to, rotation, from, load(symbols + i));
        else
            join32(to, rotation, from, load(symbols + i));
    }
    for (; i < count; i++) {
        uint64_t value = 0;
        memcpy(&value, rest + i * (width - 1), width);
        value = (value & ((1ULL << rest_bits) - 1)) | (uint64_t)symbols[i] << rest_bits;
        value = value >> rotation | (value & rotation) << (8 * width - 1);
        memcpy(elements + i * width, &value, width);
    }
}

KERNEL void join(uint8_t *elements, size_t count, size_t width, unsigned rotation,
                 const uint8_t *rest, const uint8_t *symbols) {
    if (rotation)
        FOR_WIDTH(join_width, width, elements, count, 1, rest, symbols);
    else
        FOR_WIDTH(join_width, width, elements, count, 0, rest, symbols);
}

STEP lane_mask first_lanes(size_t count) {
    return ~0ULL >> (64 - count);
}

/* Writes the first `lanes` numbers, each bit flipped if `flip`. Returns the lanes of all ones. */
STEP lane_mask write_planes(uint8_t *at, size_t stride, u8v numbers, size_t lanes, bool flip,
                            unsigned bits) {
    lane_mask all = first_lanes(lanes);
    UNROLL
    for (unsigned bit = 0; bit < bits; bit++) {
        lane_mask plane = get_bit(flip ? ~numbers : numbers, bit) & first_lanes(lanes);
        memcpy(at + bit * stride, &plane, sv_plane_bytes(lanes));
        all &= plane;
    }
    return all;
}

/* Clears the lanes of `all_ones` whose number has a 0 bit. */
STEP u8v read_planes(const uint8_t *at, size_t stride, lane_mask *all_ones, unsigned bits) {
    u8v numbers = {0};
    UNROLL
    for (unsigned bit = 0; bit < bits; bit++) {
        lane_mask plane = 0;
        memcpy(&plane, at + bit * stride, LANES / 8);
        numbers = set_bit(numbers, plane, bit);
        *all_ones &= plane;
    }
    return numbers;
}

STEP void take_plain_step(uint8_t *symbols, size_t lanes, uint8_t *planes, size_t stride,
                          unsigned bits) {
    u8v value = load(symbols);
    write_planes(planes, stride, value, lanes, false, bits);
    store(symbols, value >> bits);
}

STEP void take_plain_bits(uint8_t *symbols, size_t count, uint8_t *planes, unsigned bits) {
    size_t i = 0, stride = sv_plane_bytes(count);
    for (; i + LANES <= count; i += LANES)
        take_plain_step(symbols + i, LANES, planes + i / 8, stride, bits);
    if (i < count)
        take_plain_step(symbols + i, count - i, planes + i / 8, stride, bits);
}

KERNEL void take_plain(uint8_t *symbols, size_t count, unsigned bits, uint8_t *planes) {
    FOR_BITS(take_plain_bits, bits, symbols, count, planes);
}

STEP void restore_plain_bits(uint8_t *symbols, size_t count, const uint8_t *planes, unsigned bits) {
    for (size_t i = 0; i < count; i += LANES) {
        lane_mask unused = 0;
        u8v plain = read_planes(planes + i / 8, sv_plane_bytes(count), &unused, bits);
        store(symbols + i, rotate_left(load(symbols + i), 1, bits) ^ plain);
    }
}

KERNEL void restore_plain(uint8_t *symbols, size_t count, unsigned bits, const uint8_t *planes) {
    FOR_BITS(restore_plain_bits, bits, symbols, count, planes);
}

STEP void add_to_group(uint8_t *group, uint8_t amount) {
    UNROLL
    for (size_t i = 0; i < SV_GROUP_SYMBOLS; i += LANES)
        store(group + i, load(group + i) + amount);
}

KERNEL void take_offsets(uint8_t *symbols, size_t count, uint8_t *offsets) {
    /* Fills a short last group with its own first symbol, to keep its mean near the truth. */
    memset(symbols + count, symbols[(count - 1) / SV_GROUP_SYMBOLS * SV_GROUP_SYMBOLS],
           SV_GROUP_SYMBOLS);
    for (size_t i = 0; i < count; i += SV_GROUP_SYMBOLS) {
        uint8_t mean = (group_sum(symbols + i) + SV_GROUP_SYMBOLS / 2) / SV_GROUP_SYMBOLS;
        *offsets++ = mean;
        add_to_group(symbols + i, (uint8_t)-mean);
    }
}

KERNEL void restore_offsets(uint8_t *symbols, size_t count, const uint8_t *offsets) {
    for (size_t i = 0; i < count; i += SV_GROUP_SYMBOLS)
        add_to_group(symbols + i, *offsets++);
}

/* Returns how many escaped. */
STEP size_t encode_step(const coder *palette, const uint8_t *symbols, size_t lanes, uint8_t *planes,
                        size_t stride, uint8_t *escaped, unsigned bits) {
    u8v value = load(symbols);
    lane_mask escapes =
        write_planes(planes, stride, flipped_codes(palette, value), lanes, true, bits);
    return compress(escaped, value, escapes);
}

STEP size_t encode_bits(uint8_t *symbols, size_t count, const coder *palette, uint8_t *planes,
                        unsigned bits) {
    size_t i = 0, escapes = 0, stride = sv_plane_bytes(count);
    for (; i + LANES <= count; i += LANES) {
        prefetch(planes + 2 * i, 2 * LANES);
        escapes += encode_step(palette, symbols + i, LANES, planes + i / 8, stride,
                               symbols + escapes, bits);
    }
    if (i < count)
        escapes += encode_step(palette, symbols + i, count - i, planes + i / 8, stride,
                               symbols + escapes, bits);
    return escapes;
}

KERNEL size_t encode_tier(uint8_t *symbols, size_t count, const sv_tier *tier, uint8_t *planes) {
    coder palette;
    prepare_coder(&palette, tier);
    return FOR_BITS(encode_bits, tier->bits, symbols, count, &palette, planes);
}

/* Works in place: with the right number of escapes, writing never overtakes reading. */
STEP bool decode_bits(uint8_t *symbols, size_t count, sv_tier tier, const uint8_t *planes,
                      size_t escapes, unsigned bits) {
    size_t next = count - escapes, stride = sv_plane_bytes(count);
    for (size_t i = 0; i < count && next <= count; i += LANES) {
        prefetch(planes + 2 * NEARBY + i, LANES);
        lane_mask escaped = first_lanes(LANES);
        if (__builtin_expect(i + LANES > count, 0))
            escaped = first_lanes(count - i);
        u8v value = look_up(tier.palette, read_planes(planes + i / 8, stride, &escaped, bits));
        next += expand(&value, symbols + next, escaped);
        store(symbols + i, value);
    }
    return next == count;
}

KERNEL bool decode_tier(uint8_t *symbols, size_t count, const sv_tier *tier, const uint8_t *planes,
                        size_t escapes) {
    return FOR_BITS(decode_bits, tier->bits, symbols, count, *tier, planes, escapes);
}

#endif
