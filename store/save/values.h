/* Merging the ranks' values. Equal ones are kept once; those that differ are all kept. */
#ifndef SV_STORE_SAVE_VALUES_H
#define SV_STORE_SAVE_VALUES_H

#include "format/manifest.h"

/* Fills `root->values`, borrowing from the descriptions. */
sv_status sv_merge_values(const sv_manifest *descriptions, uint32_t rank_count, sv_manifest *root);

#endif
