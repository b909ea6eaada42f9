/* The store handle, as the rest of the library sees it. */
#ifndef SV_STORE_HANDLE_H
#define SV_STORE_HANDLE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stepvault/store.h>

#include "format/part.h"
#include "store/device/device.h"
#include "store/io/backend.h"
#include "store/pages.h"
#include "store/round.h"

#define SV_MOST_THREADS 256

struct sv_store {
    char *location;
    sv_backend *backend;
    struct sv_parity_layer *parity_layer; /* which is the back end */
    struct sv_signing_key *key;           /* may be NULL */
    sv_options options;
    int process;
    atomic_uint_least64_t read_bytes, written_bytes;
    atomic_int dry_run_count; /* of repairs under way, during which no pack is marked */
    atomic_uint_least64_t durable_entry_count; /* of the log, as far as this handle knows */

    pthread_mutex_t lock; /* of the next three */
    struct sv_workspace *idle_workspaces;
    SV_ARRAY(sv_nonce) damaged_packs;
    struct sv_keeper *keeper; /* of its pins, from the first on */

    /* The rest belongs to the collective call, or the background save, that is under way. */
    atomic_bool in_call;
    sv_ranks ranks;
    sv_pending *pending;
    sv_pages snapshot;
    sv_pinned pinned;
    struct sv_pin *load_pin;
    struct sv_collector *collector;
    size_t reported_drift_count;
    /* The log's epoch when this job opened the store, or last loaded `latest`. */
    uint64_t epoch;
    /* After a resume that passed over `latest`: that commit, and the one that saves build on. */
    uint64_t passed_over, resumed_from;
};

/* Every public call starts with this. */
sv_status sv_store_usable(const sv_store *store);
/* A collective call starts with this instead, and then returns through sv_store_leave. */
sv_status sv_store_enter(sv_store *store);
sv_status sv_store_leave(sv_store *store, sv_status status);

/* Passes this thread's error message on as a warning. */
void sv_warn_of_error(const sv_store *store);
#define sv_warn(store, ...) (sv_error_format(__VA_ARGS__), sv_warn_of_error(store))

sv_status sv_nonce_new(sv_nonce *nonce);
int64_t sv_wall_clock_ms(void);
int64_t sv_monotonic_ms(void);

#endif
