/* Proving that boxes cover a tensor exactly. */
#ifndef SV_FORMAT_COVER_H
#define SV_FORMAT_COVER_H

#include "format/box.h"

/* `boxes` are the bounds of non-empty boxes inside `shape`; their order may change. Fails with
 * SV_ERR_INVALID, naming the first hole or overlap. */
sv_status sv_cover_check(uint32_t ndim, const uint64_t *shape, const uint64_t **boxes,
                         size_t count);

#endif
