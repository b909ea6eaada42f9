/* An entry of the log: a line of JSON, then a line with its SHA-256. */
#ifndef SV_FORMAT_ENTRY_H
#define SV_FORMAT_ENTRY_H

#include <jansson.h>
#include <stepvault/checkpoint.h>

#include "format/hash.h"
#include "format/memory.h"

#define SV_MAX_ENTRY_BYTES (UINT64_C(32) << 20)
#define SV_SIGNATURE_BYTES 64
#define SV_ENTRY_CREATE "create"
#define SV_ENTRY_COMMIT "commit"
#define SV_ENTRY_LOST "lost"

/* Entry 0 creates the store, so as the sequence number of a commit, 0 means "none". */
typedef struct sv_entry {
    uint64_t sequence;
    sv_digest previous; /* the hash of the entry before; zeros in entry 0 */
    sv_digest hash;     /* set by encoding and decoding */
    const char *kind;
    int64_t time_ms;

    /* The store after this entry. Each entry starts with those of the one before. */
    uint64_t latest;  /* the commit that `latest` means */
    uint64_t epoch;   /* the last entry that moved history under running jobs */
    json_t *standing; /* an object of settings that stay in force, or NULL; owned */

    json_t *details; /* an object that says more about this entry alone, or NULL; owned */

    bool is_signed;
    uint8_t signature[SV_SIGNATURE_BYTES];
    sv_digest signed_hash; /* of the line up to the signature; set by encoding and decoding */

    /* Of a commit. */
    sv_summary checkpoint;
    uint64_t parent_sequence;

    sv_arena arena;
} sv_entry;

bool sv_entry_is_commit(const sv_entry *entry);
sv_status sv_entry_encode(sv_entry *entry, sv_buffer *out);
/* Free the entry also after a failure. */
sv_status sv_entry_decode(sv_view bytes, sv_entry *entry);
void sv_entry_free(sv_entry *entry);

#endif
