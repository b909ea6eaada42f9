/* Memory between two pages that fault, for checking code that sanitizers cannot see into. */
#ifndef SV_TESTS_FENCED_H
#define SV_TESTS_FENCED_H

#include <stddef.h>
#include <stdint.h>

/* Ends at a fence, and starts at one if `size` is whole pages. Lasts until the program ends. */
uint8_t *fenced_new(size_t size);

#endif
