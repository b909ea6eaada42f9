/* Tensors ranked by change, for diff and show. */
#ifndef CLI_CHANGES_H
#define CLI_CHANGES_H

#include "output.h"

void cli_print_changes(const sv_differences *differences, size_t limit);
json_t *cli_json_changes(const sv_differences *differences, size_t limit);

/* From recorded norms. NULL if the checkpoint has no parent that can be read. Free both. */
sv_differences *cli_changes_since_parent(cli_call *call, sv_checkpoint **parent);

#endif
