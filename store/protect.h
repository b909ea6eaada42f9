/* The settings for parity and signing, as the log keeps them. */
#ifndef SV_STORE_PROTECT_H
#define SV_STORE_PROTECT_H

#include <stepvault/protect.h>

#include "format/entry.h"

#define SV_ENTRY_SIGNING "signing"
#define SV_STANDING_SIGNER "signer"

/* Those in force after `entry`. */
sv_parity sv_parity_of(const sv_entry *entry);
/* Fails if entries from `entry` on must be signed with a key that this handle lacks. */
sv_status sv_check_signer(const sv_store *store, const sv_entry *entry);

#endif
