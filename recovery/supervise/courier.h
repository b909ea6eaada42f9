/* Rank 0's thread that writes the heartbeat and looks at the switches, so that slow storage never
 * holds up a step. */
#ifndef SV_RECOVERY_SUPERVISE_COURIER_H
#define SV_RECOVERY_SUPERVISE_COURIER_H

#include "recovery/supervise/control.h"

typedef struct sv_courier sv_courier;

/* Has looked at the switches once by the time that it returns. */
sv_status sv_courier_start(sv_store *store, sv_courier **courier);
/* Writes the last heartbeat first. */
void sv_courier_stop(sv_courier *courier);

/* The serial is the courier's to choose. NULL repeats the last one. */
void sv_courier_post(sv_courier *courier, const sv_heartbeat *beat);
/* Writes what was posted now, and warns if it cannot. */
void sv_courier_flush(sv_courier *courier);
/* The switches seen since the last call, as 1 << sv_switch. */
unsigned sv_courier_take(sv_courier *courier);

#endif
