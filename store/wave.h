/* A wave: the fetches whose packs are open together. fetch.c finds their files, and wave.c reads,
 * decodes and verifies them. */
#ifndef SV_STORE_WAVE_H
#define SV_STORE_WAVE_H

#include "store/crew.h"
#include "store/fetch.h"
#include "store/places.h"

#define SV_WAVE_PACKS 64

typedef struct sv_wave_item {
    const sv_fetch *fetch;
    sv_file *file; /* NULL once it is delivered, or known to be damaged */
    const sv_holder *holder;
    uint64_t offset; /* of its record in that file */
    uint8_t *header; /* read in a first pass if only some leaves are wanted; otherwise NULL */
    bool failed;     /* in the first try */
    bool alone;      /* it is read without neighbours, since the medium failed one of them */
} sv_wave_item;

typedef struct sv_wave {
    sv_crew crew;
    const sv_fetch_sink *sink;
    SV_ARRAY(sv_wave_item) items;
    sv_places packs[SV_WAVE_PACKS];
    size_t pack_count, file_count;
    sv_arena headers;
    size_t header_bytes;
    uint64_t wanted_bytes;
    bool wants_records, reading_headers, sink_failed;
    bool second_try, all_maps;
    size_t next;
} sv_wave;

/* Marks an item as failed. In the second try the sink hears of it. */
sv_status sv_wave_report(sv_wave *w, sv_wave_item *damaged, const char *cause);
/* One worker's share of a pass over the wave, which is the crew's context. */
sv_status sv_wave_work(sv_crew *crew);

#endif
