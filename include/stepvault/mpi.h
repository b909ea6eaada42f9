/* A rank group over MPI. It is a library of its own: link stepvault_mpi as well as stepvault. */
#ifndef STEPVAULT_MPI_H
#define STEPVAULT_MPI_H

#include <mpi.h>
#include <stepvault/store.h>

#define SV_MPI_DEFAULT_TIMEOUT_MS 600000

/* Collective over `communicator`, which it duplicates so that saves never meet the job's own
 * messages. Saves run on a background thread, so MPI must have been started by MPI_Init_thread with
 * MPI_THREAD_MULTIPLE. A peer that stays silent for `timeout_ms` (0 takes the default) gives
 * SV_ERR_GROUP, then and from then on. Allow for the slowest rank's whole write. */
SV_API sv_status sv_mpi_group_new(MPI_Comm communicator, uint32_t timeout_ms, sv_group **group);
/* Collective. Call it after sv_store_close and before MPI_Finalize. */
SV_API void sv_mpi_group_free(sv_group *group);

/* MPI_Wait with a time limit, which sleeps instead of spinning and is late by about a sixteenth of
 * the wait, at most a millisecond. After SV_ERR_GROUP the request may still be active. */
SV_API sv_status sv_mpi_wait(MPI_Request *request, uint32_t timeout_ms, MPI_Status *status);

#endif
