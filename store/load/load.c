#include "store/load/load.h"

#include <inttypes.h>
#include <string.h>

#include "store/history.h"
#include "store/load/read.h"
#include "store/save/pending.h"

typedef struct choosing {
    sv_store *store;
    const sv_choice *choice;
} choosing;

static void release_pin(sv_store *store) {
    sv_pin_release(store->load_pin);
    store->load_pin = NULL;
}

/* Rank 0's pin serves all ranks, until sv_load_commit ends. */
static sv_status choose_and_pin(const choosing *c, sv_entry *commit) {
    sv_status status = SV_ERR_NOT_FOUND;
    release_pin(c->store);
    for (unsigned tries = 0; status == SV_ERR_NOT_FOUND && tries < SV_MOST_PIN_TRIES; tries++) {
        sv_entry_free(commit);
        status = c->choice->choose(c->choice->context, commit);
        if (!sv_entry_is_commit(commit))
            break;
        if (status == SV_OK)
            status = sv_pin_for_reading(c->store, commit->sequence, &c->store->load_pin);
    }
    return status;
}

static sv_status decide_commit(void *context, const sv_view *requests, sv_answer *answer) {
    const choosing *c = context;
    for (uint32_t rank = 1; rank < c->store->ranks.group.size; rank++) {
        const char *theirs = (const char *)requests[rank].data;
        if (strcmp(theirs, c->choice->request) != 0)
            return sv_fail(SV_ERR_MISMATCH, "rank 0 asks for \"%s\", but rank %u for \"%s\"",
                           c->choice->request, rank, theirs);
    }
    sv_entry commit = {0};
    sv_status status = choose_and_pin(c, &commit);
    if (status == SV_OK && sv_entry_is_commit(&commit))
        status = sv_entry_encode(&commit, &answer->common);
    sv_entry_free(&commit);
    return status;
}

sv_status sv_agree_on_commit(sv_store *store, const sv_choice *choice, sv_entry *commit) {
    *commit = (sv_entry){0};
    choosing c = {store, choice};
    sv_view request = {(const uint8_t *)choice->request, strlen(choice->request) + 1};
    sv_round round = {choice->name, sv_pending_settle(store), request, decide_commit, &c};
    sv_answer answer = {0};
    sv_status status = sv_round_run(&store->ranks, &round, &answer);
    /* The entry passed its hash on rank 0, so only memory can be lacking here. */
    if (status == SV_OK && answer.common.size > 0) {
        bool decoded = sv_entry_decode(sv_buffer_view(&answer.common), commit) == SV_OK;
        status = sv_round_agree(&store->ranks, choice->name, decoded ? SV_OK : sv_fail_memory());
    }
    sv_answer_free(&answer);
    if (status != SV_OK)
        release_pin(store);
    return status;
}

typedef struct load {
    sv_store *store;
    const sv_entry *commit;
    sv_state *state;
    uint32_t flags;
    sv_checkpoint *checkpoint;
    const sv_stored_tensor **sources;
} load;

/* One rank reads the root, so that thousands do not ask the storage for the same file. */
static sv_status decide_root(void *context, const sv_view *requests, sv_answer *answer) {
    (void)requests;
    const load *l = context;
    return sv_root_read(l->store, l->commit, NULL, &answer->common);
}

/* The request: what does not fit, as text, then the indexes of the tensors that it asks for. */
static sv_status describe_fit(load *l, sv_view root, sv_buffer *request) {
    SV_TRY(sv_checkpoint_new(l->store, l->commit, root, &l->checkpoint));
    const sv_hooks *hooks = &l->state->hooks;
    if (hooks->before_load)
        SV_TRY(hooks->before_load(hooks->context, l->checkpoint, l->state));
    sv_status status = sv_match_state(l->checkpoint, l->state, &l->sources);
    if (status != SV_OK && status != SV_ERR_MISMATCH)
        return status;
    sv_put_blob(request, sv_error_message(), status == SV_OK ? 0 : strlen(sv_error_message()) + 1);
    for (size_t i = 0; i < l->state->tensors.count; i++) {
        if (l->sources[i])
            sv_put_uint(request, (uint64_t)(l->sources[i] - l->checkpoint->manifest.tensors.items));
    }
    return sv_buffer_status(request);
}

static size_t list_unasked(const sv_checkpoint *checkpoint, const bool *asked) {
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->manifest.tensors.count; i++) {
        const sv_tensor *tensor = &checkpoint->manifest.tensors.items[i].info.tensor;
        /* On another number of ranks, the first of a per-rank tensor's copies stands for all. */
        bool stands_alone =
            !tensor->per_rank || sv_checkpoint_has_same_ranks(checkpoint) ||
            sv_table_find(&checkpoint->tensor_names, sv_text_key(tensor->name, 0)) == i;
        if (!asked[i] && stands_alone && ++count <= SV_MOST_LISTED)
            sv_error_append("\n  \"%.200s\" is in the checkpoint, but not in the state",
                            tensor->name);
    }
    if (count > SV_MOST_LISTED)
        sv_error_append("\n  and %zu more", count - SV_MOST_LISTED);
    if (count > 0)
        sv_error_append("\nTo load only some tensors, ask for a partial load.");
    return count;
}

static sv_status decide_fit(void *context, const sv_view *requests, sv_answer *answer) {
    (void)answer;
    const load *l = context;
    uint32_t rank_count = l->store->ranks.group.size;
    size_t tensor_count = l->checkpoint->manifest.tensors.count;
    bool *asked = calloc(tensor_count + 1, sizeof *asked);
    if (!asked)
        return sv_fail_memory();
    uint32_t unfit_ranks = 0;
    (void)sv_set_error(SV_OK, "");
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        sv_cursor in = sv_cursor_over(requests[rank]);
        sv_view misfits = sv_take_blob(&in);
        if (misfits.size > 0 && unfit_ranks++ == 0) {
            (void)sv_set_error(SV_OK, (const char *)misfits.data);
            if (rank_count > 1)
                sv_error_append("\n  (on rank %u)", rank);
        }
        while (in.left > 0 && !in.failed)
            asked[sv_take_uint(&in, tensor_count)] = true;
    }
    if (unfit_ranks > 1)
        sv_error_append("\n  (and %u more ranks have tensors that do not fit)", unfit_ranks - 1);
    size_t unasked = l->flags & SV_LOAD_PARTIAL ? 0 : list_unasked(l->checkpoint, asked);
    free(asked);
    if (unfit_ranks == 0 && unasked == 0)
        return SV_OK;
    return sv_fail_within(SV_ERR_MISMATCH, "the state does not fit the checkpoint");
}

/* A reader whose pin is missing or has expired must not take a removal for damage. */
static sv_status decide_removal(void *context, const sv_view *requests, sv_answer *answer) {
    (void)requests;
    (void)answer;
    const load *l = context;
    return sv_unless_removed(l->store, l->commit->sequence, SV_OK);
}

static sv_status explain_damage(load *l) {
    sv_failure damage = {0};
    sv_failure_keep(&damage, SV_ERR_CORRUPT);
    sv_round round = {.name = "load", .decide = decide_removal, .context = l};
    SV_TRY(sv_round_run(&l->store->ranks, &round, NULL));
    return sv_failure_raise(&damage);
}

sv_status sv_load_commit(sv_store *store, const sv_entry *commit, sv_state *state, uint32_t flags,
                         sv_checkpoint **checkpoint) {
    load l = {.store = store, .commit = commit, .state = state, .flags = flags};
    sv_answer root = {0};
    sv_buffer request = {0};
    sv_round round = {.name = "load", .decide = decide_root, .context = &l};
    round.status = state ? SV_OK : sv_fail(SV_ERR_INVALID, "the state is NULL");
    sv_status status = sv_round_run(&store->ranks, &round, &root);
    if (status == SV_OK && state) {
        round.status = describe_fit(&l, sv_buffer_view(&root.common), &request);
        round.request = sv_buffer_view(&request);
        round.decide = decide_fit;
        status = sv_round_run(&store->ranks, &round, NULL);
    }
    sv_answer_free(&root);
    sv_buffer_free(&request);
    if (status == SV_OK && state)
        status = sv_read_together(l.checkpoint, state, l.sources);
    if (status == SV_ERR_CORRUPT)
        status = explain_damage(&l);
    release_pin(store);
    free(l.sources);
    if (status == SV_OK && checkpoint)
        *checkpoint = l.checkpoint;
    else
        sv_checkpoint_free(l.checkpoint);
    return status == SV_OK ? SV_OK
                           : sv_fail_within(status, "step %" PRId64, commit->checkpoint.step);
}

typedef struct named {
    sv_store *store;
    const char *ref;
    uint64_t epoch;
} named;

static sv_status choose_named(void *context, sv_entry *commit) {
    named *n = context;
    return sv_resolve(n->store, n->ref, commit, &n->epoch);
}

sv_status sv_load(sv_store *store, const char *ref, sv_state *state, uint32_t flags,
                  sv_checkpoint **checkpoint) {
    if (checkpoint)
        *checkpoint = NULL;
    SV_TRY(sv_store_enter(store));
    named wanted = {store, ref ? ref : "latest", UINT64_MAX};
    sv_entry commit;
    sv_status status =
        sv_agree_on_commit(store, &(sv_choice){"load", wanted.ref, choose_named, &wanted}, &commit);
    if (status == SV_OK) {
        status = sv_load_commit(store, &commit, state, flags, checkpoint);
        if (status == SV_ERR_CORRUPT)
            sv_error_append(".\nTo find the checkpoints that are intact: stepvault verify %s",
                            store->location);
    }
    if (status == SV_OK && wanted.epoch != UINT64_MAX)
        store->epoch = wanted.epoch;
    sv_entry_free(&commit);
    return sv_store_leave(store, status);
}
