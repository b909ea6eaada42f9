/* Asking whether a store can be trusted: its bytes, its log, and the numbers that it holds. */
#ifndef STEPVAULT_AUDIT_H
#define STEPVAULT_AUDIT_H

#include <stepvault/verify.h>

/* Valid during the callback. */
typedef struct sv_audit_finding {
    /* "chain", "signature", "summary", "drift", "nonfinite", "master" or "moment" */
    const char *kind;
    bool is_problem;        /* otherwise a note, which does not fail the audit */
    const char *checkpoint; /* its id; NULL if it is about the log */
    int64_t step;
    const char *name; /* of a tensor or value, or NULL */
    const char *message;
} sv_audit_finding;

typedef struct sv_audit_options {
    sv_verify_options verify; /* the whole log is checked even with a `ref` */
    const char *public_key;   /* a PEM file; with it, log entries must be signed by that key */
    const char *expect_head;  /* a head noted earlier, or at least 16 of its first digits */
    void (*on_finding)(void *context, const sv_audit_finding *finding);
    void *context;
} sv_audit_options;

typedef struct sv_audit_result {
    sv_verify_result verify;
    uint64_t problem_count, note_count;
    uint64_t signed_count;   /* entries with a good signature */
    uint64_t compared_count; /* weights that were compared with their masters */
} sv_audit_result;

/* On this rank alone. Returns SV_ERR_CORRUPT, with `result` filled, if it found damage or a
 * problem. `options` may be NULL. */
SV_API sv_status sv_audit(sv_store *store, const sv_audit_options *options,
                          sv_audit_result *result);

#endif
