/* Rules files, and the geometry of each rule that parses. */
#include <stdlib.h>

#include "recovery/layout/rule.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void apply(const char *rule, uint32_t rank) {
    const uint64_t shape[] = {24, 6, 5};
    sv_tensor tensor = {.name = "h.1.experts.0.w", .ndim = 3, .shape = shape, .layout = rule};
    sv_grid grid = {.dp = 2, .tp = 3, .pp = 2, .ep = 2};
    sv_flat flat = {.parameters = &tensor, .parameter_count = 1, .parts = 2, .part = rank % 2};
    char name[SV_MAX_NAME_BYTES + 1];
    uint64_t logical[3];
    sv_layout_part *parts;
    size_t count;
    (void)sv_grid_place(&grid, rank);
    (void)sv_layout_logical_name(&grid, &tensor, name);
    (void)sv_layout_logical_shape(&grid, &tensor, logical);
    (void)sv_layout_parts(&grid, &flat, &parts, &count);
    for (size_t i = 0; i < count; i++)
        for (size_t axis = 0; axis < 3; axis++)
            if (parts[i].offset[axis] + parts[i].extent[axis] > shape[axis])
                abort();
    sv_layout_parts_free(parts);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sv_rules *rules;
    if (sv_rules_parse((const char *)data, size, "fuzz", &rules) != SV_OK)
        return 0;
    (void)sv_rules_find(rules, "model.layers.3.mlp.up.weight");
    for (size_t i = 0; i < sv_rules_count(rules); i++)
        apply(sv_rules_at(rules, i)->rule, (uint32_t)((size + i) % 12));
    sv_rules_free(rules);
    return 0;
}
