/* The command line, and the part of it that travels in checkpoints. */
#ifndef TRAINER_SETTINGS_H
#define TRAINER_SETTINGS_H

#include <stepvault/checkpoint.h>

#define MAX_SETTINGS 64

typedef struct settings {
    /* This run. */
    const char *store, *data, *log, *init;
    int64_t steps, save_every, dp, tp, pp, zero, micro_batch, threads, timeout_s;
    int64_t poison_at, poison_count, corrupt_at;
    bool save_first, new_data, unguarded;
    /* The model and its samples: fixed for the life of a store. */
    int64_t layers, width, heads, vocab, positions, context, token_bytes;
    /* The recipe: a resumed run keeps it, unless the command line says otherwise. */
    int64_t seed, batch, warmup, decay_steps;
    double lr, min_lr_ratio, beta1, beta2, epsilon, weight_decay, clip;

    bool given[MAX_SETTINGS];
} settings;

/* Returns false if it only printed help. */
bool settings_parse(settings *self, int argc, char **argv);
bool settings_given(const settings *self, const char *name);
/* Sets a number of the model as `origin` dictates, and fails if the command line disagrees. */
void settings_require(settings *self, const char *name, int64_t value, const char *origin);
/* Takes over a checkpoint's settings, and says where the command line overrides them. */
void settings_resume(settings *self, const sv_checkpoint *checkpoint);
/* Sets part of the recipe as a rewind or reset has asked, whatever else has been said. */
void settings_override(settings *self, const char *name, const char *text);
/* Fills in what depends on other settings, and refuses a model that the ranks cannot split. */
void settings_finish(settings *self);
void settings_save(const settings *self, sv_state *state);

#endif
