/* Bringing a checkpoint's files into another store. */
#ifndef SV_STORE_COPY_H
#define SV_STORE_COPY_H

#include "store/relocate.h"

/* Start it with both of the relocator's stores, and `dry_run`. */
typedef struct sv_copier {
    sv_relocator relocator;
    bool dry_run;
    sv_pin *pin;
    sv_part planned; /* in a dry run, the chunks that would have been moved by now */
    uint64_t chunk_count, moved_bytes;
} sv_copier;

/* Creates the destination if need be, and keeps its collectors out: unlike a save, a copy uses
 * names that a collector may be about to delete. Waits for one that is running. */
sv_status sv_copier_begin(sv_copier *copier);
/* Makes all the checkpoint's files durable in the destination. */
sv_status sv_copier_bring(sv_copier *copier, sv_checkpoint *checkpoint);
void sv_copier_free(sv_copier *copier);

#endif
