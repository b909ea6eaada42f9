/* Finds the rule of each tensor of a checkpoint, and the ranks that it puts the tensor on. */
#include <string.h>

#include "recovery/layout/local.h"
#include "recovery/layout/plan.h"

/* Stands for a count that no rule states, until all names have been seen. */
#define UNSTATED UINT64_MAX

typedef struct survey {
    sv_reshard_plan *plan;
    const sv_checkpoint *checkpoint;
    const sv_reshard_options *options;
    bool used[SV_OVER_COUNT], any_buffer;
    uint64_t layers_seen, experts_seen;
} survey;

static const char *from_file(survey *s, const char *name) {
    size_t index = sv_rules_match(s->options->rules, name);
    if (index == sv_rules_count(s->options->rules))
        return NULL;
    s->plan->lines_used[index] = true;
    return sv_rules_at(s->options->rules, index)->rule;
}

static bool same_shape(const sv_tensor *a, const sv_tensor *b) {
    return a->ndim == b->ndim &&
           (!a->ndim || !memcmp(a->shape, b->shape, a->ndim * sizeof *a->shape));
}

static sv_status read_number(const sv_numbering *numbering, const char *name, uint64_t *number,
                             uint64_t *total, uint64_t *seen) {
    if (!numbering->present)
        return SV_OK;
    SV_TRY(sv_numbering_find(numbering, name, number, NULL));
    *total = numbering->total ? numbering->total : UNSTATED;
    *seen = SV_MAX(*seen, *number + 1);
    return SV_OK;
}

static sv_status find_home(survey *s, const char *text, const char *name, sv_home *home) {
    sv_rule rule;
    SV_TRY(sv_rule_parse(text, &rule));
    *home = (sv_home){.first_stage = rule.first_stage, .last_stage = rule.last_stage};
    s->used[SV_OVER_PP] |= rule.layer.present || rule.first_stage || rule.last_stage;
    s->used[SV_OVER_EP] |= rule.expert.present;
    if (s->options->grid.pp > 1)
        SV_TRY(read_number(&rule.layer, name, &home->layer, &home->layer_total, &s->layers_seen));
    if (s->options->grid.ep > 1)
        SV_TRY(
            read_number(&rule.expert, name, &home->expert, &home->expert_total, &s->experts_seen));
    return SV_OK;
}

static bool is_cut_by_zero(const sv_tensor *tensor, uint32_t stage) {
    sv_role role = tensor->role;
    bool optimizer = role == SV_ROLE_MASTER || role == SV_ROLE_MOMENT1 || role == SV_ROLE_MOMENT2 ||
                     (role == SV_ROLE_OPTIMIZER && tensor->ndim > 0);
    return (optimizer && stage >= 1) || (role == SV_ROLE_WEIGHT && stage == 3);
}

static sv_status note_splits(survey *s, sv_planned_tensor *planned) {
    const sv_tensor *tensor = &planned->info->tensor;
    sv_rule rule;
    SV_TRY(sv_rule_parse(planned->rule, &rule));
    for (sv_over over = 0; over < SV_OVER_COUNT; over++)
        s->used[over] |= rule.cuts[over].present;
    planned->home.stacked_layers = rule.cuts[SV_OVER_PP].present;
    bool expert = rule.cuts[SV_OVER_EP].present || planned->home.expert_total;
    if (expert && rule.cuts[SV_OVER_DP].present && s->options->grid.ep > 1)
        return sv_fail(SV_ERR_INVALID, "experts are spread over the dp ranks already, so dp() "
                                       "cannot split them too. Use a ZeRO stage");
    if (rule.cuts[SV_OVER_DP].present || !is_cut_by_zero(tensor, s->options->zero))
        return SV_OK;
    planned->buffer = 2 * (1 + tensor->role * SV_DTYPE_COUNT + tensor->dtype) + expert;
    s->any_buffer = true;
    return SV_OK;
}

/* Optimizer state lives with its parameter, and is split like it if it has its shape. */
static sv_status assign(survey *s, sv_planned_tensor *planned) {
    const sv_tensor *tensor = &planned->info->tensor;
    const char *name = tensor->parameter ? tensor->parameter : tensor->name;
    const sv_tensor_info *owner = sv_checkpoint_find(s->checkpoint, name);
    bool follows = owner ? same_shape(tensor, &owner->tensor) : tensor->ndim > 0;
    const char *rule = from_file(s, name);
    if (!rule)
        rule = tensor->layout || !owner ? tensor->layout : owner->tensor.layout;
    planned->rule = follows ? rule : tensor->layout;
    SV_TRY(find_home(s, rule, name, &planned->home));
    return note_splits(s, planned);
}

static sv_status check_degrees_are_used(const survey *s) {
    const sv_grid *grid = &s->options->grid;
    for (sv_over over = 0; over < SV_OVER_DP; over++)
        if (sv_grid_degree(grid, over) > 1 && !s->used[over])
            return sv_fail(SV_ERR_INVALID,
                           "%s is %u, but no tensor has a rule that uses it.\nGive a rules file, "
                           "with lines such as: %s",
                           sv_over_name(over), sv_grid_degree(grid, over),
                           (const char *[]){"*.layers.* layer", "*.experts.* expert",
                                            "*.up_proj.weight tp(0)"}[over]);
    if (s->options->zero && !s->any_buffer && !s->used[SV_OVER_DP])
        return sv_fail(SV_ERR_INVALID,
                       "ZeRO stage %u has nothing to cut: no tensor is marked as %s",
                       s->options->zero,
                       s->options->zero == 3 ? "a weight or optimizer state" : "optimizer state");
    return SV_OK;
}

sv_status sv_plan_assign(sv_reshard_plan *plan, const sv_checkpoint *checkpoint,
                         const sv_reshard_options *options) {
    survey s = {.plan = plan, .checkpoint = checkpoint, .options = options};
    size_t count = sv_checkpoint_tensor_count(checkpoint);
    plan->tensors = sv_arena_alloc(&plan->arena, count, sizeof *plan->tensors);
    plan->lines_used = sv_arena_alloc(&plan->arena, sv_rules_count(options->rules), sizeof(bool));
    if (!plan->tensors || !plan->lines_used)
        return SV_ERR_NO_MEMORY;
    plan->count = count;
    for (size_t i = 0; i < count; i++) {
        const sv_tensor_info *info = plan->tensors[i].info = sv_checkpoint_tensor(checkpoint, i);
        plan->tensors[i].rule = info->tensor.layout;
        if (!info->tensor.per_rank)
            SV_TRY(sv_layout_blame(assign(&s, &plan->tensors[i]), &info->tensor));
    }
    for (size_t i = 0; i < count; i++) {
        sv_home *home = &plan->tensors[i].home;
        if (home->layer_total == UNSTATED)
            home->layer_total = s.layers_seen;
        if (home->expert_total == UNSTATED)
            home->expert_total = s.experts_seen;
    }
    plan->splits_over_dp = s.any_buffer || s.used[SV_OVER_DP];
    return check_degrees_are_used(&s);
}

void sv_plan_free(sv_reshard_plan *plan) {
    for (size_t i = 0; i < plan->count; i++)
        free((void *)plan->tensors[i].boxes.items);
    sv_arena_free(&plan->arena);
}
