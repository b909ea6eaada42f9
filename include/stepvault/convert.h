/* Import, export and digests of whole logical tensors. */
#ifndef STEPVAULT_CONVERT_H
#define STEPVAULT_CONVERT_H

#include <stepvault/checkpoint.h>

#endif
