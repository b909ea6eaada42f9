/* Copying a box between two arrangements in memory. Strides are in bytes. */
#ifndef SV_FORMAT_STRIDED_H
#define SV_FORMAT_STRIDED_H

#include "format/box.h"

/* Memory that holds a box. */
typedef struct sv_strided {
    uint8_t *data; /* its first element */
    int64_t strides[SV_MAX_DIMS];
} sv_strided;

void sv_strided_dense(sv_strided *memory, const void *data, const sv_box *box,
                      size_t element_bytes);
/* Moves `data` from the first element of `outer` to that of `inner`. */
void sv_strided_narrow(sv_strided *memory, const sv_box *outer, const sv_box *inner);
/* Whether the box's axes from `first_axis` on are one run of bytes. */
bool sv_strided_is_dense(const sv_strided *memory, const sv_box *box, uint32_t first_axis,
                         size_t element_bytes);
void sv_strided_copy(const sv_strided *to, const sv_strided *from, const sv_box *box,
                     size_t element_bytes);
/* Stores zeros. */
void sv_strided_clear(const sv_strided *to, const sv_box *box, size_t element_bytes);

/* Steps through the indexes of a box's first `axes` axes, moving `*at` along. False at the end.
 * `index` starts as zeros. */
bool sv_strided_step(const sv_strided *memory, const sv_box *box, uint32_t axes, uint64_t *index,
                     uint8_t **at);

#endif
