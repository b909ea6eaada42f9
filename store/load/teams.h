/* Finding the ranks that want the same bytes. Rank 0's work grows with the keys of all ranks. */
#ifndef SV_STORE_LOAD_TEAMS_H
#define SV_STORE_LOAD_TEAMS_H

#include "format/hash.h"
#include "store/round.h"

/* A rank's seat in the ring of all that have some key. */
typedef struct sv_seat {
    uint64_t team; /* the same on all members, for all keys that just they have */
    uint32_t size, position;
    uint32_t previous, next; /* ranks */
} sv_seat;

/* Collective. Gives a seat for each of this rank's keys, which are distinct. */
sv_status sv_teams_find(sv_ranks *ranks, sv_status prepared, const sv_fingerprint *keys,
                        size_t count, sv_seat *seats);

#endif
