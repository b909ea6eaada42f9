/* A test double of NCCL, for ranks that are threads. A send ends only once it has been received. */
#ifndef SV_TESTS_DOUBLES_NCCL_H
#define SV_TESTS_DOUBLES_NCCL_H

#include "store/device/nccl.h"

/* Of the communicators of the latest id. */
int double_aborted_count(void);
/* Gives this rank's communicator an error, as a lost connection would. */
void double_cut_off(int rank);

#endif
