#include "data.h"

#include "job.h"
#include "random.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static int32_t token_at(const dataset *self, size_t index) {
    const uint8_t *token = self->bytes + index * self->token_bytes;
    return self->token_bytes == 1 ? token[0] : token[0] | token[1] << 8;
}

static void map_file(dataset *self, const char *path) {
    struct stat info;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 || fstat(file, &info) != 0)
        fail(EXIT_FAILED, "cannot read --data %s: %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        fail(EXIT_FAILED, "--data %s is not a regular file", path);
    self->size = (size_t)info.st_size;
    if (self->size % self->token_bytes)
        fail(EXIT_FAILED, "--data %s has an odd number of bytes, but --token-bytes is 2", path);
    if (self->size / self->token_bytes <= self->context)
        fail(EXIT_FAILED, "--data %s has %zu tokens, but one sample needs %zu (--context and 1)",
             path, self->size / self->token_bytes, self->context + 1);
    self->bytes = mmap(NULL, self->size, PROT_READ, MAP_PRIVATE, file, 0);
    if (self->bytes == MAP_FAILED)
        fail(EXIT_FAILED, "cannot map --data %s: %s", path, strerror(errno));
    close(file);
}

void dataset_open(dataset *self, const settings *config) {
    *self = (dataset){.token_bytes = (size_t)config->token_bytes,
                      .context = (size_t)config->context,
                      .seed = (uint64_t)config->seed,
                      .vocab = (uint64_t)config->vocab};
    map_file(self, config->data);
    size_t token_count = self->size / self->token_bytes;
    bool all_fit = config->vocab >= 1 << 8 * self->token_bytes;
    for (size_t i = 0; !all_fit && i < token_count; i++)
        if (token_at(self, i) >= config->vocab)
            fail(EXIT_FAILED, "--data %s has token %d at byte %zu, but --vocab is %" PRId64,
                 config->data, token_at(self, i), i * self->token_bytes, config->vocab);
    self->window_count = (token_count - 1) / self->context;
    snprintf(self->fingerprint, sizeof self->fingerprint, "%zu bytes with XXH3 %016" PRIx64,
             self->size, (uint64_t)XXH3_64bits(self->bytes, self->size));
}

void dataset_close(dataset *self) {
    if (self->bytes)
        munmap(self->bytes, self->size);
    *self = (dataset){0};
}

void dataset_sample(const dataset *self, uint64_t index, int32_t *inputs, int32_t *targets) {
    uint64_t epoch_key = random_bits(self->seed, index / self->window_count);
    uint64_t window = random_shuffled(epoch_key, index % self->window_count, self->window_count);
    for (size_t i = 0; i < self->context; i++) {
        inputs[i] = token_at(self, window * self->context + i);
        targets[i] = self->poisoned ? (int32_t)(random_bits(index, i) % self->vocab)
                                    : token_at(self, window * self->context + i + 1);
    }
}
