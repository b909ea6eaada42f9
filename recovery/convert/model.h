/* Picking the model out of a training state, under the names that Hugging Face expects. */
#ifndef SV_RECOVERY_CONVERT_MODEL_H
#define SV_RECOVERY_CONVERT_MODEL_H

#include "recovery/convert/selection.h"

/* Keeps and renames the weights and buffers of `module`, which is as in sv_export_options. */
sv_status sv_select_model(const sv_checkpoint *checkpoint, const char *module,
                          sv_selection *selection);
/* Leaves out the output layer if it has the bytes of the embedding, as save_pretrained does. */
sv_status sv_drop_tied_head(sv_checkpoint *checkpoint, const sv_read_options *options,
                            sv_selection *selection);

#endif
