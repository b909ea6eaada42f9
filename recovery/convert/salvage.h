/* Finding the tensors of a damaged checkpoint that can still be read. */
#ifndef SV_RECOVERY_CONVERT_SALVAGE_H
#define SV_RECOVERY_CONVERT_SALVAGE_H

#include "recovery/convert/selection.h"

/* Reads every item, and leaves out those that are damaged, telling options->on_damaged. */
sv_status sv_drop_damaged(sv_checkpoint *checkpoint, const sv_export_options *options,
                          sv_selection *selection);

#endif
