/* The tensors that an export or a digest reads, under the names and dtypes that they get. */
#ifndef SV_RECOVERY_CONVERT_SELECTION_H
#define SV_RECOVERY_CONVERT_SELECTION_H

#include <stepvault/convert.h>

#include "format/memory.h"

typedef struct sv_item {
    const sv_tensor_info *info;
    const char *name;
    sv_dtype dtype;
    size_t order; /* in the checkpoint */
} sv_item;

typedef struct sv_selection {
    sv_item *items;
    size_t count;
    sv_arena arena;
} sv_selection;

uint64_t sv_item_elements(const sv_item *item);
uint64_t sv_item_bytes(const sv_item *item);
uint64_t sv_items_bytes(const sv_item *items, size_t count);
/* How many of the first items fit in `bytes`; at least one, unless there is none. */
size_t sv_items_fitting(const sv_item *items, size_t count, uint64_t bytes);

/* Every tensor. The caller frees the arena either way. */
sv_status sv_select_all(const sv_checkpoint *checkpoint, sv_selection *selection);
/* Keeps what the globs match, by the item's name or the tensor's. */
sv_status sv_select_only(sv_selection *selection, const sv_read_options *options);
/* Fails if two items have one name, and warns where replicas differed. */
sv_status sv_selection_check(const sv_selection *selection, const sv_read_options *options);

/* Replaces the thread's error message. */
#define sv_read_warn(options, ...) (sv_error_format(__VA_ARGS__), sv_read_pass_warning(options))
void sv_read_pass_warning(const sv_read_options *options);

#endif
