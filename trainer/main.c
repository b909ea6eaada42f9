/* stepvault-train: GPT-2 with data, tensor and pipeline parallelism, checkpointed by Stepvault. */
#include "checkpoints.h"
#include "drills.h"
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

/* JSON has no NaN. */
static void log_number(FILE *log, const char *name, double value) {
    if (isfinite(value))
        fprintf(log, ", \"%s\": %.17g", name, value);
    else
        fprintf(log, ", \"%s\": null", name);
}

static void report_step(const run *self, FILE *log, double rate, bool skipped) {
    if (self->step == 1 || self->step % PRINT_EVERY == 0 || self->step == self->config.steps ||
        skipped)
        say("step %" PRId64 ": loss %.4f, gradient norm %.3f, lr %.3g%s", self->step, self->loss,
            self->gradient_norm, rate, skipped ? "; update skipped" : "");
    if (!log)
        return;
    fprintf(log, "{\"step\": %" PRId64, self->step);
    log_number(log, "loss", self->loss);
    log_number(log, "grad_norm", self->gradient_norm);
    log_number(log, "lr", rate);
    fputs(skipped ? ", \"skipped\": true}\n" : "}\n", log);
    if (fflush(log) != 0)
        fail(EXIT_FAILED, "cannot write --log %s: %s", self->config.log, strerror(errno));
}

/* Moves past the batches that rewinds have asked to skip, and returns the next one's number. */
static int64_t next_batch(run *self) {
    int64_t batch = sv_directives_batch(self->directives, self->step + 1);
    int64_t skipped = batch - sv_directives_batch(self->directives, self->step) - 1;
    if (skipped > (INT64_MAX / 2 - self->next_sample) / self->config.batch)
        fail(EXIT_FAILED, "cannot skip %" PRId64 " batches: samples are counted up to 2^62",
             skipped);
    self->next_sample += skipped * self->config.batch;
    return batch;
}

static sv_verdict judge_step(const run *self, checkpoints *saves) {
    sv_reading reading = {self->step + 1, self->loss, .gradient_norm = self->gradient_norm};
    sv_verdict verdict;
    must(sv_watch_step(saves->watch, &reading, &verdict));
    if (verdict.diverged) {
        char why[512];
        snprintf(why, sizeof why, "%s", sv_error_message());
        checkpoints_wait(saves);
        fail(EXIT_FAILED, "%s", why);
    }
    if (verdict.update && !(isfinite(self->loss) && isfinite(self->gradient_norm))) {
        checkpoints_wait(saves);
        fail(EXIT_FAILED,
             "step %" PRId64 " diverged: the loss is %g and the gradient norm %g. The step was not "
             "saved. Try a lower --lr, or an earlier checkpoint",
             self->step + 1, self->loss, self->gradient_norm);
    }
    return verdict;
}

static sv_verdict take_step(run *self, model *gpt, checkpoints *saves, FILE *log) {
    int64_t batch = next_batch(self);
    double rate = optimizer_rate(&self->config, self->schedule_position) *
                  sv_directives_lr_factor(self->directives, self->step + 1);
    drills_before_gradients(self, batch);
    self->loss = model_gradients(gpt, &self->data, (uint64_t)self->next_sample);
    self->gradient_norm = optimizer_gradient_norm(&self->weights);
    sv_verdict verdict = judge_step(self, saves);
    checkpoints_before_update(saves);
    if (verdict.update)
        optimizer_update(&self->weights, &self->config, rate, self->gradient_norm);
    drills_after_update(self, batch);
    self->stepped = true;
    self->step++;
    self->schedule_position++;
    self->next_sample += self->config.batch;
    report_step(self, log, rate, !verdict.update);
    return verdict;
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
    sv_verdict verdict = {0};
    while (self->step < config->steps && !verdict.stop) {
        verdict = take_step(self, gpt, saves, log);
        if (verdict.save)
            checkpoints_save(saves);
    }
    if (verdict.stop)
        say("step %" PRId64 ": stopping, as a signal or a switch has asked", self->step);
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
