/* Runs actors as threads of which one moves at a time. At each call to the file system, a seed
 * decides who goes on, who is paused and for how long, and whose listing is stale. */
#ifndef SV_TESTS_STAGE_H
#define SV_TESTS_STAGE_H

#include "support/testing.h"

#define MOST_ACTORS 8

typedef struct stage_rules {
    uint64_t seed;
    bool long_pauses;   /* a pause may last for hours of the storage's time */
    bool removal_bites; /* as on NFS and S3, an open pack cannot be read once it is removed */
} stage_rules;

typedef struct stage_counts {
    uint64_t calls, pauses, stale_listings;
} stage_counts;

/* Stores opened from now on go through the stage, until stage_close. */
void stage_open(const stage_rules *rules);
/* `act` must not use cmocka's assertions. */
void stage_run(size_t actor_count, void (*act)(size_t actor, void *context), void *context);
/* While frozen, the calling actor sees the truth and nobody else moves. */
void stage_freeze(bool frozen);
/* Lets the others move for a while. */
void stage_pause(void);
/* Moves the storage's clock on by a day. */
void stage_skip_a_day(void);
/* Adds to the counts. */
void stage_close(stage_counts *counts);

#endif
