/* Checking every stripe of a pack. Loads never read its parity while its data is good. */
#ifndef SV_STORE_PARITY_SCRUB_H
#define SV_STORE_PARITY_SCRUB_H

#include "format/stripes.h"
#include "store/twins.h"

typedef struct sv_stripe_fault {
    sv_file_name file;
    char cause[80]; /* empty if the stripe is good */
} sv_stripe_fault;

typedef struct sv_scrub {
    /* Asked for each row, one at a time. */
    bool (*wants_row)(void *context);
    void *context;
    const sv_watcher *watcher; /* for the list of stripes */

    sv_stripe_fault faults[SV_MOST_STRIPES];
    bool is_beyond_parity; /* some row has lost more than it can spare */
    uint64_t read_bytes;
} sv_scrub;

/* Finds nothing in a pack without parity, or in one that is removed meanwhile. */
sv_status sv_scrub_pack(sv_store *store, const sv_nonce *pack, sv_scrub *scrub);

#endif
