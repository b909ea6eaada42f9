#include "support/testing.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_status(sv_status got, sv_status expected, const char *words, const char *file,
                  int line) {
    if (got == expected && (!words || strstr(sv_error_message(), words)))
        return;
    print_error("expected status %d with \"%s\", got %d: %s\n", expected, words ? words : "", got,
                got == SV_OK ? "" : sv_error_message());
    _fail(file, line);
}

uint64_t random_next(uint64_t *seed) {
    uint64_t z = *seed += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

uint64_t random_below(uint64_t *seed, uint64_t bound) {
    return bound ? random_next(seed) % bound : 0;
}

void random_bytes(uint64_t *seed, void *out, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = random_next(seed);
        memcpy((uint8_t *)out + at, &word, size - at < 8 ? size - at : 8);
    }
}

float random_normal(uint64_t *seed) {
    uint64_t word = random_next(seed);
    float sum = 0;
    for (int i = 0; i < 4; i++)
        sum += (float)(word >> 16 * i & 0xffff) / 65535.0F - 0.5F;
    return sum * 1.7320508F;
}

int scratch_setup(void **state) {
    const char *base = getenv("TMPDIR");
    char *path;
    if (asprintf(&path, "%s/stepvault-test-XXXXXX", base ? base : "/tmp") < 0)
        return -1;
    *state = path;
    return mkdtemp(path) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info;
    (void)kind;
    (void)walk;
    return remove(path);
}

int scratch_teardown(void **state) {
    int result = nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}
