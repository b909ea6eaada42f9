/* Choosing tensors and values by glob, and finding them in another checkpoint. */
#ifndef SV_RECOVERY_CHOOSE_H
#define SV_RECOVERY_CHOOSE_H

#include "store/checkpoint.h"

/* Whether the glob matches the name, or the name of the item's weight, which may be NULL. */
bool sv_glob_chooses(const char *glob, const char *name, const char *parameter);
/* The tensor of the same name and, if it is per-rank, of the same rank; or NULL. */
const sv_stored_tensor *sv_checkpoint_counterpart(const sv_checkpoint *checkpoint,
                                                  const sv_tensor_info *info);
/* The copies of the value of that name, which follow each other; NULL if there is none. */
const sv_value_info *sv_value_copies(const sv_checkpoint *checkpoint, const char *name,
                                     size_t *count);
/* Whether the two have the same pieces, made of the same chunks. Reads no tensor data. */
sv_status sv_stored_alike(sv_checkpoint *a, const sv_stored_tensor *x, sv_checkpoint *b,
                          const sv_stored_tensor *y, bool *alike);

#endif
