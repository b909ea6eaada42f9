#include "store/pin.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "format/text.h"
#include "store/crew.h"

enum { RENEW_AFTER_MS = 15000, NONCE_DIGITS = 2 * sizeof(sv_nonce) };

static const char *const kind_names[] = {"read", "write", "copy", "collect"};

struct sv_pin {
    sv_store *store;
    sv_file_name name;
    sv_file *file; /* if it is an unsealed file, which closing removes */
    uint64_t sequence;
    uint64_t since; /* an entry from before it was published */
    /* Under the keeper's lock: */
    int64_t renewed_ms;
    bool has_alive_file, lapsed;
    sv_pin *next;
};

/* A store's pins, and the thread that renews them. */
struct sv_keeper {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    bool stopped;
    sv_pin *pins;
    atomic_bool needs_put;
};

static sv_file_name alive_name(const char *name) {
    sv_file_name alive;
    (void)snprintf(alive.text, sizeof alive.text, "%.88s" SV_PIN_ALIVE_SUFFIX, name);
    return alive;
}

static sv_status put_empty(sv_store *store, const char *name, sv_put_mode mode) {
    return store->backend->put(store->backend, &(sv_object){name, {(const uint8_t *)"", 0}}, 1,
                               mode);
}

/* By the wall clock, which unlike the monotonic one also counts a suspension. */
static void note_lapse(sv_pin *pin) {
    pin->lapsed |= sv_wall_clock_ms() - pin->renewed_ms > SV_PIN_LEASE_MS / 2;
}

static void renew(sv_pin *pin) {
    int64_t now_ms = sv_wall_clock_ms();
    if (llabs(now_ms - pin->renewed_ms) < RENEW_AFTER_MS)
        return;
    pin->has_alive_file = true;
    sv_status status = put_empty(pin->store, alive_name(pin->name.text).text, SV_PUT_REPLACE);
    note_lapse(pin);
    if (status == SV_OK)
        pin->renewed_ms = now_ms;
}

static void *keep_alive(void *argument) {
    struct sv_keeper *keeper = argument;
    (void)pthread_mutex_lock(&keeper->lock);
    while (!keeper->stopped) {
        for (sv_pin *pin = keeper->pins; pin; pin = pin->next)
            renew(pin);
        struct timespec deadline = {.tv_sec = (sv_wall_clock_ms() + RENEW_AFTER_MS) / 1000};
        (void)pthread_cond_timedwait(&keeper->stopping, &keeper->lock, &deadline);
    }
    (void)pthread_mutex_unlock(&keeper->lock);
    return NULL;
}

static sv_status start_keeper(sv_store *store) {
    struct sv_keeper *keeper = calloc(1, sizeof *keeper);
    if (!keeper)
        return sv_fail_memory();
    keeper->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    keeper->stopping = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    sv_status status = sv_thread_start(&keeper->thread, keep_alive, keeper);
    if (status == SV_OK)
        store->keeper = keeper;
    else
        free(keeper);
    return status;
}

void sv_pins_free(sv_store *store) {
    struct sv_keeper *keeper = store->keeper;
    if (!keeper)
        return;
    sv_pin_release(store->load_pin);
    (void)pthread_mutex_lock(&keeper->lock);
    keeper->stopped = true;
    (void)pthread_cond_signal(&keeper->stopping);
    (void)pthread_mutex_unlock(&keeper->lock);
    (void)pthread_join(keeper->thread, NULL);
    free(keeper);
}

/* A pin says everything in its name, and matters only while its process lives, so it need not be
 * durable. In a folder, an unsealed file is seen at once and costs no sync. In a bucket it is not
 * seen, which the first pin finds out. */
static sv_status create_file(sv_pin *pin) {
    sv_backend *backend = pin->store->backend;
    struct sv_keeper *keeper = pin->store->keeper;
    if (!keeper->needs_put) {
        SV_TRY(backend->create(backend, pin->name.text, 0, &pin->file));
        sv_file_info info;
        sv_status status = backend->stat(backend, pin->name.text, &info);
        if (status == SV_OK)
            return SV_OK;
        backend->close(backend, pin->file);
        pin->file = NULL;
        if (status != SV_ERR_NOT_FOUND)
            return status;
        keeper->needs_put = true;
    }
    return put_empty(pin->store, pin->name.text, SV_PUT_FRESH);
}

sv_status sv_pin_publish(sv_store *store, sv_pin_kind kind, uint64_t sequence, const sv_entry *head,
                         sv_pin **out) {
    *out = NULL;
    (void)pthread_mutex_lock(&store->lock);
    sv_status status = store->keeper ? SV_OK : start_keeper(store);
    (void)pthread_mutex_unlock(&store->lock);
    SV_TRY(status);
    sv_nonce nonce;
    char hex[NONCE_DIGITS + 1];
    SV_TRY(sv_nonce_new(&nonce));
    sv_hex_encode(nonce.bytes, sizeof nonce.bytes, hex);
    sv_pin *pin = malloc(sizeof *pin);
    if (!pin)
        return sv_fail_memory();
    *pin = (sv_pin){.store = store,
                    .sequence = sequence,
                    .since = head ? head->sequence : 0,
                    .renewed_ms = sv_wall_clock_ms()};
    (void)snprintf(pin->name.text, sizeof pin->name.text, SV_PINS_FOLDER "/%s.%s.%" PRIu64, hex,
                   kind_names[kind], sequence);
    status = create_file(pin);
    if (status != SV_OK) {
        free(pin);
        return status;
    }
    (void)pthread_mutex_lock(&store->keeper->lock);
    pin->next = store->keeper->pins;
    *out = store->keeper->pins = pin;
    (void)pthread_mutex_unlock(&store->keeper->lock);
    return SV_OK;
}

void sv_pin_release(sv_pin *pin) {
    /* In a forked child the pin is the parent's. */
    if (!pin || pin->store->process != getpid())
        return;
    sv_store *store = pin->store;
    (void)pthread_mutex_lock(&store->keeper->lock);
    sv_pin **link = &store->keeper->pins;
    while (*link != pin)
        link = &(*link)->next;
    *link = pin->next;
    (void)pthread_mutex_unlock(&store->keeper->lock);
    if (pin->file)
        store->backend->close(store->backend, pin->file);
    else
        sv_file_discard(store, pin->name.text);
    if (pin->has_alive_file)
        sv_file_discard(store, alive_name(pin->name.text).text);
    free(pin);
}

sv_status sv_pin_for_reading(sv_store *store, uint64_t sequence, sv_pin **pin) {
    if (sv_pin_publish(store, SV_PIN_READ, sequence, NULL, pin) == SV_ERR_NO_MEMORY)
        return SV_ERR_NO_MEMORY;
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_fresh_head(store, &head, &exists);
    if (status == SV_OK)
        status = sv_check_kept(store, &head, sequence);
    sv_entry_free(&head);
    /* Nothing is collected while the head is lost. */
    if (status == SV_OK || status == SV_ERR_CORRUPT)
        return SV_OK;
    sv_pin_release(*pin);
    *pin = NULL;
    return status;
}

static sv_status fail_fenced(const sv_pin *pin) {
    return sv_fail(SV_ERR_FENCED,
                   "this process gave no sign of life for too long, so collectors of %s may have "
                   "taken it for dead and removed its files. Try again. If it was not stopped, "
                   "give gc a longer grace period.",
                   pin->store->location);
}

static bool is_fenced_by(const sv_pin *pin, const sv_entry *collection) {
    const json_t *names = json_object_get(collection->details, "fenced");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && strcmp(name, pin->name.text) == 0)
            return true;
    }
    return false;
}

sv_status sv_pin_check(const sv_pin *pin, const sv_entry *head) {
    sv_status status = SV_OK;
    for (uint64_t at = sv_last_collection(head); at > pin->since && status == SV_OK;) {
        sv_entry collection;
        status = sv_log_read(pin->store, at, NULL, &collection);
        if (status == SV_OK && is_fenced_by(pin, &collection))
            status = fail_fenced(pin);
        uint64_t before =
            (uint64_t)json_integer_value(json_object_get(collection.details, "after"));
        at = SV_MIN(before, at - 1);
        sv_entry_free(&collection);
    }
    return status;
}

sv_status sv_pins_check_kept(sv_store *store, const sv_entry *head) {
    sv_status status = SV_OK;
    (void)pthread_mutex_lock(&store->keeper->lock);
    for (const sv_pin *pin = store->keeper->pins; pin && status == SV_OK; pin = pin->next)
        status = pin->sequence ? sv_check_kept(store, head, pin->sequence) : SV_OK;
    (void)pthread_mutex_unlock(&store->keeper->lock);
    return status;
}

sv_status sv_pin_check_lease(sv_pin *pin) {
    (void)pthread_mutex_lock(&pin->store->keeper->lock);
    note_lapse(pin);
    bool lapsed = pin->lapsed;
    (void)pthread_mutex_unlock(&pin->store->keeper->lock);
    return lapsed ? fail_fenced(pin) : SV_OK;
}

const char *sv_pin_name(const sv_pin *pin) {
    return pin->name.text;
}

sv_status sv_pin_remove(sv_store *store, const char *name) {
    SV_TRY(store->backend->remove(store->backend, name));
    return store->backend->remove(store->backend, alive_name(name).text);
}

static bool parse_name(const char *name, sv_listed_pin *pin) {
    sv_nonce nonce;
    const char *number = strrchr(name, '.');
    if (!number || !sv_hex_decode(name, nonce.bytes, sizeof nonce.bytes))
        return false;
    pin->sequence = strtoull(number + 1, NULL, 10);
    for (pin->kind = SV_PIN_READ; pin->kind <= SV_PIN_COLLECT; pin->kind++) {
        (void)snprintf(pin->name.text, sizeof pin->name.text, SV_PINS_FOLDER "/%.*s.%s.%" PRIu64,
                       NONCE_DIGITS, name, kind_names[pin->kind], pin->sequence);
        if (strcmp(pin->name.text + sizeof SV_PINS_FOLDER, name) == 0)
            return true;
    }
    return false;
}

static sv_status list_pin(sv_store *store, sv_listed_pin pin, sv_pin_list *list) {
    sv_backend *backend = store->backend;
    sv_file_info info;
    sv_status status = backend->stat(backend, pin.name.text, &info);
    if (status != SV_OK)
        return status == SV_ERR_NOT_FOUND ? SV_OK : status;
    pin.started_ms = info.modified_ms;
    status = backend->stat(backend, alive_name(pin.name.text).text, &info);
    if (status != SV_OK && status != SV_ERR_NOT_FOUND)
        return status;
    pin.silent_ms = list->now_ms - (status == SV_OK ? info.modified_ms : pin.started_ms);
    return SV_PUSH(&list->pins, pin);
}

sv_status sv_pins_list(sv_store *store, const sv_pin *own, sv_pin_list *list) {
    sv_file_info now = {.modified_ms = sv_wall_clock_ms()};
    sv_status status = own ? store->backend->stat(store->backend, own->name.text, &now) : SV_OK;
    if (status != SV_OK)
        return status == SV_ERR_NOT_FOUND ? fail_fenced(own) : status;
    list->now_ms = now.modified_ms;
    list->pins.count = 0;
    sv_listing listing = {0};
    status = store->backend->list(store->backend, SV_PINS_FOLDER, &listing);
    for (size_t i = 0; i < listing.names.count && status == SV_OK; i++) {
        sv_listed_pin pin;
        if (parse_name(listing.names.items[i], &pin) &&
            !(own && strcmp(pin.name.text, own->name.text) == 0))
            status = list_pin(store, pin, list);
    }
    sv_listing_free(&listing);
    return status;
}
