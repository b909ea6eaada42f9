/* Pins: empty files that tell collectors what running processes need. A process publishes its pin,
 * then looks in the log for removals. A collector logs its removals, then lists the pins. So one of
 * the two sees the other.
 *
 * sv_checkpoint_of, sv_agree_on_commit and sv_commit_begin pin for their callers. An entry that
 * only names a commit needs no pin, but sv_check_kept. */
#ifndef SV_STORE_PIN_H
#define SV_STORE_PIN_H

#include "store/kept.h"

#define SV_PINS_FOLDER ".pins"
/* A pin that is held for long gets a second file, which a thread rewrites as a sign of life. */
#define SV_PIN_ALIVE_SUFFIX ".alive"
/* A collector or copier that is this long without one is taken for dead by the other. */
#define SV_PIN_LEASE_MS INT64_C(120000)
/* How often a reader chooses again when its choice is removed before it is pinned. */
#define SV_MOST_PIN_TRIES 100

typedef enum sv_pin_kind { SV_PIN_READ, SV_PIN_WRITE, SV_PIN_COPY, SV_PIN_COLLECT } sv_pin_kind;

typedef struct sv_pin sv_pin;

/* `sequence` is the commit whose files are needed, or 0. `head` was read before, and may be NULL
 * for a reader. */
sv_status sv_pin_publish(sv_store *store, sv_pin_kind kind, uint64_t sequence, const sv_entry *head,
                         sv_pin **pin);
/* Keeps a commit's files while it is read. SV_ERR_NOT_FOUND if it was removed. Where no pin can be
 * written, as in a read-only store, `*pin` is NULL and the reader goes without. */
sv_status sv_pin_for_reading(sv_store *store, uint64_t sequence, sv_pin **pin);
/* SV_ERR_FENCED if a collection up to `head` took the pin's owner for dead. */
sv_status sv_pin_check(const sv_pin *pin, const sv_entry *head);
/* As sv_check_kept, for every commit that this handle has pinned. */
sv_status sv_pins_check_kept(sv_store *store, const sv_entry *head);
/* SV_ERR_FENCED once signs of life have been missing for half a lease. It reads nothing. */
sv_status sv_pin_check_lease(sv_pin *pin);
/* Keeps the thread's error message. */
void sv_pin_release(sv_pin *pin);
/* When the store closes. */
void sv_pins_free(sv_store *store);

typedef struct sv_listed_pin {
    sv_file_name name;
    sv_pin_kind kind;
    uint64_t sequence;
    int64_t started_ms, silent_ms; /* when it was published; how long since a sign of life */
} sv_listed_pin;

/* The owner frees `pins.items`. */
typedef struct sv_pin_list {
    SV_ARRAY(sv_listed_pin) pins;
    int64_t now_ms; /* like the other times, by the storage's clock */
} sv_pin_list;

/* Replaces the list by every pin but `own`, which was published just now: that tells the storage's
 * time, and makes NFS drop its cached listing. With NULL, this machine's clock is used. */
sv_status sv_pins_list(sv_store *store, const sv_pin *own, sv_pin_list *list);
const char *sv_pin_name(const sv_pin *pin);
/* Removes the files of a pin that was fenced. */
sv_status sv_pin_remove(sv_store *store, const char *name);

#endif
