/* Reading whole rows of stripes, to find which of their units are bad. */
#ifndef SV_STORE_PARITY_ROW_H
#define SV_STORE_PARITY_ROW_H

#include "store/parity/file.h"

/* Start it as {.inner = b}. For one thread at a time. */
typedef struct sv_row_reader {
    sv_backend *inner;
    sv_queue *queue;
    sv_pages pages;
    /* Of the last row. The data units follow each other, so they are the row's bytes. */
    uint8_t *units[SV_MOST_STRIPES];
    sv_stripe_set lost;       /* for whatever reason */
    sv_stripe_set unreadable; /* the medium gave an error */
    sv_failure failure;       /* a read's; any other kind goes before the medium's */
    bool may_pass;            /* one failed for another reason than the medium */
} sv_row_reader;

/* Lost units are no failure. Those that could not be read hold zeros. */
sv_status sv_row_read(sv_row_reader *reader, const sv_layer_file *file, const sv_row *row);
void sv_row_reader_free(sv_row_reader *reader);

#endif
