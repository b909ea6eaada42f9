/* A state whose tensors change at different rates, so that checkpoints share chunks and old packs
 * become mostly dead. */
#ifndef SV_TESTS_LAYERS_H
#define SV_TESTS_LAYERS_H

#include "support/faults.h"
#include "support/stores.h"

enum { LAYER_COUNT = 10, LAYER_BYTES = 24 << 10 };

/* `loss` is recorded as a metric unless it is NULL. A `poisoned` weight has an infinity. */
sv_status layers_save_with(sv_store *store, int64_t step, const double *loss, bool poisoned);
sv_status layers_save(sv_store *store, int64_t step);
/* Resumes if `ref` is NULL. A fresh start or a wrong byte is SV_ERR_INVALID. `step` may be NULL. */
sv_status layers_load(sv_store *store, const char *ref, int64_t *step);
sv_status layers_read(sv_checkpoint *checkpoint);

/* Through `layer`, and for speed without syncs or direct I/O. `heard` is as for open_store. */
sv_store *open_unsynced(const char *location, faults *layer, warnings *heard);
/* Such as "3 2 1": the steps of the line, or of all checkpoints. Valid until the next call. */
const char *steps_of(sv_store *store, bool all);
/* Valid until the next call. */
const char *path_in(const char *folder, const char *name);
/* Makes every file below the folder that much older. */
void age_files(const char *folder, int64_t seconds);

#endif
