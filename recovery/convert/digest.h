/* The plain SHA-256 of whole tensors. */
#ifndef SV_RECOVERY_CONVERT_DIGEST_H
#define SV_RECOVERY_CONVERT_DIGEST_H

#include "format/hash.h"
#include "recovery/convert/selection.h"

/* `digests` has `count` entries. No item is cast. */
sv_status sv_digest_items(sv_checkpoint *checkpoint, const sv_item *items, size_t count,
                          const sv_read_options *options, sv_digest *digests);

#endif
