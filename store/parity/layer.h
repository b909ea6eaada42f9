/* A back end over another, which spreads each new pack over stripe files while the store has
 * parity. Above it a pack is one file either way, so saves, compaction and copies need not know. */
#ifndef SV_STORE_PARITY_LAYER_H
#define SV_STORE_PARITY_LAYER_H

#include <stepvault/protect.h>

#include "store/twins.h"

#define SV_STRIPES_SUFFIX ".stripes"

/* Puts the layer over the store's back end. */
sv_status sv_parity_layer_add(sv_store *store);
/* What packs that are created from now on get. */
sv_parity sv_parity_in_force(const sv_store *store);
void sv_parity_adopt(sv_store *store, sv_parity parity);

/* How many files of the storage an open file is. */
uint32_t sv_file_width(const sv_file *file);
/* What a file that was sealed at `size` takes, with its parity. */
uint64_t sv_file_stored_bytes(const sv_file *file, uint64_t size);

#endif
