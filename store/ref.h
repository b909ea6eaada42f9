/* Tags, as far as names of checkpoints need them. */
#ifndef SV_STORE_REF_H
#define SV_STORE_REF_H

#include "format/entry.h"

#define SV_STANDING_TAGS "tags"

bool sv_is_tag_name(const char *text, size_t length);

#endif
