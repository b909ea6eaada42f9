/* Ed25519 keys from PEM files, and signatures of log entries. */
#ifndef SV_STORE_SIGNATURE_H
#define SV_STORE_SIGNATURE_H

#include "format/entry.h"

typedef struct sv_signing_key sv_signing_key;

sv_status sv_private_key_read(const char *path, sv_signing_key **key);
sv_status sv_public_key_read(const char *path, sv_signing_key **key);
void sv_signing_key_free(sv_signing_key *key);
/* The public key's 32 bytes, in hex. */
const char *sv_signing_key_id(const sv_signing_key *key);

/* The entry is complete but for that. */
sv_status sv_entry_sign(sv_entry *entry, const sv_signing_key *key);
/* The entry was decoded. */
sv_status sv_entry_is_signed_by(const sv_entry *entry, const sv_signing_key *key, bool *valid);

#endif
