/* Whether a checkpoint's weights, masters or moments have turned non-finite. */
#ifndef SV_RECOVERY_HEALTHY_H
#define SV_RECOVERY_HEALTHY_H

#include "store/checkpoint.h"

/* Sets `*sick` to the first such tensor, and this thread's error message to what is wrong with it;
 * or to NULL if the checkpoint is healthy. It reads nothing unless a tensor has non-finite values.
 */
sv_status sv_find_nonfinite(sv_checkpoint *checkpoint, const sv_tensor_info **sick);
/* Opens a checkpoint for that, with no pin and no warnings. `*checkpoint` is NULL, with SV_OK, if
 * it is damaged or was removed. */
sv_status sv_checkpoint_glance(sv_store *store, const sv_entry *commit, sv_checkpoint **checkpoint);

#endif
