#include "support/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct layers {
    uint8_t bytes[LAYER_COUNT][LAYER_BYTES];
    float weight[4];
} layers;

static void fill(layers *l, int64_t step) {
    static const int64_t periods[LAYER_COUNT] = {1, 1, 1, 1, 1, 1, 6, 6, 6, 1000000};
    for (size_t i = 0; i < LAYER_COUNT; i++) {
        uint64_t seed = (uint64_t)(step / periods[i]) << 8 | i;
        random_bytes(&seed, l->bytes[i], LAYER_BYTES);
    }
}

static sv_status describe(layers *l, sv_state **state) {
    sv_status status = sv_state_new(state);
    for (size_t i = 0; i < LAYER_COUNT && status == SV_OK; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "layer%zu", i);
        sv_tensor tensor = {
            .name = name, .dtype = SV_U8, .ndim = 1, .shape = (uint64_t[]){LAYER_BYTES}};
        status = sv_state_add(*state, &(sv_shard){.tensor = tensor, .data = l->bytes[i]}, 1);
    }
    sv_tensor weight = {
        .name = "w", .dtype = SV_F32, .ndim = 1, .shape = (uint64_t[]){4}, .role = SV_ROLE_WEIGHT};
    return status == SV_OK
               ? sv_state_add(*state, &(sv_shard){.tensor = weight, .data = l->weight}, 1)
               : status;
}

sv_status layers_save_with(sv_store *store, int64_t step, const double *loss, bool poisoned) {
    layers l = {.weight = {(float)step, poisoned ? INFINITY : 1}};
    fill(&l, step);
    sv_state *state;
    sv_status status = describe(&l, &state);
    if (status == SV_OK && loss)
        status = sv_state_set_metric(state, "loss", *loss);
    if (status == SV_OK)
        status = sv_save(store, step, state, NULL);
    sv_state_free(state);
    return status;
}

sv_status layers_save(sv_store *store, int64_t step) {
    return layers_save_with(store, step, NULL, false);
}

static sv_status compare(const layers *got, const sv_checkpoint *checkpoint) {
    if (!checkpoint)
        return sv_set_error(SV_ERR_INVALID, "resumed from nothing");
    layers expected;
    fill(&expected, sv_checkpoint_summary(checkpoint)->step);
    return memcmp(got->bytes, expected.bytes, sizeof got->bytes) == 0
               ? SV_OK
               : sv_set_error(SV_ERR_INVALID, "wrong bytes");
}

sv_status layers_load(sv_store *store, const char *ref, int64_t *step) {
    layers l = {0};
    sv_state *state;
    sv_checkpoint *checkpoint = NULL;
    sv_status status = describe(&l, &state);
    if (status == SV_OK)
        status = ref ? sv_load(store, ref, state, 0, &checkpoint)
                     : sv_resume(store, state, 0, &checkpoint);
    if (status == SV_OK)
        status = compare(&l, checkpoint);
    if (status == SV_OK && step)
        *step = sv_checkpoint_summary(checkpoint)->step;
    sv_checkpoint_free(checkpoint);
    sv_state_free(state);
    return status;
}

sv_status layers_read(sv_checkpoint *checkpoint) {
    layers l = {0};
    sv_state *state;
    sv_status status = describe(&l, &state);
    if (status == SV_OK)
        status = sv_checkpoint_read(checkpoint, state);
    sv_state_free(state);
    return status == SV_OK ? compare(&l, checkpoint) : status;
}

static int stay_buffered(sv_system *self, int fd, bool direct) {
    (void)self;
    (void)fd;
    return direct ? -EINVAL : 0;
}

static int skip_writeback(sv_system *self, int fd) {
    return stay_buffered(self, fd, false);
}

sv_store *open_unsynced(const char *location, faults *layer, warnings *heard) {
    sv_store *store;
    faults_install(layer);
    layer->skip_fsync = true;
    layer->system.set_direct = stay_buffered;
    layer->system.start_writeback = skip_writeback;
    assert_ok(open_store(location, NULL, heard, &store));
    faults_remove();
    return store;
}

const char *steps_of(sv_store *store, bool all) {
    static char text[4096];
    size_t used = 0;
    sv_history *history;
    assert_ok(sv_history_open(store, all, &history));
    for (text[0] = '\0';;) {
        const sv_history_item *item;
        assert_ok(sv_history_next(history, &item));
        if (!item)
            break;
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%" PRId64, used ? " " : "",
                                 item->summary.step);
        assert_true(used < sizeof text);
    }
    sv_history_free(history);
    return text;
}

const char *path_in(const char *folder, const char *name) {
    static char path[256];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static int64_t aging_seconds;

static int age_file(const char *path, const struct stat *info, int type, struct FTW *walk) {
    (void)walk;
    struct timespec times[2] = {info->st_atim, info->st_mtim};
    times[1].tv_sec -= aging_seconds;
    return type == FTW_F ? utimensat(AT_FDCWD, path, times, 0) : 0;
}

void age_files(const char *folder, int64_t seconds) {
    aging_seconds = seconds;
    assert_int_equal(nftw(folder, age_file, 8, FTW_PHYS), 0);
}
