/* What the tests of parity, audit and repair share. */
#ifndef SV_TESTS_MENDING_H
#define SV_TESTS_MENDING_H

#include "support/stores.h"

/* Opens FOLDER/NAME, and saves steps 1 to `count` with that parity. `path` gets its location. */
sv_store *store_with_steps(const char *folder, const char *name, sv_parity parity, int64_t count,
                           char path[256]);
void assert_loads(sv_store *store, const char *ref, int64_t step);
/* The path of a log entry, or of its twin. Valid until the next call. */
const char *entry_path(const char *location, uint64_t sequence, bool twin);
void remove_entry(const char *location, uint64_t sequence);

#endif
