#include "optimizer.h"

#include <math.h>

double optimizer_rate(const settings *config, int64_t position) {
    if (position < config->warmup)
        return config->lr * (double)(position + 1) / (double)config->warmup;
    if (config->decay_steps == 0)
        return config->lr;
    double progress = fmin((double)(position - config->warmup) / (double)config->decay_steps, 1);
    double floor_ratio = config->min_lr_ratio;
    return config->lr * (floor_ratio + (1 - floor_ratio) * (1 + cos(M_PI * progress)) / 2);
}

/* Of the ranks that have the same gradient, the first counts it. */
static bool counts_here(const parameters *weights, const block *owner, const parameter *entry) {
    const mesh *ranks = weights->ranks;
    return owner->held && (entry->split || ranks->tensor.rank == 0) &&
           (weights->zero != 0 || ranks->data.rank == 0) &&
           (owner != weights->tokens || ranks->first_stage);
}

double optimizer_gradient_norm(const parameters *weights) {
    double sum = 0;
    for (const block *each = weights->blocks; each < weights->blocks + weights->block_count; each++)
        for (const parameter *p = each->parameters; p < each->parameters + each->count; p++)
            if (counts_here(weights, each, p))
                sum +=
                    sum_of_squares(parameters_part_gradients(weights, each) + p->start, p->count);
    team_sum_doubles(&weights->ranks->all, &sum, 1);
    return sqrt(sum);
}

void optimizer_update(parameters *weights, const settings *config, double rate,
                      double gradient_norm) {
    bool clipped = config->clip > 0 && gradient_norm > config->clip;
    adamw_step step = {.lr = (float)rate,
                       .beta1 = (float)config->beta1,
                       .beta2 = (float)config->beta2,
                       .epsilon = (float)config->epsilon,
                       .gradient_scale = clipped ? (float)(config->clip / gradient_norm) : 1};
    for (block *each = weights->blocks; each < weights->blocks + weights->block_count; each++)
        for (size_t i = 0; i < each->count; i++) {
            parameter *p = &each->parameters[i];
            p->updates++;
            if (!each->held)
                continue;
            step.weight_decay = each->tensors[i].ndim == 2 ? (float)config->weight_decay : 0;
            step.correction1 = (float)(1 - pow(step.beta1, (double)p->updates));
            step.correction2 = (float)(1 - pow(step.beta2, (double)p->updates));
            adamw(each->masters + p->start, each->moment1 + p->start, each->moment2 + p->start,
                  parameters_part_gradients(weights, each) + p->start, p->count, step);
        }
    parameters_publish(weights);
}
