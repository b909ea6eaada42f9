/* What this machine offers, and a rank group over NCCL. CUDA and NCCL are opened at run time. */
#ifndef STEPVAULT_DEVICE_H
#define STEPVAULT_DEVICE_H

#include <stepvault/store.h>

#define SV_NCCL_DEFAULT_TIMEOUT_MS 600000

/* The same as an ncclUniqueId. One rank makes it, and the job takes it to the others. */
typedef struct sv_nccl_id {
    char bytes[128];
} sv_nccl_id;

SV_API sv_status sv_nccl_id_new(sv_nccl_id *id);

typedef struct sv_nccl_options {
    sv_nccl_id id;
    uint32_t rank;
    uint32_t size;
    int device;          /* this rank's GPU */
    uint32_t timeout_ms; /* 0 takes the default. Allow for the slowest rank's whole write. */
} sv_nccl_options;

/* Collective. Makes a communicator of its own. A failure, or a peer that stays silent for the time
 * limit, aborts it and gives SV_ERR_GROUP, then and from then on. */
SV_API sv_status sv_nccl_group_new(const sv_nccl_options *options, sv_group **group);
/* Collective. Call it after sv_store_close. */
SV_API void sv_nccl_group_free(sv_group *group);

/* Lists end with NULL, and have what is used by default first. */
typedef struct sv_machine {
    const char *engines[4];
    const char *vector_paths[5];
    const char *hashing;
    int cuda_version; /* of the driver: 12040 is 12.4. 0 if there is none that works. */
    int cuda_devices;
    int nccl_version; /* 22809 is 2.28.9. 0 if there is none that is new enough. */
} sv_machine;

/* Tries each of them, which starts the CUDA driver. */
SV_API sv_status sv_machine_probe(sv_machine *machine);

#endif
