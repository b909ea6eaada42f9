/* A walk over the log and its checkpoints that checks what they depend on, and remembers what it
 * found. Verify, audit and repair all stand on it. */
#ifndef SV_STORE_VERIFY_SURVEY_H
#define SV_STORE_VERIFY_SURVEY_H

#include <stepvault/verify.h>

#include "store/checkpoint.h"
#include "store/places.h"

typedef struct sv_seen_chunk {
    const sv_chunk_ref *ref;
    const char *cause; /* why it is damaged; NULL if it is not */
} sv_seen_chunk;

typedef struct sv_seen_pack {
    const sv_nonce *name;
    sv_places places;
    uint64_t looked_at;              /* the count of checkpoints when the places were read */
    SV_ARRAY(sv_nonce) worn_holders; /* those with a damaged stripe */
    bool is_checked;                 /* its maps and stripes */
} sv_seen_pack;

/* Start it as {.store = s, .options = o}, with any hooks. */
typedef struct sv_survey {
    sv_store *store;
    sv_verify_options options;
    uint64_t only_commit; /* if not 0, the walk through the whole log checks no other checkpoint */
    bool is_for_repair;   /* a map's twin that a crash left unwritten is reported too */
    /* Hooks, newest first. A lost entry has only its sequence. */
    sv_status (*on_entry)(void *context, const sv_entry *entry);
    sv_status (*on_checkpoint)(void *context, const sv_entry *commit, sv_checkpoint *checkpoint,
                               bool on_line);
    void *context;

    sv_verify_result result;
    bool lost_metadata; /* so some chunks that are needed may be unknown */
    sv_table chunk_index, pack_index;
    sv_table earlier_holders; /* those whose stripes were checked */
    SV_ARRAY(sv_seen_chunk) chunks;
    SV_ARRAY(sv_seen_pack) packs;
    sv_arena arena;
    double sample_credit;

    /* What is being checked: */
    sv_watcher watcher;
    const sv_summary *checkpoint;
    bool at_head, unloadable;
} sv_survey;

/* Damage is no failure. Run again, it reads only the chunks that it has not met. */
sv_status sv_survey_run(sv_survey *survey);
/* SV_ERR_CORRUPT, with a summary, if the last run found damage. */
sv_status sv_survey_verdict(const sv_survey *survey);
void sv_survey_free(sv_survey *survey);
/* Whether the next item of a series is to be read. */
bool sv_survey_samples(sv_survey *survey);
sv_seen_chunk *sv_survey_find_chunk(const sv_survey *survey, const sv_chunk_ref *chunk);
sv_seen_pack *sv_survey_find_pack(const sv_survey *survey, const sv_nonce *name);

/* For the survey's own files. */
void sv_survey_report(sv_survey *survey, sv_damage damage);
/* Turns damage to a metadata file into a report, unless the watcher has made one since `before`. */
sv_status sv_survey_absorb(sv_survey *survey, sv_status status, uint64_t before, const char *file);
sv_status sv_survey_contents(sv_survey *survey, sv_checkpoint *checkpoint);

#endif
