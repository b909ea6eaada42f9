/* Describing how tensors are split over ranks. */
#ifndef STEPVAULT_LAYOUT_H
#define STEPVAULT_LAYOUT_H

#include <stepvault/checkpoint.h>

#endif
