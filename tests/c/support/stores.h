/* A small training state, and ways to look at and damage a store's files. */
#ifndef SV_TESTS_STORES_H
#define SV_TESTS_STORES_H

#include "support/testing.h"

/* Its weight has several leaves and strips. */
enum { MODEL_ROWS = 96, MODEL_COLUMNS = 256, MODEL_BIASES = 40 };

typedef struct model {
    float weight[MODEL_ROWS * MODEL_COLUMNS];
    uint16_t bias[MODEL_BIASES];
    int64_t counter;
} model;

/* The same seed gives the same model. */
void model_fill(model *m, uint64_t seed);
bool model_is(const model *m, uint64_t seed);
/* This rank's rows of the weight; the rest is replicated. `group` may be NULL. */
sv_status model_state(model *m, const sv_group *group, sv_state **state);
/* Saves the model of seed `step`. */
sv_status model_save(sv_store *store, const sv_group *group, int64_t step);
/* Resumes if `ref` is NULL. `*step` is -1 for a fresh start. Wrong bytes in this rank's part are
 * SV_ERR_INVALID. */
sv_status model_load(sv_store *store, const sv_group *group, const char *ref, int64_t *step);

typedef struct warnings {
    int count;
    char text[16384];
} warnings;

/* Collects warnings in `heard`, or drops them if it is NULL. For one thread at a time. */
sv_status open_store(const char *location, const sv_group *group, warnings *heard,
                     sv_store **store);

typedef struct file_list {
    size_t count;
    char paths[256][256];
} file_list;

/* The files below `folder` whose paths end in `suffix`, sorted. */
void list_files(const char *folder, const char *suffix, file_list *files);
uint64_t file_size(const char *path);
void flip_bit(const char *path, uint64_t offset, unsigned bit);

#endif
