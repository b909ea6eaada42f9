/* One repair, as its stages see it. Each step adds a file or replaces a bad one whole, and what is
 * damaged goes only once its replacement has been read back. So a crash loses nothing. */
#ifndef SV_STORE_REPAIR_MENDER_H
#define SV_STORE_REPAIR_MENDER_H

#include <stepvault/repair.h>

#include "store/copy.h"
#include "store/verify/survey.h"

/* A chunk that was read intact, with the id and stored size of a damaged one. */
typedef struct sv_donor {
    sv_store *store; /* NULL while none is found */
    sv_chunk_ref ref;
} sv_donor;

typedef struct sv_mender {
    sv_store *store;
    sv_repair_options options;
    sv_repair_result result;
    sv_survey survey;
    sv_copier copier; /* its pin keeps collectors away */
    sv_table mended_files;
    sv_table donor_index;
    SV_ARRAY(sv_donor) donors;
    sv_arena arena;
} sv_mender;

sv_status sv_note_mended(sv_mender *mender, const char *file, const char *how);

/* metadata.c */
sv_status sv_mend_log(sv_mender *mender);
/* Mends a bad copy of a manifest, a map or a list of stripes. Any other file is left alone. */
sv_status sv_mend_twin(sv_mender *mender, const char *file);

/* donors.c */
sv_status sv_find_donors(sv_mender *mender);
/* NULL if the chunk is intact, or has none. */
const sv_donor *sv_donor_for(const sv_mender *mender, const sv_chunk_ref *chunk);

/* packs.c */
sv_status sv_mend_packs(sv_mender *mender);

#endif
