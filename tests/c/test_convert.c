/* What only the library can put in a checkpoint. tests/cli/ covers the rest of import and export.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/testing.h"

typedef struct fixture {
    const char *folder;
    sv_store *store;
    sv_checkpoint *checkpoint;
} fixture;

static const char *path_of(const fixture *self, const char *name) {
    static char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s", self->folder, name);
    return path;
}

static fixture save(const char *folder, const sv_shard *shards, size_t count) {
    fixture self = {.folder = folder};
    sv_state *state;
    assert_ok(sv_state_new(&state));
    assert_ok(sv_state_add(state, shards, count));
    assert_ok(sv_state_set_text(state, SV_VALUE_HF_CONFIG, "{}"));
    assert_ok(sv_store_open(path_of(&self, "store"), NULL, &self.store));
    assert_ok(sv_save(self.store, 7, state, &self.checkpoint));
    sv_state_free(state);
    return self;
}

static void finish(fixture *self) {
    sv_checkpoint_free(self->checkpoint);
    assert_ok(sv_store_close(self->store));
}

/* Exports, and replaces the checkpoint with an import of the result. */
static void round_trip(fixture *self, const sv_export_options *options) {
    sv_export_result exported;
    sv_import_result imported;
    assert_ok(sv_export(self->checkpoint, path_of(self, "out"), options, &exported));
    sv_checkpoint_free(self->checkpoint);
    assert_ok(sv_import(self->store, path_of(self, "out"), NULL, &imported, &self->checkpoint));
    assert_int_equal(imported.step, 8);
    assert_int_equal(imported.logical_bytes, exported.tensor_bytes);
}

static sv_shard scalar(const char *name, sv_dtype dtype, sv_role role, bool per_rank) {
    static double zeros[2];
    return (sv_shard){.tensor = {.name = name, .dtype = dtype, .role = role, .per_rank = per_rank},
                      .data = zeros};
}

static sv_status append_line(void *context, const char *name, const char *hex) {
    size_t used = strlen(context);
    (void)snprintf((char *)context + used, 1024 - used, "%s %.8s\n", name, hex);
    return SV_OK;
}

static void assert_digests(const fixture *self, const char *wanted) {
    char lines[1024] = "";
    assert_ok(
        sv_digest_tensors(self->checkpoint, &(sv_read_options){.context = lines}, append_line));
    assert_string_equal(lines, wanted);
}

static void columns_come_out_as_rows(void **state) {
    /* The SHA-256 of "abc", which the tensor is, starts with ba7816bf. */
    static const uint64_t shape[] = {1, 3}, offsets[][2] = {{0, 1}, {0, 0}};
    static const uint64_t extents[][2] = {{1, 2}, {1, 1}};
    sv_tensor tensor = {.name = "x", .dtype = SV_U8, .ndim = 2, .shape = shape};
    sv_shard shards[] = {
        {.tensor = tensor, .region = {.offset = offsets[0], .extent = extents[0]}, .data = "bc"},
        {.tensor = tensor, .region = {.offset = offsets[1], .extent = extents[1]}, .data = "a"},
    };
    fixture self = save(*state, shards, 2);
    assert_digests(&self, "x ba7816bf\n");
    round_trip(&self, NULL);
    assert_digests(&self, "x ba7816bf\n");
    finish(&self);
}

static void per_rank_tensors_get_a_suffix(void **state) {
    sv_shard shard = scalar("rng", SV_U8, SV_ROLE_RNG, true);
    fixture self = save(*state, &shard, 1);
    assert_digests(&self, "rng.rank0 6e340b9c\n");
    round_trip(&self,
               &(sv_export_options){.read = {.only = (const char *[]){"rng"}, .only_count = 1}});
    assert_non_null(sv_checkpoint_find(self.checkpoint, "rng.rank0"));
    finish(&self);
}

static void what_safetensors_cannot_hold_is_refused(void **state) {
    sv_shard shards[] = {
        scalar("wide", SV_C128, SV_ROLE_OTHER, false),
        scalar("__metadata__", SV_U8, SV_ROLE_OTHER, false),
        scalar("rng", SV_U8, SV_ROLE_OTHER, true),
        scalar("rng.rank0", SV_U8, SV_ROLE_OTHER, false),
    };
    static const char *const cases[][2] = {
        {"wide", "\"wide\" is C128"}, {"_*", "named __metadata__"}, {"rng*", "both be named"}};
    fixture self = save(*state, shards, 4);
    for (size_t i = 0; i < 3; i++) {
        sv_export_options options = {.read = {.only = cases[i], .only_count = 1}};
        sv_export_result result;
        assert_fails(sv_export(self.checkpoint, path_of(&self, "out"), &options, &result),
                     SV_ERR_INVALID, cases[i][1]);
        assert_int_not_equal(access(path_of(&self, "out"), F_OK), 0);
    }
    finish(&self);
}

static void a_model_loses_its_wrappers_and_its_optimizer(void **state) {
    sv_shard shards[] = {
        scalar("model._orig_mod.module.model.w", SV_U8, SV_ROLE_WEIGHT, false),
        scalar("model._orig_mod.module.mean", SV_U8, SV_ROLE_BUFFER, true),
        scalar("model._orig_mod.module.model.w.master", SV_U8, SV_ROLE_MASTER, false),
        scalar("optim.moment", SV_U8, SV_ROLE_MOMENT1, false),
        scalar("seen", SV_U8, SV_ROLE_OTHER, false),
    };
    fixture self = save(*state, shards, 5);
    round_trip(&self, &(sv_export_options){.format = SV_EXPORT_HF});
    assert_digests(&self, "mean 6e340b9c\nmodel.w 6e340b9c\n");
    finish(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(columns_come_out_as_rows),
        scratch_test(per_rank_tensors_get_a_suffix),
        scratch_test(what_safetensors_cannot_hold_is_refused),
        scratch_test(a_model_loses_its_wrappers_and_its_optimizer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
