/* Measuring the difference of two arrays. */
#ifndef SV_RECOVERY_COMPARE_H
#define SV_RECOVERY_COMPARE_H

#include <stepvault/recover.h>

/* Adds `size` bytes of elements of `sum->after`, aligned to them. `relative_change` gets the sum of
 * the squared differences, or infinity if an element turned non-finite. */
void sv_compare_elements(sv_tensor_difference *sum, const uint8_t *before, const uint8_t *after,
                         size_t size);

#endif
