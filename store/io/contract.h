/* The parts of backend.h's contract that every back end keeps in the same way. */
#ifndef SV_STORE_IO_CONTRACT_H
#define SV_STORE_IO_CONTRACT_H

#include "store/io/backend.h"

#define SV_MAX_QUEUE_DEPTH 4096

/* Refuses a name that could lead out of the store. */
sv_status sv_name_check(const char *name);
sv_status sv_depth_check(unsigned depth);
sv_status sv_transfer_check(const sv_transfer *transfer, bool queue_has_room);
sv_status sv_limit_check(const char *path, uint64_t size, size_t limit);
#define sv_fail_idle_queue() sv_fail(SV_ERR_INVALID, "no transfer is under way")
#define sv_fail_sealed(path) sv_fail(SV_ERR_INVALID, "%s cannot be sealed again", path)

sv_status sv_listing_add(sv_listing *listing, const char *name, size_t size);
/* Also drops repeats. */
void sv_listing_sort(sv_listing *listing);

/* At most 256. */
sv_status sv_random_bytes(void *out, size_t size);
/* Hex digits and a NUL that no other call, in any process, will give. */
#define SV_RANDOM_NAME_SIZE 33
sv_status sv_random_name(char out[SV_RANDOM_NAME_SIZE]);

#endif
