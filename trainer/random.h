/* Random numbers that are functions of a key and a counter, so any rank can make any of them. */
#ifndef TRAINER_RANDOM_H
#define TRAINER_RANDOM_H

#include <stdint.h>

uint64_t random_bits(uint64_t key, uint64_t counter);
/* Mean 0 and standard deviation 1. */
float random_normal(uint64_t key, uint64_t counter);
/* Entry `index` of a shuffle of the numbers below `count`. */
uint64_t random_shuffled(uint64_t key, uint64_t index, uint64_t count);

#endif
