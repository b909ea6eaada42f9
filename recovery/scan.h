/* Reading boxes of a tensor as doubles, in bounded memory. */
#ifndef SV_RECOVERY_SCAN_H
#define SV_RECOVERY_SCAN_H

#include "store/checkpoint.h"

#define SV_SCAN_BLOCK 1024

/* Converts up to SV_SCAN_BLOCK real numbers. A complex element is two of them. */
void sv_widen(sv_dtype dtype, const void *in, double *out, size_t count);

typedef void (*sv_scan_fn)(void *context, sv_dtype dtype, const uint8_t *bytes, size_t size);

/* Shows `see` every byte of one piece, which may be an alternate. */
sv_status sv_scan_piece(sv_checkpoint *checkpoint, const sv_tensor *tensor, const sv_piece *piece,
                        sv_scan_fn see, void *context);
/* A tensor that has only this copy of this piece. `plain` is its storage. */
sv_stored_tensor sv_piece_alone(const sv_tensor *tensor, const sv_piece *piece, sv_piece *plain);

#endif
