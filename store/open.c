/* Opening and closing a store. */
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "store/collect/collect.h"
#include "store/parity/layer.h"
#include "store/pin.h"
#include "store/save/pending.h"
#include "store/signature.h"
#include "store/workspace.h"

enum { DEFAULT_MOST_THREADS = 16 };

static uint32_t default_threads(void) {
    cpu_set_t usable;
    long count = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
    return (uint32_t)SV_MAX(1, SV_MIN(count, DEFAULT_MOST_THREADS));
}

static sv_status take_options(sv_store *store, const sv_options *options) {
    if (options)
        store->options = *options;
    const sv_group *group = store->options.group;
    store->ranks.group = group ? *group : (sv_group){.size = 1};
    store->options.group = &store->ranks.group;
    if (group && (group->rank >= group->size || group->size > SV_MAX_RANKS))
        return sv_fail(SV_ERR_INVALID, "rank %u of %u: a group has 1 to %d ranks, from 0",
                       group->rank, group->size, SV_MAX_RANKS);
    if (group && group->size > 1 && (!group->send || !group->receive))
        return sv_fail(SV_ERR_INVALID, "a group of several ranks needs send and receive");
    if (store->options.threads > SV_MOST_THREADS)
        return sv_fail(SV_ERR_INVALID, "%u threads: the limit is %d", store->options.threads,
                       SV_MOST_THREADS);
    if (store->options.threads == 0)
        store->options.threads = default_threads();
    const char *key = store->options.signing_key;
    store->options.signing_key = NULL;
    key = key ? key : getenv("STEPVAULT_SIGNING_KEY");
    return key && *key ? sv_private_key_read(key, &store->key) : SV_OK;
}

static sv_status look_at_log(sv_store *store) {
    const sv_watcher silent = {0};
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_head(store, &silent, &head, &exists);
    store->epoch = head.epoch;
    sv_entry_free(&head);
    /* A damaged store opens, so that it can be examined. Calls that need the log then fail. */
    if (status == SV_ERR_CORRUPT)
        return SV_OK;
    if (status == SV_OK && !exists && store->options.must_exist)
        return sv_fail(SV_ERR_NOT_FOUND, "there is no store at %s: it is missing or empty",
                       store->location);
    return status;
}

static void store_free(sv_store *store) {
    sv_collector_free(store);
    sv_pins_free(store);
    sv_workspaces_free(store);
    sv_pages_unmap(&store->snapshot);
    sv_pinned_free(&store->pinned);
    if (store->backend)
        store->backend->free(store->backend);
    (void)pthread_mutex_destroy(&store->lock);
    sv_signing_key_free(store->key);
    free(store->damaged_packs.items);
    free(store->location);
    free(store);
}

sv_status sv_store_open(const char *location, const sv_options *options, sv_store **out) {
    *out = NULL;
    if (!location || !*location)
        return sv_fail(SV_ERR_INVALID, "the store's location is empty");
    sv_store *store = calloc(1, sizeof *store);
    if (!store)
        return sv_fail_memory();
    store->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    store->process = getpid();
    store->location = strdup(location);
    sv_status status = store->location ? take_options(store, options) : sv_fail_memory();
    if (status == SV_OK)
        status = sv_backend_open(location, store->options.engine, &store->backend);
    store->options.engine = NULL;
    if (status == SV_OK)
        status = sv_parity_layer_add(store);
    if (status == SV_OK)
        status = look_at_log(store);
    if (status == SV_OK)
        *out = store;
    else
        store_free(store);
    return status;
}

sv_status sv_store_close(sv_store *store) {
    /* In a forked child the threads, queues and buffers are the parent's: leave them be. */
    if (!store || store->process != getpid())
        return SV_OK;
    SV_TRY(sv_store_enter(store));
    sv_status status = sv_pending_settle(store);
    store_free(store);
    return status;
}
