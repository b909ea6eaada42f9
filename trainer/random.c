#include "random.h"

#include <math.h>
#include <xxhash.h>

#define FEISTEL_ROUNDS 6

uint64_t random_bits(uint64_t key, uint64_t counter) {
    return XXH64(&counter, sizeof counter, key);
}

float random_normal(uint64_t key, uint64_t counter) {
    uint64_t bits = random_bits(key, counter);
    float radius = (float)((bits >> 40) + 1) * 0x1p-24F, turn = (float)(bits & 0xffffff) * 0x1p-24F;
    return sqrtf(-2 * logf(radius)) * cosf(2 * (float)M_PI * turn);
}

/* A Feistel network permutes the numbers of some even width. Applying it until the result is below
 * `count` permutes those, in fewer than four tries on average and with no table. */
uint64_t random_shuffled(uint64_t key, uint64_t index, uint64_t count) {
    unsigned half = 1;
    while (half < 32 && count > 1ULL << 2 * half)
        half++;
    uint64_t mask = (1ULL << half) - 1;
    do {
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            uint64_t low = index & mask, high = index >> half;
            index = low << half | ((high ^ random_bits(key, round << 32 | low)) & mask);
        }
    } while (index >= count);
    return index;
}
