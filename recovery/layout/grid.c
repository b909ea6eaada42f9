#include "recovery/layout/grid.h"

#include <stdio.h>
#include <string.h>

#include "format/memory.h"

uint32_t sv_grid_degree(const sv_grid *grid, sv_over over) {
    return (const uint32_t[]){grid->pp, grid->ep, grid->tp, grid->dp}[over];
}

uint32_t sv_grid_coordinate(const sv_grid *grid, sv_over over) {
    return (const uint32_t[]){grid->pp_rank, grid->ep_rank, grid->tp_rank, grid->dp_rank}[over];
}

sv_status sv_grid_resolve(const sv_grid *given, sv_grid *grid) {
    *grid = given ? *given : (sv_grid){0};
    grid->dp = SV_MAX(grid->dp, 1);
    grid->tp = SV_MAX(grid->tp, 1);
    grid->pp = SV_MAX(grid->pp, 1);
    grid->ep = SV_MAX(grid->ep, 1);
    grid->virtual_stages = SV_MAX(grid->virtual_stages, 1);
    if ((double)grid->dp * grid->tp * grid->pp > SV_MAX_RANKS || grid->ep > SV_MAX_RANKS)
        return sv_fail(SV_ERR_INVALID, "a grid has at most %d ranks", SV_MAX_RANKS);
    if (grid->virtual_stages > SV_MAX_VIRTUAL_STAGES)
        return sv_fail(SV_ERR_INVALID, "a grid has at most %d virtual stages",
                       SV_MAX_VIRTUAL_STAGES);
    for (sv_over over = 0; over < SV_OVER_COUNT; over++)
        if (sv_grid_coordinate(grid, over) >= sv_grid_degree(grid, over))
            return sv_fail(SV_ERR_INVALID, "%s_rank is %u, but %s is %u", sv_over_name(over),
                           sv_grid_coordinate(grid, over), sv_over_name(over),
                           sv_grid_degree(grid, over));
    return SV_OK;
}

sv_status sv_grid_place(sv_grid *grid, uint32_t rank) {
    grid->dp_rank = grid->tp_rank = grid->pp_rank = grid->ep_rank = 0;
    sv_grid full;
    SV_TRY(sv_grid_resolve(grid, &full));
    if (rank >= full.dp * full.tp * full.pp)
        return sv_fail(SV_ERR_INVALID, "there is no rank %u in a grid of dp %u, tp %u and pp %u",
                       rank, full.dp, full.tp, full.pp);
    if (full.dp % full.ep)
        return sv_fail(SV_ERR_INVALID,
                       "ep %u does not divide dp %u: experts are spread over data-parallel ranks",
                       full.ep, full.dp);
    grid->tp_rank = rank % full.tp;
    grid->dp_rank = rank / full.tp % full.dp;
    grid->pp_rank = rank / full.tp / full.dp;
    grid->ep_rank = grid->dp_rank % full.ep;
    return SV_OK;
}

sv_range sv_balanced_range(uint64_t total, uint64_t parts, uint64_t part) {
    uint64_t least = total / parts, longer = total % parts;
    return (sv_range){part * least + SV_MIN(part, longer), least + (part < longer)};
}

static sv_status listed_runs(const sv_grid *grid, uint64_t layer_count, sv_range *runs) {
    uint64_t start = 0;
    for (uint64_t run = 0; run < (uint64_t)grid->pp * grid->virtual_stages; run++) {
        if (run % grid->pp == grid->pp_rank)
            runs[run / grid->pp] = (sv_range){start, grid->stage_layers[run]};
        start += SV_MIN(grid->stage_layers[run], UINT32_MAX);
    }
    if (start != layer_count)
        return sv_fail(SV_ERR_INVALID, "the stages have %ju layers in all, but the model has %ju",
                       (uintmax_t)start, (uintmax_t)layer_count);
    return SV_OK;
}

sv_status sv_grid_runs(const sv_grid *grid, uint64_t layer_count, sv_range *runs) {
    if (layer_count > SV_RULE_MAX_COUNT)
        return sv_fail(SV_ERR_INVALID, "a model has at most %d layers", SV_RULE_MAX_COUNT);
    if (grid->stage_layers)
        return listed_runs(grid, layer_count, runs);
    uint64_t run_count = SV_MAX((uint64_t)grid->pp * grid->virtual_stages, 1);
    if (layer_count < run_count && run_count > 1)
        return sv_fail(SV_ERR_INVALID, "%ju layers cannot fill %ju pipeline stages",
                       (uintmax_t)layer_count, (uintmax_t)run_count);
    for (uint64_t i = 0; i < grid->virtual_stages; i++)
        runs[i] = sv_balanced_range(layer_count, run_count, i * grid->pp + grid->pp_rank);
    return SV_OK;
}

sv_status sv_grid_layers(const sv_grid *grid, uint64_t layer_count, uint64_t *layers,
                         uint64_t *held_count) {
    sv_grid full;
    sv_range runs[SV_MAX_VIRTUAL_STAGES] = {0};
    *held_count = 0;
    SV_TRY(sv_grid_resolve(grid, &full));
    SV_TRY(sv_grid_runs(&full, layer_count, runs));
    for (uint32_t run = 0; run < full.virtual_stages; run++)
        for (uint64_t i = 0; i < runs[run].count; i++)
            layers[(*held_count)++] = runs[run].start + i;
    return SV_OK;
}

sv_status sv_grid_experts(const sv_grid *grid, uint64_t expert_count, uint64_t *first,
                          uint64_t *held_count) {
    sv_grid full;
    SV_TRY(sv_grid_resolve(grid, &full));
    if (expert_count % full.ep)
        return sv_fail(SV_ERR_INVALID, "ep %u does not divide %ju experts", full.ep,
                       (uintmax_t)expert_count);
    *held_count = expert_count / full.ep;
    *first = *held_count * full.ep_rank;
    return SV_OK;
}

/* Counts the parts of a name that are numbers, and finds the one at `index`. */
static int64_t scan_numbers(const char *name, int64_t index, sv_range *digits) {
    int64_t count = 0;
    for (const char *at = name; *at; at += *at != 0) {
        size_t size = strcspn(at, "./");
        if (size && strspn(at, "0123456789") == size && count++ == index)
            *digits = (sv_range){(uint64_t)(at - name), size};
        at += size;
    }
    return count;
}

sv_status sv_numbering_find(const sv_numbering *numbering, const char *name, uint64_t *number,
                            sv_range *digits) {
    sv_range found = {0};
    int64_t count = scan_numbers(name, numbering->at, &found);
    if (numbering->at < 0)
        scan_numbers(name, count + numbering->at, &found);
    if (!found.count)
        return sv_fail(SV_ERR_INVALID, "its rule needs a layer's or expert's number between dots "
                                       "in the name, as in layers.3.weight");
    *number = strtoull(name + found.start, NULL, 10);
    uint64_t bound = numbering->total ? numbering->total : SV_RULE_MAX_COUNT;
    if (*number >= bound)
        return sv_fail(SV_ERR_INVALID, "the number %ju in its name must be below %ju",
                       (uintmax_t)*number, (uintmax_t)bound);
    if (digits)
        *digits = found;
    return SV_OK;
}

/* `runs` are the model's numbers of what this rank holds, in local order. */
static sv_status renumber(char *name, const sv_numbering *numbering, const sv_range *runs,
                          size_t run_count) {
    uint64_t local, held = 0;
    sv_range digits;
    SV_TRY(sv_numbering_find(numbering, name, &local, &digits));
    for (size_t i = 0; i < run_count; held += runs[i++].count) {
        if (local - held >= runs[i].count)
            continue;
        char text[SV_MAX_NAME_BYTES + 32];
        int size =
            snprintf(text, sizeof text, "%.*s%ju%s", (int)digits.start, name,
                     (uintmax_t)(runs[i].start + local - held), name + digits.start + digits.count);
        if (size > SV_MAX_NAME_BYTES)
            return sv_fail(SV_ERR_INVALID, "a name has at most %d bytes", SV_MAX_NAME_BYTES);
        memcpy(name, text, (size_t)size + 1);
        return SV_OK;
    }
    return sv_fail(SV_ERR_INVALID,
                   "its local number is %ju, but this rank holds only %ju of the %ju",
                   (uintmax_t)local, (uintmax_t)held, (uintmax_t)numbering->total);
}

static sv_status logical_name(const sv_grid *given, const sv_tensor *local, char *name) {
    sv_grid grid;
    sv_rule rule;
    sv_range runs[SV_MAX_VIRTUAL_STAGES] = {0};
    SV_TRY(sv_grid_resolve(given, &grid));
    SV_TRY(sv_rule_parse(local->layout, &rule));
    if (snprintf(name, SV_MAX_NAME_BYTES + 1, "%s", local->name) > SV_MAX_NAME_BYTES)
        return sv_fail(SV_ERR_INVALID, "a name has at most %d bytes", SV_MAX_NAME_BYTES);
    if (rule.layer.present && grid.pp > 1) {
        if (!rule.layer.total)
            return sv_fail(SV_ERR_INVALID, "to renumber layers, the rule needs layer(of=N)");
        SV_TRY(sv_grid_runs(&grid, rule.layer.total, runs));
        SV_TRY(renumber(name, &rule.layer, runs, grid.virtual_stages));
    }
    if (rule.expert.present && grid.ep > 1) {
        if (!rule.expert.total)
            return sv_fail(SV_ERR_INVALID, "to renumber experts, the rule needs expert(of=N)");
        SV_TRY(sv_grid_experts(&grid, rule.expert.total, &runs->start, &runs->count));
        SV_TRY(renumber(name, &rule.expert, runs, 1));
    }
    return SV_OK;
}

sv_status sv_layout_logical_name(const sv_grid *grid, const sv_tensor *local, char *name) {
    if (!local->name)
        return sv_fail(SV_ERR_INVALID, "a tensor has no name");
    sv_status status = logical_name(grid, local, name);
    return status == SV_OK ? SV_OK : sv_fail_within(status, "tensor \"%s\"", local->name);
}
