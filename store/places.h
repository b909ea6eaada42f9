/* Where the chunks of a pack are. Manifests address chunks by pack and offset for ever, so when
 * compaction or a copy puts them in other files, the holders, numbered maps say where. */
#ifndef SV_STORE_PLACES_H
#define SV_STORE_PLACES_H

#include "format/map.h"
#include "store/twins.h"

#define SV_MAP_SUFFIX ".moved"
/* A holder's name starts with this much of the pack's, so that its maps can be found from it. */
#define SV_SHARED_NAME_BYTES 8

typedef struct sv_holder {
    sv_map map; /* the pack itself has only the names, which are the same */
    bool exists;
    bool maps_unread;     /* of the pack itself, since it is there */
    uint64_t size;        /* unless it was opened */
    uint32_t spare_count; /* likewise */
    sv_file *file;        /* if it was opened */
} sv_holder;

/* The pack itself, then the holder of map 0, of map 1 and so on. All zeros is empty. */
typedef SV_ARRAY(sv_holder) sv_places;

typedef enum sv_places_mode {
    SV_PLACES_OPEN,    /* opens the files; reads maps only if the pack itself is not there */
    SV_PLACES_STAT,    /* the same, with sizes instead of open files */
    SV_PLACES_ALL,     /* with sizes, and always with the maps */
    SV_PLACES_OPEN_ALL /* a repair may have left a damaged pack beside its mended chunks */
} sv_places_mode;

sv_file_name sv_map_name(const sv_nonce *pack, size_t number);

/* `places` is empty, and is to be freed also after a failure. SV_ERR_CORRUPT means that a map is
 * lost, and leaves what the maps before it said. */
sv_status sv_places_read(sv_store *store, const sv_nonce *pack, sv_places_mode mode,
                         const sv_watcher *watcher, sv_places *places);
/* The newest holder that has the chunk, and its offset there; or NULL. */
const sv_holder *sv_places_find(const sv_places *places, const sv_chunk_ref *chunk,
                                uint64_t *offset);
/* Whether a file that was opened has been removed since, or has a map that was not read. Keeps the
 * thread's error message. */
bool sv_places_are_stale(sv_store *store, const sv_places *places);
/* Leaves it empty. */
void sv_places_free(sv_store *store, sv_places *places);

#endif
