/* What every C test includes. */
#ifndef SV_TESTS_TESTING_H
#define SV_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stepvault/stepvault.h>

/* `words` must be in the error message. */
#define assert_fails(call, status, words) check_status(call, status, words, __FILE__, __LINE__)
#define assert_ok(call) check_status(call, SV_OK, NULL, __FILE__, __LINE__)
void check_status(sv_status got, sv_status expected, const char *words, const char *file, int line);

/* SplitMix64. */
uint64_t random_next(uint64_t *seed);
uint64_t random_below(uint64_t *seed, uint64_t bound);
void random_bytes(uint64_t *seed, void *out, size_t size);
/* Roughly normal, with mean 0 and deviation 1. */
float random_normal(uint64_t *seed);

/* cmocka fixtures: `*state` is the path of a new, empty folder. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

#endif
