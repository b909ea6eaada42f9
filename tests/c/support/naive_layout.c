#include "support/naive_layout.h"

#include <stdio.h>
#include <string.h>

#include "format/memory.h"

#define MAX_LENGTH 512
#define APPEND(text, ...)                                                                          \
    (void)snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

/* The logical index at each place along an axis. */
typedef struct line {
    size_t count;
    int64_t at[MAX_LENGTH];
} line;

typedef SV_ARRAY(int64_t) cell_list;

int64_t naive_cell(size_t parameter, uint64_t row_major_index) {
    return (int64_t)(row_major_index * NAIVE_MAX_PARAMETERS + parameter);
}

uint32_t naive_rank_count(const naive_layout *layout) {
    return layout->grid.dp * layout->grid.tp * layout->grid.pp;
}

static void copy_run(line *to, const line *from, uint64_t start, uint64_t count) {
    for (uint64_t i = 0; i < count; i++)
        to->at[to->count++] = from->at[start + i];
}

/* Deals things out like cards to learn each hand's size, then gives each hand neighbours. */
static uint64_t balanced_owner(uint64_t index, uint64_t total, uint64_t hands) {
    uint64_t owner = 0;
    for (uint64_t passed = 0;; owner++) {
        for (uint64_t card = owner; card < total; card += hands)
            passed++;
        if (index < passed)
            return owner;
    }
}

static bool holds(const naive_cut *cut, uint64_t index, uint64_t length, uint64_t degree,
                  uint64_t rank) {
    uint64_t owner = 0;
    if (cut->kind == NAIVE_HEADS && cut->heads < degree)
        return index / (length / cut->heads) == rank / (degree / cut->heads);
    if (cut->kind == NAIVE_SIZES)
        for (uint64_t passed = cut->sizes[0]; index >= passed; passed += cut->sizes[owner])
            owner++;
    else if (cut->kind == NAIVE_CEIL)
        owner = index / ((length + degree - 1) / degree);
    else
        owner = balanced_owner(index, length, degree);
    return owner == rank;
}

static void cut_segments(const naive_cut *cut, const line *whole, uint64_t degree, uint64_t rank,
                         line *kept) {
    for (uint64_t i = 0; i < cut->segments; i++) {
        uint64_t which = (i + cut->turn) % cut->segments, start = 0;
        for (uint64_t j = 0; j < which; j++)
            start += cut->segment_lengths[j];
        line segment = {0};
        copy_run(&segment, whole, start, cut->segment_lengths[which]);
        while (cut->kind == NAIVE_PADDED && segment.count % (cut->pad * degree))
            segment.at[segment.count++] = NAIVE_PADDING;
        for (uint64_t j = 0; j < segment.count; j++)
            if (holds(cut, j, segment.count, degree, rank))
                copy_run(kept, &segment, j, 1);
    }
}

typedef struct head {
    char kind;
    uint64_t number;
} head;

/* Lists the queries from `first` on with the keys and values that they attend to. */
static size_t list_heads(const naive_cut *cut, bool grouped, uint64_t first, uint64_t count,
                         head *heads) {
    uint64_t group = SV_MAX(cut->heads / cut->kv_heads, 1), end = first + count;
    size_t listed = 0;
    for (uint64_t query = first; query < end; query++) {
        heads[listed++] = (head){'q', query};
        if (grouped && (query + 1 == end || (query + 1) % group == 0)) {
            heads[listed++] = (head){'k', query / group};
            heads[listed++] = (head){'v', query / group};
        }
    }
    for (const char *kind = "kv"; *kind && !grouped; kind++)
        for (uint64_t number = first / group; number <= (end - 1) / group; number++)
            heads[listed++] = (head){*kind, number};
    return listed;
}

static void cut_qkv(const naive_cut *cut, const line *whole, uint64_t degree, uint64_t rank,
                    line *kept) {
    head all[64], own[64];
    size_t all_count = list_heads(cut, cut->grouped, 0, cut->heads, all);
    uint64_t each = cut->heads / degree;
    size_t own_count = list_heads(cut, cut->grouped_locally, rank * each, each, own);
    for (size_t i = 0; i < own_count; i++)
        for (size_t j = 0; j < all_count; j++)
            if (own[i].kind == all[j].kind && own[i].number == all[j].number)
                copy_run(kept, whole, j * whole->count / all_count, whole->count / all_count);
}

static bool holds_layer(const sv_grid *grid, uint64_t layer, uint64_t layer_count) {
    uint64_t run = balanced_owner(layer, layer_count, (uint64_t)grid->pp * grid->virtual_stages);
    return run % grid->pp == grid->pp_rank;
}

static void apply(const naive_cut *cut, const sv_grid *grid, uint64_t degree, uint64_t rank,
                  line *axes) {
    line *axis = &axes[cut->axis], kept = {0};
    if (cut->kind == NAIVE_NONE)
        return;
    if (cut->kind == NAIVE_QKV)
        cut_qkv(cut, axis, degree, rank, &kept);
    else if (cut->kind != NAIVE_LAYERS)
        cut_segments(cut, axis, degree, rank, &kept);
    for (size_t i = 0; cut->kind == NAIVE_LAYERS && i < axis->count; i++)
        if (holds_layer(grid, i, axis->count))
            copy_run(&kept, axis, i, 1);
    *axis = kept;
}

static void push(cell_list *cells, int64_t cell) {
    assert_ok(SV_PUSH(cells, cell));
}

static void pad_to(cell_list *cells, uint64_t multiple) {
    while (cells->count % multiple)
        push(cells, NAIVE_PADDING);
}

static void append_local(const naive_model *model, size_t index, const struct naive_rule *rule,
                         const sv_grid *grid, cell_list *cells) {
    const struct naive_parameter *parameter = &model->parameters[index];
    line axes[NAIVE_MAX_DIMS] = {0};
    for (uint32_t axis = 0; axis < parameter->ndim; axis++)
        for (line *l = &axes[axis]; l->count < parameter->shape[axis]; l->count++)
            l->at[l->count] = (int64_t)l->count;
    apply(&rule->pp, grid, grid->pp, grid->pp_rank, axes);
    apply(&rule->ep, grid, grid->ep, grid->ep_rank, axes);
    apply(&rule->tp, grid, grid->tp, grid->tp_rank, axes);
    if (rule->dp.kind != NAIVE_NONE) { /* it cuts whatever the others left on this rank */
        naive_cut last = rule->dp;
        last.segment_lengths[0] = axes[last.axis].count;
        apply(&last, grid, grid->dp, grid->dp_rank, axes);
    }
    uint64_t count = 1;
    for (uint32_t axis = 0; axis < parameter->ndim; axis++)
        count *= axes[axis].count;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t rest = i, logical = 0, stride = 1;
        bool padding = false;
        for (uint32_t axis = parameter->ndim; axis--; rest /= axes[axis].count) {
            int64_t at = axes[axis].at[rest % axes[axis].count];
            padding |= at == NAIVE_PADDING;
            logical += (uint64_t)at * stride;
            stride *= parameter->shape[axis];
        }
        push(cells, padding ? NAIVE_PADDING : naive_cell(index, logical));
    }
}

/* Moves one of `whole`'s equal parts to the end of `kept`, and empties `whole`. */
static void keep_part(cell_list *whole, const sv_flat *flat, cell_list *kept) {
    pad_to(whole, flat->parts * flat->part_align);
    for (size_t i = 0; i < whole->count; i++)
        if (i / (whole->count / flat->parts) == flat->part)
            push(kept, whole->items[i]);
    whole->count = 0;
}

static bool is_here(const naive_model *model, size_t index, const struct naive_rule *rule,
                    const sv_grid *grid) {
    const struct naive_parameter *parameter = &model->parameters[index];
    bool first = grid->pp_rank == 0, last = grid->pp_rank == grid->pp - 1;
    bool staged[] = {first, last, first || last,
                     holds_layer(grid, parameter->layer, model->layer_count), true};
    return staged[rule->stage] &&
           (!rule->named_expert ||
            balanced_owner(parameter->expert, model->expert_count, grid->ep) == grid->ep_rank);
}

void naive_fill(const naive_model *model, const naive_layout *layout, const sv_grid *placed,
                size_t which, naive_memory *memory) {
    uint32_t spread = which == 1 ? placed->ep : 1;
    bool cut = layout->zero && which != 2;
    sv_flat *flat = &memory->flat;
    *flat = (sv_flat){.parameters = memory->tensors,
                      .parts = cut ? placed->dp / spread : 1,
                      .part = cut ? placed->dp_rank / spread : 0,
                      .parameter_align = layout->parameter_align,
                      .part_align = layout->part_align,
                      .per_parameter = layout->per_parameter};
    cell_list whole = {0}, kept = {0};
    for (size_t i = 0; i < model->count; i++) {
        const struct naive_rule *rule = &layout->rules[i];
        const struct naive_parameter *p = &model->parameters[i];
        size_t home = rule->dp.kind ? 2 : rule->ep.kind || rule->named_expert;
        if (home != which || !is_here(model, i, rule, placed))
            continue;
        memory->indices[flat->parameter_count] = i;
        memory->tensors[flat->parameter_count++] =
            (sv_tensor){.name = p->name, .ndim = p->ndim, .shape = p->shape, .layout = rule->text};
        pad_to(flat->per_parameter ? &kept : &whole, flat->parameter_align);
        append_local(model, i, rule, placed, &whole);
        if (flat->per_parameter)
            keep_part(&whole, flat, &kept);
    }
    keep_part(&whole, flat, &kept);
    free(whole.items);
    memory->cells = kept.items;
    memory->cell_count = kept.count;
}

static uint64_t between(uint64_t *seed, uint64_t low, uint64_t high) {
    return low + random_below(seed, high - low + 1);
}

void naive_random_model(uint64_t *seed, naive_model *model) {
    static const sv_dtype dtypes[] = {SV_U8, SV_BF16, SV_F32, SV_I64};
    *model = (naive_model){.count = between(seed, 1, NAIVE_MAX_PARAMETERS),
                           .dtype = dtypes[random_below(seed, SV_COUNT_OF(dtypes))],
                           .layer_count = between(seed, 8, 11),
                           .expert_count = 24};
    for (size_t i = 0; i < model->count; i++) {
        struct naive_parameter *p = &model->parameters[i];
        p->layer = random_below(seed, model->layer_count);
        p->expert = random_below(seed, model->expert_count);
        APPEND(p->name, "h.%ju.experts.%ju.w%zu", p->layer, p->expert, i);
        p->ndim = random_below(seed, 16) ? between(seed, 1, NAIVE_MAX_DIMS) : 0;
        for (uint32_t axis = 0; axis < p->ndim; axis++) {
            uint64_t factor = axis < 2 && random_below(seed, 2) ? 2 * between(seed, 1, 3) : 1;
            p->shape[axis] =
                random_below(seed, 64) ? factor * between(seed, 1, axis < 2 ? 9 : 3) : 0;
        }
    }
}

static bool is_possible(const naive_cut *cut, uint64_t length, uint64_t degree) {
    if (cut->kind == NAIVE_QKV)
        return cut->heads % cut->kv_heads == 0 && length % (cut->heads + 2 * cut->kv_heads) == 0 &&
               cut->heads % degree == 0 &&
               (cut->kv_heads % degree == 0 || degree % cut->kv_heads == 0);
    if (cut->kind == NAIVE_HEADS && cut->heads % degree && degree % cut->heads)
        return false;
    uint64_t divisor = cut->kind == NAIVE_HEADS ? cut->heads : cut->kind == NAIVE_EVEN ? degree : 1;
    for (uint64_t i = 0; i < cut->segments; i++)
        if (cut->segment_lengths[i] % divisor)
            return false;
    return true;
}

/* Leaves NAIVE_NONE if no cut of the kind that it draws fits. */
static naive_cut random_cut(uint64_t *seed, uint32_t axis, uint64_t length, uint64_t degree,
                            naive_kind last_kind) {
    naive_kind kind = between(seed, NAIVE_NONE, last_kind);
    for (int attempt = 0; kind != NAIVE_NONE && attempt < 40; attempt++) {
        naive_cut cut = {.kind = kind, .axis = axis};
        cut.segments = kind == NAIVE_SIZES ? 1 : between(seed, 1, 3);
        cut.turn = random_below(seed, cut.segments);
        cut.pad = between(seed, 1, 4);
        cut.heads = kind == NAIVE_QKV ? degree * between(seed, 1, 2) : between(seed, 1, 8);
        cut.kv_heads = between(seed, 1, cut.heads);
        cut.grouped = random_below(seed, 2);
        cut.grouped_locally = random_below(seed, 2);
        bool equal = random_below(seed, 2);
        for (uint64_t i = 0; i < length; i++) {
            cut.segment_lengths[equal ? i % cut.segments : random_below(seed, cut.segments)]++;
            cut.sizes[random_below(seed, degree)]++;
        }
        if (is_possible(&cut, length, degree))
            return cut;
    }
    return (naive_cut){0};
}

static void write_list(struct naive_rule *rule, const char *key, const uint64_t *list,
                       size_t count) {
    APPEND(rule->text, ", %s", key);
    for (size_t i = 0; i < count; i++)
        APPEND(rule->text, "%c%ju", i ? ':' : '=', list[i]);
}

static void write_cut(struct naive_rule *rule, const char *over, const naive_cut *cut,
                      uint64_t degree) {
    if (cut->kind == NAIVE_NONE)
        return;
    if (cut->kind == NAIVE_QKV) {
        const char *orders[] = {"contiguous", cut->heads == cut->kv_heads ? "per_head" : "grouped"};
        APPEND(rule->text, " qkv(%u, heads=%ju, kv=%ju, order=%s, local=%s)", cut->axis, cut->heads,
               cut->kv_heads, orders[cut->grouped], orders[cut->grouped_locally]);
        return;
    }
    APPEND(rule->text, " %s(%u", over, cut->axis);
    if (cut->kind == NAIVE_BALANCED || cut->kind == NAIVE_CEIL)
        APPEND(rule->text, cut->kind == NAIVE_CEIL ? ", ceil" : ", balanced");
    if (cut->kind == NAIVE_SIZES)
        write_list(rule, "sizes", cut->sizes, degree);
    if (cut->kind == NAIVE_PADDED)
        write_list(rule, "pad", &cut->pad, 1);
    if (cut->kind == NAIVE_HEADS)
        write_list(rule, "heads", &cut->heads, 1);
    if (cut->segments > 1) {
        const uint64_t *lengths = cut->segment_lengths, n = cut->segments;
        bool equal = lengths[0] == lengths[1] && lengths[1] == lengths[n - 1];
        write_list(rule, "fused", equal ? &n : lengths, equal ? 1 : n);
        write_list(rule, "local", (uint64_t[]){cut->turn, (cut->turn + 1) % n, (cut->turn + 2) % n},
                   n);
    }
    APPEND(rule->text, ")");
}

static void random_rule(uint64_t *seed, const naive_model *model, const struct naive_parameter *p,
                        const sv_grid *grid, struct naive_rule *rule) {
    static const char *const stages[] = {"pp(first)", "pp(last)", "pp(first, last)", "layer", ""};
    uint32_t axis = p->ndim ? random_below(seed, p->ndim) : 0;
    bool stackable = p->ndim > 1 && p->shape[axis] >= (uint64_t)grid->pp * grid->virtual_stages;
    rule->stage = between(seed, 0, stackable ? NAIVE_STACKED : NAIVE_LAYER);
    APPEND(rule->text, "%s", stages[rule->stage]);
    if (rule->stage == NAIVE_LAYER)
        APPEND(rule->text, "(of=%ju)", model->layer_count);
    uint32_t free_axes = p->ndim;
    if (stackable && rule->stage == NAIVE_STACKED) {
        rule->pp = (naive_cut){.kind = NAIVE_LAYERS, .axis = axis};
        axis = (axis + 1) % p->ndim;
        free_axes--;
    }
    uint64_t dice = random_below(seed, 6);
    rule->named_expert = dice == 0;
    if (rule->named_expert)
        APPEND(rule->text, " expert(of=%ju)", model->expert_count);
    if (dice == 1 && free_axes > 1) {
        rule->ep = random_cut(seed, axis, p->shape[axis], grid->ep, NAIVE_CEIL);
        axis = (axis + 1) % p->ndim;
    }
    if (p->ndim)
        rule->tp = random_cut(seed, axis, p->shape[axis], grid->tp, NAIVE_QKV);
    if (dice == 2 && p->ndim)
        rule->dp = (naive_cut){.kind = between(seed, NAIVE_BALANCED, NAIVE_CEIL),
                               .axis = random_below(seed, p->ndim),
                               .segments = 1};
    write_cut(rule, "tp", &rule->tp, grid->tp);
    write_cut(rule, "dp", &rule->dp, grid->dp);
    write_cut(rule, "ep", &rule->ep, grid->ep);
    write_cut(rule, "pp", &rule->pp, grid->pp);
}

void naive_random_layout(uint64_t *seed, const naive_model *model, naive_layout *layout) {
    memset(layout, 0, sizeof *layout);
    sv_grid *grid = &layout->grid;
    do {
        grid->dp = between(seed, 1, 4);
        grid->tp = between(seed, 1, NAIVE_MAX_DEGREE);
        grid->pp = between(seed, 1, 4);
        grid->ep = between(seed, 1, 2) == 1 ? grid->dp : between(seed, 1, 2);
    } while (naive_rank_count(layout) > NAIVE_MAX_RANKS || grid->dp % grid->ep);
    grid->virtual_stages = between(seed, 1, 2);
    layout->zero = random_below(seed, 3);
    layout->per_parameter = !random_below(seed, 3);
    layout->parameter_align = between(seed, 1, 5);
    layout->part_align = between(seed, 1, 5);
    for (size_t i = 0; i < model->count; i++)
        random_rule(seed, model, &model->parameters[i], grid, &layout->rules[i]);
}
