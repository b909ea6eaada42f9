/* Settings that protect a store. They are kept in its log, so every job that saves there obeys
 * them. These calls are made on one rank. */
#ifndef STEPVAULT_PROTECT_H
#define STEPVAULT_PROTECT_H

#include <stepvault/store.h>

#define SV_MAX_DATA_STRIPES 32
#define SV_MAX_PARITY_STRIPES 8

/* Each pack is spread over data + spare files, and any `spare` of them may be lost. All zeros means
 * no parity. */
typedef struct sv_parity {
    uint32_t data, spare;
} sv_parity;

typedef struct sv_protection {
    sv_parity parity;
    char signer[SV_ID_TEXT_SIZE]; /* the public key that must sign entries, in hex; or empty */
} sv_protection;

SV_API sv_status sv_protection_get(sv_store *store, sv_protection *protection);

/* Reads "8+2", or "off". */
SV_API sv_status sv_parity_parse(const char *text, sv_parity *parity);
/* Holds for packs written from now on; sv_repair converts the others. Like the next call, it
 * creates the store if need be. */
SV_API sv_status sv_parity_set(sv_store *store, sv_parity parity);

/* With `required`, only handles that have this one's signing key can add to the log from now on.
 * The entry that says so vouches for all before it. */
SV_API sv_status sv_signing_set(sv_store *store, bool required);

#endif
