/* Making a root manifest, whose parts and packs are durable, the new `latest`. On one rank. */
#ifndef SV_STORE_COMMIT_H
#define SV_STORE_COMMIT_H

#include "format/manifest.h"
#include "store/pin.h"

/* Start it as {.store = s}. */
typedef struct sv_commit {
    sv_store *store;
    /* For a copy of older state, which must not hide what a job commits meanwhile. */
    bool needs_same_parent;
    /* The commit that the new one follows, and its root, which is empty if it cannot be read. */
    sv_entry parent;
    sv_buffer parent_root;

    /* For a commit that moves history, and so is never fenced: its parent, whatever `latest` is,
     * and what completes its log entry. */
    uint64_t base;
    sv_compose_fn amend;
    void *amend_context;

    sv_manifest *manifest; /* borrowed */
    uint64_t stored_bytes; /* of its new packs and parts */
    sv_buffer root;
    sv_digest id;
    sv_entry entry;
    sv_pin *pin; /* keeps the first parent's files, and those that are being written */
    /* The log was written to, so even after a failure the files must stay. */
    bool maybe_logged;
} sv_commit;

/* Creates the store if need be, and finds and pins the parent. Fails if this job is fenced. */
sv_status sv_commit_begin(sv_commit *commit);
/* Gives the manifest its parent, and makes it durable. */
sv_status sv_commit_write_root(sv_commit *commit, sv_manifest *manifest, uint64_t stored_bytes);
/* Adds the log entry. If another job committed meanwhile, its checkpoint becomes the parent. */
sv_status sv_commit_log(sv_commit *commit);
/* Removes a root that never reached the log. */
void sv_commit_free(sv_commit *commit);

#endif
