/* Rules, grids and geometry, with no store. */
#include <string.h>

#include "format/memory.h"
#include "support/naive_layout.h"

#define TENSOR(rule, ...)                                                                          \
    (&(sv_tensor){.name = "w",                                                                     \
                  .ndim = SV_COUNT_OF(((uint64_t[]){__VA_ARGS__})),                                \
                  .shape = (uint64_t[]){__VA_ARGS__},                                              \
                  .layout = (rule)})

static void paint(const naive_memory *memory, const sv_layout_part *part, int64_t *cells) {
    const sv_tensor *tensor = &memory->tensors[part->parameter];
    uint64_t count = 1;
    for (uint32_t axis = 0; axis < tensor->ndim; axis++)
        count *= part->extent[axis];
    for (uint64_t i = 0; i < count; i++) {
        uint64_t rest = i, logical = 0, stride = 1, place = part->start;
        for (uint32_t axis = tensor->ndim; axis--; rest /= part->extent[axis]) {
            place += rest % part->extent[axis] * (uint64_t)part->strides[axis];
            logical += (part->offset[axis] + rest % part->extent[axis]) * stride;
            stride *= tensor->shape[axis];
        }
        assert_true(place < memory->cell_count && cells[place] == NAIVE_PADDING);
        cells[place] = naive_cell(memory->indices[part->parameter], logical);
    }
}

static void check_parts(const sv_grid *grid, const naive_memory *memory) {
    uint64_t size;
    sv_layout_part *parts;
    size_t count;
    assert_ok(sv_flat_size(grid, &memory->flat, &size, NULL));
    assert_int_equal(size, memory->cell_count);
    assert_ok(sv_layout_parts(grid, &memory->flat, &parts, &count));
    int64_t *cells = test_malloc((size + 1) * sizeof *cells);
    memset(cells, NAIVE_PADDING, size * sizeof *cells);
    for (size_t i = 0; i < count; i++)
        paint(memory, &parts[i], cells);
    assert_memory_equal(cells, memory->cells, size * sizeof *cells);
    test_free(cells);
    sv_layout_parts_free(parts);
}

static void parts_match_the_naive_reference(void **state) {
    (void)state;
    for (uint64_t round = 0; round < 5000; round++) {
        uint64_t seed = round;
        naive_model model;
        naive_layout layout;
        naive_random_model(&seed, &model);
        naive_random_layout(&seed, &model, &layout);
        for (uint32_t i = 0; i < naive_rank_count(&layout) * NAIVE_MEMORIES; i++) {
            naive_memory memory;
            assert_ok(sv_grid_place(&layout.grid, i / NAIVE_MEMORIES));
            naive_fill(&model, &layout, &layout.grid, i % NAIVE_MEMORIES, &memory);
            check_parts(&layout.grid, &memory);
            free(memory.cells);
        }
    }
}

static void shapes_go_both_ways(void **state) {
    (void)state;
    static const struct {
        const char *rule;
        uint64_t whole, local;
    } cases[] = {
        {NULL, 10, 10},
        {" Replicated ", 10, 10},
        {"TP( -2 )", 12, 3},
        {"tp(0, balanced, size=10)", 10, 2},
        {"tp(0, ceil, size=9)", 9, 0},
        {"tp(0, sizes=1:2:3:4)", 10, 4},
        {"tp(0, pad=128, size=50257)", 50257, 12672},
        {"tp(0, fused=2)", 16, 4},
        {"tp(0, fused=16:4:4)", 24, 6},
        {"tp(0, heads=2)", 16, 8},
        {"tp(0, heads=6, balanced)", 48, 8},
        {"qkv(0, heads=8, kv=2, order=grouped)", 48, 16},
        {"tp(0, size=20) dp(0, ceil)", 20, 2},
    };
    sv_grid grid = {.dp = 2, .dp_rank = 1, .tp = 4, .tp_rank = 3};
    for (size_t i = 0; i < SV_COUNT_OF(cases); i++) {
        uint64_t shape[2], count;
        assert_ok(
            sv_layout_local_shape(&grid, TENSOR(cases[i].rule, cases[i].whole, 7), shape, &count));
        assert_int_equal(shape[0], cases[i].local);
        assert_int_equal(count, cases[i].local * 7);
        assert_ok(sv_layout_logical_shape(&grid, TENSOR(cases[i].rule, cases[i].local, 7), shape));
        assert_int_equal(shape[0], cases[i].whole);
    }
    uint64_t shape[1];
    assert_fails(sv_layout_logical_shape(&grid, TENSOR("tp(0, pad=8)", 8), shape), SV_ERR_INVALID,
                 "size=");
    assert_fails(sv_layout_logical_shape(&grid, TENSOR("tp(0, pad=8, size=99)", 8), shape),
                 SV_ERR_INVALID, "gives this rank 32");
}

static void bad_rules_and_impossible_splits_say_why(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"tp(0)", "tensor \"w\": axis 0: tp 4 does not divide 18"},
        {"tp(2)", "splits axis 2, but it has 2 axes"},
        {"tp(0, sizes=9:9)", "lists 2 parts, but tp is 4"},
        {"tp(0, sizes=1:1:1:1)", "adds up to 4, not 18"},
        {"tp(1, fused=4:4)", "adds up to 8, not 24"},
        {"tp(1, fused=5)", "not 5 equal segments"},
        {"tp(1, fused=2, local=0:0)", "once each"},
        {"tp(1, size=25)", "size=25"},
        {"tp(0, heads=6)", "6 heads cannot be spread"},
        {"qkv(0, heads=6)", "does not divide 6 attention heads"},
        {"qkv(0, heads=12, kv=3)", "3 KV heads cannot be spread"},
        {"qkv(0, heads=4)", "not a multiple of 4 heads"},
        {"qkv(0, heads=4, kv=3)", "not a multiple of kv=3"},
        {"qkv(0, heads=4, kv=1, order=per_head)", "Use grouped"},
        {"qkv(0)", "needs heads="},
        {"tp(0, pad=0)", "not between"},
        {"tp(0, pad=2, pad=4)", "twice"},
        {"tp(0, pad=2, ceil)", "cannot go with"},
        {"tp(0, size=99999999999999999999999)", "not between"},
        {"tp(0) qkv(1, heads=8)", "two clauses split over tp"},
        {"tp(1) replicated", "both"},
        {"layer pp(first)", "two clauses choose"},
        {"tp(0", "expected a comma or ) at the end"},
        {"column", "at \"column\""},
    };
    sv_grid grid = {.tp = 4};
    for (size_t i = 0; i < SV_COUNT_OF(cases); i++)
        assert_fails(sv_layout_local_shape(&grid, TENSOR(cases[i][0], 18, 24), NULL, NULL),
                     SV_ERR_INVALID, cases[i][1]);
    assert_fails(sv_layout_local_shape(&grid, TENSOR("", UINT64_MAX, 2), NULL, NULL),
                 SV_ERR_INVALID, "2^60");
    grid.tp_rank = 4;
    assert_fails(sv_layout_local_shape(&grid, TENSOR("", 1), NULL, NULL), SV_ERR_INVALID,
                 "tp_rank");
    assert_fails(sv_grid_place(&grid, 4), SV_ERR_INVALID, "no rank 4");
    assert_fails(sv_grid_place(&(sv_grid){.dp = 3, .ep = 2}, 0), SV_ERR_INVALID, "ep 2");
}

static void layers_and_experts_are_renumbered(void **state) {
    (void)state;
    uint64_t layers[10], count;
    sv_grid grid = {.pp = 2, .pp_rank = 1, .virtual_stages = 2, .ep = 2, .ep_rank = 1};
    assert_ok(sv_grid_layers(&grid, 10, layers, &count));
    assert_int_equal(count, 5);
    assert_memory_equal(layers, ((uint64_t[]){3, 4, 5, 8, 9}), 5 * sizeof(uint64_t));
    assert_fails(sv_grid_layers(&grid, 3, layers, &count), SV_ERR_INVALID, "cannot fill 4");

    grid.stage_layers = (uint64_t[]){0, 1, 9, 2};
    char name[SV_MAX_NAME_BYTES + 1];
    sv_tensor local = {.name = "h.2.ln_1.experts.3.fc1", .layout = "layer(of=12) expert(of=16)"};
    assert_ok(sv_layout_logical_name(&grid, &local, name));
    assert_string_equal(name, "h.11.ln_1.experts.11.fc1");
    local.name = "h.3.experts.0";
    assert_fails(sv_layout_logical_name(&grid, &local, name), SV_ERR_INVALID, "only 3 of the 12");
    local = (sv_tensor){.name = "chunk.7.h.1", .layout = "layer(of=12, at=1)"};
    assert_ok(sv_layout_logical_name(&grid, &local, name));
    assert_string_equal(name, "chunk.7.h.10");
    local.name = "ln_f";
    assert_fails(sv_layout_logical_name(&grid, &local, name), SV_ERR_INVALID,
                 "number between dots");
    assert_fails(sv_grid_layers(&grid, 10, layers, &count), SV_ERR_INVALID, "12 layers in all");
}

static void rules_files_are_read_as_editors_save_them(void **state) {
    (void)state;
    const char *texts[] = {
        "*.é#.weight tp(0)\n* layer\n",
        "\xef\xbb\xbf*.é#.weight\ttp(0) \r\n\r\n  * \t layer",
        "# columns\r*.é#.weight   tp(0)  # comment\r* layer\r",
    };
    sv_rules *rules;
    for (size_t i = 0; i < SV_COUNT_OF(texts); i++) {
        assert_ok(sv_rules_parse(texts[i], strlen(texts[i]), "r", &rules));
        assert_string_equal(sv_rules_find(rules, "h.0.é#.weight"), "tp(0)");
        assert_string_equal(sv_rules_find(rules, "h.0.bias"), "layer");
        sv_rules_free(rules);
    }
    assert_fails(sv_rules_parse("a tp(0)\r\n\r\nb tp(x)", 18, "r", &rules), SV_ERR_INVALID,
                 "r, line 3: rule \"tp(x)\": expected a number");
    assert_fails(sv_rules_parse("a\n", 2, "r", &rules), SV_ERR_INVALID, "no rule after it");
    assert_fails(sv_rules_parse("a\0 \0", 4, "r", &rules), SV_ERR_INVALID, "as UTF-8");
    assert_fails(sv_rules_read("/", &rules), SV_ERR_IO, "cannot read the rules file /");
    assert_null(rules);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_match_the_naive_reference),
        cmocka_unit_test(shapes_go_both_ways),
        cmocka_unit_test(bad_rules_and_impossible_splits_say_why),
        cmocka_unit_test(layers_and_experts_are_renumbered),
        cmocka_unit_test(rules_files_are_read_as_editors_save_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
