/* Builds the sv_kernels named KERNELS from these operations, which a path defines first:
 *
 *   get_bit, set_bit      one bit of every lane, to and from a lane_mask
 *   coder, prepare_coder  a palette, ready for flipped_codes
 *   flipped_codes         each symbol's code XOR the escape
 *   look_up               each code's entry in a table of 16
 *   compress, expand      a mask's lanes, to and from consecutive bytes; may touch LANES bytes
 *   group_sum             of SV_GROUP_SYMBOLS bytes
 *   split16, split32      LANES elements, to their rest and symbols; may write 16 bytes more
 *   join16, join32        the reverse; may read 16 bytes more
 *   max16, max32, min32   of unsigned lanes
 *   stream                as in sv_kernels
 */
#ifndef SV_FORMAT_VECTOR_LOOPS_H
#define SV_FORMAT_VECTOR_LOOPS_H

#include "format/vector/health_loops.h"
#include "format/vector/tier_loops.h"

/* The processor's own prefetching loses track of a run that is copied in short segments. */
#define COLD_LEAD_BYTES 8192

KERNEL void copy_cold(uint8_t *to, const uint8_t *from, size_t size) {
    if (size < LANES) {
        memcpy(to, from, size);
        return;
    }
    for (size_t at = 0; at + LANES < size; at += LANES) {
        __builtin_prefetch(from + at + COLD_LEAD_BYTES);
        store(to + at, load(from + at));
    }
    __builtin_prefetch(from + size - LANES + COLD_LEAD_BYTES);
    store(to + size - LANES, load(from + size - LANES));
}

const sv_kernels KERNELS = {
    .split = split,
    .join = join,
    .take_plain = take_plain,
    .restore_plain = restore_plain,
    .take_offsets = take_offsets,
    .restore_offsets = restore_offsets,
    .encode_tier = encode_tier,
    .decode_tier = decode_tier,
    .measure = measure,
    .stream = stream,
    .copy_cold = copy_cold,
};

#endif
