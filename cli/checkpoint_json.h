/* Everything that a checkpoint says about itself, as JSON. */
#ifndef CLI_CHECKPOINT_JSON_H
#define CLI_CHECKPOINT_JSON_H

#include "output.h"

/* Its summary, with "tensors" and "values". With `pieces`, each tensor lists its stored boxes. */
json_t *cli_json_checkpoint(const sv_checkpoint *checkpoint, bool pieces);
/* {type, value}. Bytes are given by their number alone. */
json_t *cli_json_content(const sv_value *value);
/* The same for people, on one line. */
void cli_print_content(const sv_value *value);

#endif
