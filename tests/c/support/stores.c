#include "support/stores.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void model_fill(model *m, uint64_t seed) {
    memset(m, 0, sizeof *m);
    m->counter = (int64_t)seed;
    for (size_t i = 0; i < (size_t)MODEL_ROWS * MODEL_COLUMNS; i++)
        m->weight[i] = 0.02F * random_normal(&seed);
    for (size_t i = 0; i < MODEL_BIASES; i++)
        m->bias[i] = (uint16_t)(0x3c00 + random_below(&seed, 0x300));
}

bool model_is(const model *m, uint64_t seed) {
    model expected;
    model_fill(&expected, seed);
    return memcmp((const uint8_t *)m, (const uint8_t *)&expected, sizeof expected) == 0;
}

sv_status model_state(model *m, const sv_group *group, sv_state **state) {
    uint64_t rank = group ? group->rank : 0;
    uint64_t size = group ? group->size : 1;
    uint64_t first = rank * MODEL_ROWS / size;
    const sv_shard shards[] = {
        {.tensor = {.name = "weight",
                    .dtype = SV_F32,
                    .ndim = 2,
                    .shape = (uint64_t[]){MODEL_ROWS, MODEL_COLUMNS},
                    .role = SV_ROLE_WEIGHT},
         .region = {.offset = (uint64_t[]){first, 0},
                    .extent = (uint64_t[]){(rank + 1) * MODEL_ROWS / size - first, MODEL_COLUMNS}},
         .data = m->weight + first * MODEL_COLUMNS},
        {.tensor = {.name = "bias",
                    .dtype = SV_BF16,
                    .ndim = 1,
                    .shape = (uint64_t[]){MODEL_BIASES},
                    .role = SV_ROLE_WEIGHT},
         .data = m->bias},
        {.tensor = {.name = "counter", .dtype = SV_I64}, .data = &m->counter},
    };
    sv_status status = sv_state_new(state);
    return status == SV_OK ? sv_state_add(*state, shards, 3) : status;
}

sv_status model_save(sv_store *store, const sv_group *group, int64_t step) {
    model m;
    model_fill(&m, (uint64_t)step);
    sv_state *state;
    sv_status status = model_state(&m, group, &state);
    if (status == SV_OK)
        status = sv_save(store, step, state, NULL);
    sv_state_free(state);
    return status;
}

static bool own_part_is(const model *m, const sv_group *group, uint64_t seed) {
    model merged;
    model_fill(&merged, seed);
    size_t first = group ? (size_t)group->rank * MODEL_ROWS / group->size : 0;
    size_t end = group ? ((size_t)group->rank + 1) * MODEL_ROWS / group->size : MODEL_ROWS;
    memcpy(merged.weight + first * MODEL_COLUMNS, m->weight + first * MODEL_COLUMNS,
           (end - first) * MODEL_COLUMNS * sizeof(float));
    memcpy(merged.bias, m->bias, sizeof merged.bias);
    merged.counter = m->counter;
    return model_is(&merged, seed);
}

sv_status model_load(sv_store *store, const sv_group *group, const char *ref, int64_t *step) {
    model m = {.counter = -1};
    sv_state *state;
    sv_checkpoint *checkpoint = NULL;
    sv_status status = model_state(&m, group, &state);
    if (status == SV_OK)
        status = ref ? sv_load(store, ref, state, 0, &checkpoint)
                     : sv_resume(store, state, 0, &checkpoint);
    *step = checkpoint ? sv_checkpoint_summary(checkpoint)->step : -1;
    if (checkpoint && !own_part_is(&m, group, (uint64_t)*step))
        status = sv_set_error(SV_ERR_INVALID, "the load gave wrong bytes");
    sv_checkpoint_free(checkpoint);
    sv_state_free(state);
    return status;
}

static void hear(void *context, const char *message) {
    warnings *heard = context;
    if (!heard)
        return;
    size_t used = strlen(heard->text);
    (void)snprintf(heard->text + used, sizeof heard->text - used, "%s\n", message);
    heard->count++;
}

sv_status open_store(const char *location, const sv_group *group, warnings *heard,
                     sv_store **store) {
    return sv_store_open(location, &(sv_options){.group = group, .warn = hear, .context = heard},
                         store);
}

void list_files(const char *folder, const char *suffix, file_list *files) {
    static const char *const depths[] = {"*/*", "*/*/*"};
    files->count = 0;
    for (size_t depth = 0; depth < 2; depth++) {
        char pattern[256];
        glob_t found;
        (void)snprintf(pattern, sizeof pattern, "%s/%s%s", folder, depths[depth], suffix);
        if (glob(pattern, GLOB_MARK, NULL, &found) != 0)
            continue;
        for (size_t i = 0; i < found.gl_pathc; i++) {
            const char *path = found.gl_pathv[i];
            assert_true(files->count < 256);
            if (path[strlen(path) - 1] != '/')
                (void)snprintf(files->paths[files->count++], 256, "%s", path);
        }
        globfree(&found);
    }
}

uint64_t file_size(const char *path) {
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return (uint64_t)info.st_size;
}

void flip_bit(const char *path, uint64_t offset, unsigned bit) {
    int file = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte = 0;
    assert_int_equal(pread(file, &byte, 1, (off_t)offset), 1);
    byte ^= 1U << bit;
    assert_int_equal(pwrite(file, &byte, 1, (off_t)offset), 1);
    assert_int_equal(close(file), 0);
}
