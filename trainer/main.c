/* stepvault-train: GPT-2 with data, tensor and pipeline parallelism, checkpointed by Stepvault. */
#include "checkpoints.h"
#include "model.h"
#include "optimizer.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define PRINT_EVERY 10
/* Narrower matrices are multiplied faster than threads can share them. */
#define THREADED_WIDTH 256

static FILE *open_log(const char *path) {
    if (!path || job_rank() != 0)
        return NULL;
    FILE *log = fopen(path, "ae");
    if (!log)
        fail(EXIT_FAILED, "cannot append to --log %s: %s", path, strerror(errno));
    return log;
}

static void report_step(const run *self, FILE *log, double rate) {
    if (self->step == 1 || self->step % PRINT_EVERY == 0 || self->step == self->config.steps)
        say("step %" PRId64 ": loss %.4f, gradient norm %.3f, lr %.3g", self->step, self->loss,
            self->gradient_norm, rate);
    if (!log)
        return;
    fprintf(log, "{\"step\": %" PRId64 ", \"loss\": %.17g, \"grad_norm\": %.17g, \"lr\": %.17g}\n",
            self->step, self->loss, self->gradient_norm, rate);
    if (fflush(log) != 0)
        fail(EXIT_FAILED, "cannot write --log %s: %s", self->config.log, strerror(errno));
}

static void take_step(run *self, model *gpt, checkpoints *saves, FILE *log) {
    double rate = optimizer_rate(&self->config, self->schedule_position);
    self->loss = model_gradients(gpt, &self->data, (uint64_t)self->next_sample);
    self->gradient_norm = optimizer_gradient_norm(&self->weights);
    if (!isfinite(self->loss) || !isfinite(self->gradient_norm)) {
        checkpoints_wait(saves);
        fail(EXIT_FAILED,
             "step %" PRId64 " diverged: the loss is %g and the gradient norm %g. The step was not "
             "saved. Try a lower --lr, or an earlier checkpoint",
             self->step + 1, self->loss, self->gradient_norm);
    }
    checkpoints_before_update(saves);
    optimizer_update(&self->weights, &self->config, rate, self->gradient_norm);
    self->stepped = true;
    self->step++;
    self->schedule_position++;
    self->next_sample += self->config.batch;
    report_step(self, log, rate);
}

static void train(run *self, checkpoints *saves, FILE *log) {
    const settings *config = &self->config;
    if (config->save_first)
        checkpoints_save(saves);
    if (saves->saved_step >= config->steps) {
        say("nothing to train for --steps %" PRId64, config->steps);
        return;
    }
    int threads = config->width >= THREADED_WIDTH ? (int)self->ranks.cores : 1;
    kernels_use_threads(config->threads ? (int)config->threads : threads);
    say("%d layers of width %d, batch %d x %d tokens; dp %d, tp %d, pp %d, ZeRO-%d",
        (int)config->layers, (int)config->width, (int)config->batch, (int)config->context,
        (int)config->dp, (int)config->tp, (int)config->pp, (int)config->zero);

    model *gpt = model_new(config, &self->weights);
    while (self->step < config->steps) {
        take_step(self, gpt, saves, log);
        if (config->save_every && self->step % config->save_every == 0)
            checkpoints_save(saves);
    }
    if (saves->saved_step != self->step)
        checkpoints_save(saves);
    model_free(gpt);
}

int main(int argc, char **argv) {
    run self = {0};
    job_start(&argc, &argv);
    if (settings_parse(&self.config, argc, argv)) {
        checkpoints saves;
        FILE *log = open_log(self.config.log);
        mesh_open(&self.ranks, &self.config);
        checkpoints_open(&saves, &self);
        train(&self, &saves, log);
        checkpoints_close(&saves);
        parameters_destroy(&self.weights);
        dataset_close(&self.data);
        mesh_close(&self.ranks);
        if (log)
            fclose(log);
    }
    job_end();
    return 0;
}
