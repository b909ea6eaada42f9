/* A pack with parity: how its bytes lie in its stripe files, and their Reed-Solomon code. */
#ifndef SV_FORMAT_STRIPES_H
#define SV_FORMAT_STRIPES_H

#include <stepvault/protect.h>

#include "format/part.h"

#define SV_MOST_STRIPES (SV_MAX_DATA_STRIPES + SV_MAX_PARITY_STRIPES)
#define SV_MAX_ROW_BYTES (UINT64_C(16) << 20)
#define SV_MAX_STRIPES_FILE_BYTES (UINT64_C(64) << 20)
#define SV_UNIT_ALIGNMENT 4096

/* Bit i stands for stripe i. */
typedef uint64_t sv_stripe_set;
#define SV_STRIPE(index) ((sv_stripe_set)1 << (index))

/* A range of the pack, cut into equal units, one for each data stripe. */
typedef struct sv_row {
    uint64_t offset;
    uint64_t stripe_offset;
    uint32_t size, unit_bytes;
    uint32_t checksums[SV_MOST_STRIPES];
} sv_row;

/* The owner frees `rows.items`. */
typedef struct sv_stripes {
    sv_nonce pack;
    sv_parity parity;
    uint64_t size, stripe_bytes;
    SV_ARRAY(sv_row) rows; /* as they were added; after decoding, by offset */
} sv_stripes;

bool sv_parity_is_valid(sv_parity parity);
uint32_t sv_stripe_count(const sv_stripes *stripes);
/* Gives the range the next place in the stripes. */
sv_status sv_stripes_add_row(sv_stripes *stripes, uint64_t offset, uint64_t size);
/* The decoded row that holds `offset`, which is below the size. */
const sv_row *sv_stripes_find_row(const sv_stripes *stripes, uint64_t offset);

/* `out` is empty. */
sv_status sv_stripes_encode(const sv_stripes *stripes, sv_buffer *out);
/* Replaces what `stripes` held. */
sv_status sv_stripes_decode(sv_view bytes, sv_stripes *stripes);

uint32_t sv_unit_checksum(const uint8_t *unit, uint32_t size);
/* Fills the parity units, which follow the data units in `units`, and the row's checksums. */
void sv_row_encode(sv_parity parity, sv_row *row, uint8_t **units);
/* Fills the data units among `lost`. False if too many are lost. */
bool sv_row_rebuild(sv_parity parity, const sv_row *row, sv_stripe_set lost, uint8_t **units);

#endif
