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
};

#endif
