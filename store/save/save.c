#include "store/save/save.h"

#include <inttypes.h>
#include <string.h>

#include "store/collect/collect.h"
#include "store/commit.h"
#include "store/parity/layer.h"
#include "store/save/pending.h"
#include "store/save/plan.h"
#include "store/save/writer.h"

typedef struct save {
    sv_store *store;
    int64_t step;
    const sv_state *state;
    const sv_block **blocks; /* those to save, by tensor */
    size_t block_count;
    sv_checkpoint *parent;
    sv_writer *writer;
    sv_buffer request;
    sv_answer answer;
    sv_arena arena;
    /* On rank 0: */
    sv_save_plan *plan;
    sv_commit commit;
} save;

static void put_commit(sv_buffer *out, sv_entry *entry, sv_view root) {
    sv_buffer bytes = {0};
    out->failed |= sv_entry_encode(entry, &bytes) != SV_OK;
    sv_put_blob(out, bytes.data, bytes.size);
    sv_put_blob(out, root.data, root.size);
    sv_buffer_free(&bytes);
}

static sv_status open_commit(sv_store *store, sv_view bytes, sv_checkpoint **checkpoint) {
    sv_cursor in = sv_cursor_over(bytes);
    sv_entry entry;
    sv_status status = sv_entry_decode(sv_take_blob(&in), &entry) == SV_OK
                           ? sv_checkpoint_new(store, &entry, sv_take_blob(&in), checkpoint)
                           : sv_fail_memory();
    sv_entry_free(&entry);
    return status;
}

/* Lists the blocks by tensor, and gives each tensor its pieces. */
static sv_status list_blocks(save *s, sv_stored_tensor *tensors) {
    const sv_blocks *blocks = &s->state->blocks;
    sv_piece *pieces = sv_arena_alloc(&s->arena, blocks->count, sizeof *pieces);
    s->blocks = sv_arena_alloc(&s->arena, blocks->count, sizeof(sv_block *));
    if (!pieces || !s->blocks)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < blocks->count; i++)
        tensors[blocks->items[i].tensor].info.piece_count += !blocks->items[i].load_only;
    for (size_t i = 0; i < s->state->tensors.count; i++) {
        tensors[i].pieces = pieces + s->block_count;
        s->block_count += tensors[i].info.piece_count;
        tensors[i].info = (sv_tensor_info){.tensor = s->state->tensors.items[i]};
    }
    for (size_t i = 0; i < blocks->count; i++) {
        const sv_block *block = &blocks->items[i];
        if (block->load_only)
            continue;
        sv_piece *piece = &tensors[block->tensor].pieces[tensors[block->tensor].info.piece_count++];
        piece->bounds = block->bounds;
        s->blocks[piece - pieces] = block;
    }
    return SV_OK;
}

static sv_status describe(save *s) {
    const sv_state *state = s->state;
    sv_manifest description = {
        .step = s->step,
        .ranks = 1,
        .metrics = {.items = state->metrics.items, .count = state->metrics.count},
        .values = {.items = state->values.items, .count = state->values.count},
        .tensors = {.items =
                        sv_arena_alloc(&s->arena, state->tensors.count, sizeof(sv_stored_tensor)),
                    .count = state->tensors.count}};
    if (!description.tensors.items)
        return SV_ERR_NO_MEMORY;
    SV_TRY(list_blocks(s, description.tensors.items));
    return sv_manifest_encode(&description, &(sv_nonce){0}, &s->request);
}

static sv_status decide_duties(void *context, const sv_view *requests, sv_answer *answer) {
    save *s = context;
    SV_TRY(sv_save_plan_new(requests, s->store->ranks.group.size, &s->plan, &answer->own));
    SV_TRY(sv_commit_begin(&s->commit));
    const char *pin = sv_pin_name(s->commit.pin);
    sv_put_blob(&answer->common, pin, strlen(pin) + 1);
    sv_parity parity = sv_parity_in_force(s->store);
    sv_buffer_append(&answer->common, &parity, sizeof parity);
    if (s->commit.parent_root.size > 0)
        put_commit(&answer->common, &s->commit.parent, sv_buffer_view(&s->commit.parent_root));
    return SV_OK;
}

/* Files that went to a disk of one machine alone would make a checkpoint that nobody can load. */
static sv_status check_shared(sv_store *store, const char *pin) {
    sv_file_info info;
    sv_status status =
        store->ranks.group.rank == 0 ? SV_OK : store->backend->stat(store->backend, pin, &info);
    if (status != SV_ERR_NOT_FOUND)
        return status;
    return sv_fail(
        SV_ERR_MISMATCH,
        "%s is another place than rank 0's store: it lacks %s, which rank 0 has just "
        "written. Give all ranks the same folder on one shared file system, or a bucket.",
        store->location, pin);
}

static sv_status write_blocks(save *s) {
    const uint8_t *duties = s->answer.own.data;
    sv_cursor in = sv_cursor_over(sv_buffer_view(&s->answer.common));
    SV_TRY(check_shared(s->store, (const char *)sv_take_blob(&in).data));
    sv_parity parity;
    sv_take_bytes(&in, &parity, sizeof parity);
    sv_parity_adopt(s->store, parity);
    /* Without the parent, everything is written. */
    if (in.left > 0)
        (void)open_commit(s->store, (sv_view){in.at, in.left}, &s->parent);
    SV_TRY(sv_writer_new(s->store, s->state, s->blocks, s->block_count, s->parent, &s->writer));
    SV_TRY(sv_writer_run(s->writer, duties));
    for (size_t i = 0; i < s->block_count; i++) {
        if (duties[i] & SV_DUTY_COMPARE)
            sv_buffer_append(&s->request, &sv_writer_result(s->writer, i)->fingerprint,
                             sizeof(sv_fingerprint));
    }
    return sv_buffer_status(&s->request);
}

static sv_status decide_differences(void *context, const sv_view *requests, sv_answer *answer) {
    const save *s = context;
    return sv_save_plan_compare(s->plan, requests, &answer->own);
}

static sv_status finish_part(save *s) {
    sv_digest part;
    uint64_t stored_bytes;
    SV_TRY(sv_writer_run(s->writer, s->answer.own.data));
    SV_TRY(sv_writer_finish(s->writer, &part, &stored_bytes));
    SV_TRY(sv_pending_written(s->store));
    sv_put_uint(&s->request, stored_bytes);
    if (stored_bytes > 0)
        sv_buffer_append(&s->request, &part, sizeof part);
    for (size_t i = 0; i < s->block_count; i++) {
        const sv_block_result *result = sv_writer_result(s->writer, i);
        if (result->written) {
            sv_put_uint(&s->request, result->first_chunk);
            sv_put_health(&s->request, &result->health);
        }
    }
    return sv_buffer_status(&s->request);
}

static sv_status decide_root(void *context, const sv_view *requests, sv_answer *answer) {
    (void)answer;
    save *s = context;
    sv_manifest *root;
    uint64_t stored_bytes;
    SV_TRY(sv_save_plan_finish(s->plan, requests, &root, &stored_bytes));
    return sv_commit_write_root(&s->commit, root, stored_bytes);
}

/* Speaks up when there is more drift than at the last warning, not at every save. */
static void report_drift(sv_store *store, const sv_manifest *root) {
    const char *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < root->tensors.count; i++) {
        if (root->tensors.items[i].info.replicas_differ && count++ == 0)
            example = root->tensors.items[i].info.tensor.name;
    }
    for (size_t i = 1; i < root->values.count; i++) {
        const sv_value *value = &root->values.items[i].value;
        bool is_second = !strcmp(value->name, root->values.items[i - 1].value.name) &&
                         (i == 1 || strcmp(value->name, root->values.items[i - 2].value.name) != 0);
        if (is_second && !value->per_rank && count++ == 0)
            example = value->name;
    }
    if (count <= store->reported_drift_count)
        return;
    store->reported_drift_count = count;
    sv_warn(store,
            "step %" PRId64 ": replicas differ between ranks in %zu tensors or values, such as "
            "\"%s\". Every copy was kept. If they are meant to differ, mark them per-rank. See: "
            "stepvault show %s",
            root->step, count, example, store->location);
}

static sv_status decide_commit(void *context, const sv_view *requests, sv_answer *answer) {
    (void)requests;
    save *s = context;
    SV_TRY(sv_commit_log(&s->commit));
    report_drift(s->store, s->commit.manifest);
    put_commit(&answer->common, &s->commit.entry, sv_buffer_view(&s->commit.root));
    return SV_OK;
}

static sv_status run_round(save *s, sv_status status,
                           sv_status (*decide)(void *, const sv_view *, sv_answer *)) {
    sv_round round = {"save", status, sv_buffer_view(&s->request), decide, s};
    status = sv_round_run(&s->store->ranks, &round, &s->answer);
    s->request.size = 0;
    return status;
}

sv_status sv_save_run(sv_store *store, sv_status prepared, int64_t step, const sv_state *state,
                      sv_saved *saved) {
    save s = {.store = store, .step = step, .state = state, .commit.store = store};
    sv_status status = run_round(&s, prepared == SV_OK ? describe(&s) : prepared, decide_duties);
    if (status == SV_OK)
        status = run_round(&s, write_blocks(&s), decide_differences);
    if (status == SV_OK)
        status = run_round(&s, finish_part(&s), decide_root);
    /* From here on a rank cannot be sure that a failed save is not in the log. */
    bool discard = status != SV_OK;
    if (status == SV_OK)
        status = run_round(&s, SV_OK, decide_commit);
    if (status == SV_OK) {
        saved->bytes = s.answer.common;
        s.answer.common = (sv_buffer){0};
    }
    uint64_t to_collect =
        status == SV_OK && sv_has_retention(&s.commit.entry) ? s.commit.entry.sequence : 0;
    sv_commit_free(&s.commit);
    sv_writer_free(s.writer, discard || status == SV_ERR_FENCED);
    sv_checkpoint_free(s.parent);
    sv_save_plan_free(s.plan);
    sv_answer_free(&s.answer);
    sv_buffer_free(&s.request);
    sv_arena_free(&s.arena);
    if (to_collect)
        sv_collect_after_save(store, to_collect);
    return status;
}

sv_status sv_saved_open(sv_store *store, const sv_saved *saved, sv_checkpoint **checkpoint) {
    return open_commit(store, sv_buffer_view(&saved->bytes), checkpoint);
}

sv_status sv_save_prepare(sv_store *store, int64_t step, sv_state *state) {
    SV_TRY(sv_pending_settle(store));
    if (!state)
        return sv_fail(SV_ERR_INVALID, "the state is NULL");
    if (step < 0)
        return sv_fail(SV_ERR_INVALID, "the step is %" PRId64 ", and must be at least 0", step);
    return state->hooks.before_save ? state->hooks.before_save(state->hooks.context, state) : SV_OK;
}

sv_status sv_save(sv_store *store, int64_t step, sv_state *state, sv_checkpoint **checkpoint) {
    if (checkpoint)
        *checkpoint = NULL;
    SV_TRY(sv_store_enter(store));
    sv_saved saved = {0};
    sv_status status = sv_save_prepare(store, step, state);
    if (status == SV_OK)
        status = sv_blocks_wait_ready(&state->blocks);
    status = sv_save_run(store, status, step, state, &saved);
    if (status == SV_OK && checkpoint)
        status = sv_saved_open(store, &saved, checkpoint);
    sv_buffer_free(&saved.bytes);
    return sv_store_leave(store, status);
}
