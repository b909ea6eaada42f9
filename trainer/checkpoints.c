#include "checkpoints.h"

#include "initial.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define FINGERPRINT "data.fingerprint"
#define TEXT_BYTES 512

/* ---- What a checkpoint holds ---- */

static void add_buffer(sv_state *state, const sv_grid *grid, const sv_flat *flat,
                       const char *prefix, sv_role role, void *data) {
    sv_storage storage = {.prefix = prefix,
                          .dtype = role == SV_ROLE_WEIGHT ? SV_BF16 : SV_F32,
                          .role = role,
                          .data = data,
                          .deferred = true};
    must(sv_layout_add_flat(state, grid, flat, &storage));
}

static void add_tensors(sv_state *state, const parameters *weights) {
    const sv_grid *grid = &weights->ranks->grid;
    for (const block *each = weights->blocks; each < weights->blocks + weights->block_count;
         each++) {
        if (!each->held)
            continue;
        sv_flat whole = {.parameters = each->tensors, .parameter_count = each->count};
        add_buffer(state, grid, weights->zero == 3 ? &each->flat : &whole, NULL, SV_ROLE_WEIGHT,
                   each->weights);
        add_buffer(state, grid, &each->flat, "optim.master.", SV_ROLE_MASTER, each->masters);
        add_buffer(state, grid, &each->flat, "optim.moment1.", SV_ROLE_MOMENT1, each->moment1);
        add_buffer(state, grid, &each->flat, "optim.moment2.", SV_ROLE_MOMENT2, each->moment2);
    }
}

typedef void (*counter_visitor)(void *context, sv_value description, int64_t *counter);

static void visit_counters(run *training, counter_visitor visit, void *context) {
    visit(context, (sv_value){.name = "schedule.position", .role = SV_ROLE_SCHEDULE},
          &training->schedule_position);
    visit(context, (sv_value){.name = "data.next_sample", .role = SV_ROLE_DATA_POSITION},
          &training->next_sample);
    parameters *weights = &training->weights;
    for (block *each = weights->blocks; each < weights->blocks + weights->block_count; each++)
        for (parameter *p = each->parameters; p < each->parameters + each->count; p++) {
            char name[TEXT_BYTES];
            snprintf(name, sizeof name, "optim.step.%s", p->name);
            visit(context,
                  (sv_value){.name = name, .role = SV_ROLE_STEP_COUNT, .parameter = p->name},
                  &p->updates);
        }
}

static void save_counter(void *state, sv_value value, int64_t *counter) {
    value.type = SV_VALUE_INT;
    value.integer = *counter;
    must(sv_state_set(state, &value));
}

static void load_counter(void *checkpoint, sv_value value, int64_t *counter) {
    must(sv_checkpoint_get_int(checkpoint, value.name, counter));
    if (*counter < 0 || *counter > INT64_MAX / 2)
        fail(EXIT_FAILED, "the checkpoint's \"%s\" is %" PRId64 ", which no run can have reached",
             value.name, *counter);
}

/* `stepvault export --format hf` writes this as config.json. */
static void add_hf_config(sv_state *state, const settings *config) {
    const char *end_of_text = config->vocab == 50257 ? "50256" : "null";
    char text[TEXT_BYTES];
    snprintf(text, sizeof text,
             "{\"model_type\": \"gpt2\", \"architectures\": [\"GPT2LMHeadModel\"], "
             "\"vocab_size\": %d, \"n_positions\": %d, \"n_embd\": %d, \"n_layer\": %d, "
             "\"n_head\": %d, \"activation_function\": \"gelu_new\", \"layer_norm_epsilon\": %g, "
             "\"attn_pdrop\": 0.0, \"embd_pdrop\": 0.0, \"resid_pdrop\": 0.0, "
             "\"tie_word_embeddings\": true, \"bos_token_id\": %s, \"eos_token_id\": %s}\n",
             (int)config->vocab, (int)config->positions, (int)config->width, (int)config->layers,
             (int)config->heads, LAYER_NORM_EPSILON, end_of_text, end_of_text);
    must(sv_state_set_text(state, "hf.config", text));
}

static void add_values(sv_state *state, run *training) {
    settings_save(&training->config, state);
    visit_counters(training, save_counter, state);
    add_hf_config(state, &training->config);
    must(sv_state_set_text(state, FINGERPRINT, training->data.fingerprint));
    if (!training->stepped)
        return;
    must(sv_state_set_metric(state, "loss", training->loss));
    must(sv_state_set_metric(state, "grad_norm", training->gradient_norm));
}

/* ---- Starting and resuming ---- */

static void build(run *training, sv_state *state) {
    dataset_close(&training->data);
    parameters_destroy(&training->weights);
    settings_finish(&training->config);
    dataset_open(&training->data, &training->config);
    parameters_create(&training->weights, &training->config, &training->ranks);
    sv_state_clear(state);
    add_tensors(state, &training->weights);
}

/* The model's shape comes from the checkpoint, so its memory is made only once that is chosen. */
static sv_status before_load(void *context, const sv_checkpoint *checkpoint, sv_state *state) {
    run *training = context;
    settings_resume(&training->config, checkpoint);
    build(training, state);
    return SV_OK;
}

static bool is_same_data(const run *training, const sv_checkpoint *checkpoint) {
    const char *before, *now = training->data.fingerprint, *path = training->config.data;
    must(sv_checkpoint_get_text(checkpoint, FINGERPRINT, &before));
    if (strcmp(before, now) == 0)
        return true;
    if (!training->config.new_data)
        fail(EXIT_USAGE,
             "--data %s has %s, but the checkpoint was trained on %s. Give the same file, or "
             "--new-data to go on with this one",
             path, now, before);
    say("--data: %s (%s) wins over the checkpoint's data (%s)", path, now, before);
    return false;
}

static void obey_directives(run *training) {
    const sv_directives *asked = training->directives;
    settings *config = &training->config;
    if (*asked->reason)
        say("last rewound or reset because: %s", asked->reason);
    if (asked->has_seed) {
        char seed[TEXT_BYTES];
        snprintf(seed, sizeof seed, "%" PRId64, asked->seed);
        settings_override(config, "seed", seed);
    }
    for (size_t i = 0; i < asked->override_count; i++)
        settings_override(config, asked->overrides[i].name, asked->overrides[i].value);
    settings_finish(config);
    training->data.seed = (uint64_t)config->seed;
    for (size_t i = 0; i < asked->skip_count; i++)
        if (asked->skips[i].last > asked->batch)
            say("batches %" PRId64 "-%" PRId64 " will be skipped", asked->skips[i].first,
                asked->skips[i].last);
    if (asked->lr_scale != 1)
        say("the learning rate is scaled by %g", asked->lr_scale);
}

static void resume(checkpoints *self, sv_checkpoint *checkpoint) {
    run *training = self->training;
    const sv_summary *summary = sv_checkpoint_summary(checkpoint);
    if (is_same_data(training, checkpoint))
        must(sv_watch_resume(self->watch, checkpoint));
    visit_counters(training, load_counter, checkpoint);
    training->step = self->saved_step = summary->step;
    say("resumed step %" PRId64 " (@%.12s), saved by %u rank%s%s", summary->step, summary->id,
        summary->ranks, summary->ranks == 1 ? "" : "s",
        training->config.init ? "; --init is only for a new run" : "");
    obey_directives(training);
}

static void start_from(run *training, sv_state *state) {
    sv_store *store;
    sv_checkpoint *source;
    must(sv_store_open(training->config.init, &(sv_options){.must_exist = true}, &store));
    must(sv_checkpoint_open(store, "latest", &source));
    initial_shape(&training->config, source);
    build(training, state);
    initial_copy(&training->weights, source);
    say("starting a new run from the weights of %s (@%.12s)", training->config.init,
        sv_checkpoint_summary(source)->id);
    sv_checkpoint_free(source);
    must(sv_store_close(store));
}

static void open_watch(checkpoints *self) {
    const settings *config = &self->training->config;
    const team *all = &self->training->ranks.all;
    if (all->size > 1)
        must(sv_mpi_group_new(all->communicator, all->timeout_ms, &self->watch_group));
    sv_watch_options options = {.group = self->watch_group,
                                .save_every = config->save_every,
                                .last_step = config->steps,
                                .unguarded = config->unguarded};
    must(sv_watch_open(config->store, &options, &self->watch));
}

void checkpoints_open(checkpoints *self, run *training) {
    *self = (checkpoints){.training = training, .saved_step = -1};
    const team *all = &training->ranks.all;
    if (all->size > 1)
        must(sv_mpi_group_new(all->communicator, all->timeout_ms, &self->group));
    must(sv_store_open(training->config.store, &(sv_options){.group = self->group}, &self->store));
    must(sv_state_new(&self->state));
    sv_state_set_hooks(self->state, &(sv_hooks){.before_load = before_load, .context = training});

    sv_checkpoint *checkpoint;
    must(sv_resume_directed(self->store, self->state, 0, &checkpoint, &training->directives));
    open_watch(self);
    if (checkpoint) {
        resume(self, checkpoint);
        sv_checkpoint_free(checkpoint);
    } else if (training->config.init) {
        start_from(training, self->state);
    } else {
        build(training, self->state);
        initial_random(&training->weights, (uint64_t)training->config.seed);
        say("starting a new run: %s has no checkpoint", training->config.store);
    }
}

void checkpoints_close(checkpoints *self) {
    checkpoints_wait(self);
    sv_state_free(self->state);
    must(sv_store_close(self->store));
    sv_watch_close(self->watch);
    sv_mpi_group_free(self->watch_group);
    sv_mpi_group_free(self->group);
    sv_directives_free(self->training->directives);
}

/* ---- Saving ---- */

void checkpoints_save(checkpoints *self) {
    run *training = self->training;
    checkpoints_wait(self);
    say("step %" PRId64 ": saving", training->step);
    add_values(self->state, training);
    must(sv_watch_save(self->watch, self->state));
    must(sv_save_async(self->store, training->step, self->state, &self->pending));
    self->saved_step = training->step;
}

void checkpoints_before_update(checkpoints *self) {
    if (!self->pending)
        return;
    sv_pending_wait_copied(self->pending);
    /* All ranks collect the result at the same step, so that a failure ends them together. */
    double running = !sv_pending_poll(self->pending, 0);
    team_sum_doubles(&self->training->ranks.all, &running, 1);
    if (running == 0)
        checkpoints_wait(self);
}

void checkpoints_wait(checkpoints *self) {
    if (!self->pending)
        return;
    sv_checkpoint *checkpoint;
    must(sv_pending_wait(self->pending, &checkpoint));
    const sv_summary *summary = sv_checkpoint_summary(checkpoint);
    say("step %" PRId64 ": saved as @%.12s, %.1f MB stored as %.1f MB", summary->step, summary->id,
        (double)summary->logical_bytes / 1e6, (double)summary->stored_bytes / 1e6);
    sv_checkpoint_free(checkpoint);
    sv_pending_free(self->pending);
    self->pending = NULL;
}
