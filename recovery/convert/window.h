/* Reads items' row-major bytes, laid end to end, a window at a time. */
#ifndef SV_RECOVERY_CONVERT_WINDOW_H
#define SV_RECOVERY_CONVERT_WINDOW_H

#include "recovery/convert/selection.h"
#include "store/pages.h"

/* Set the first field and leave the rest zero, then call sv_window_start. */
typedef struct sv_window_reader {
    sv_checkpoint *checkpoint;
    const sv_item *item, *end;
    uint64_t element; /* the next one of `item` */
    SV_ARRAY(sv_slice) slices;
    SV_ARRAY(struct sv_window_cast) casts;
    sv_pages staging; /* for what is to be cast */
} sv_window_reader;

void sv_window_start(sv_window_reader *reader, const sv_item *items, size_t count);
/* Reads as many whole elements as fit. `*size` is 0 at the end. Items that are cast must come out
 * aligned, as they do when wider dtypes come first. */
sv_status sv_window_read(sv_window_reader *reader, uint8_t *out, size_t capacity, size_t *size);
void sv_window_reader_free(sv_window_reader *reader);

typedef struct sv_read_progress {
    const sv_read_options *options;
    uint64_t done_bytes, total_bytes;
} sv_read_progress;

/* Fails if the observer cancels. */
sv_status sv_read_advance(sv_read_progress *progress, uint64_t bytes);

#endif
