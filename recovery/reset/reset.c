/* A reset: the edits that the options ask for, in order, and the record of them. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "recovery/choose.h"
#include "recovery/healthy.h"
#include "recovery/move.h"
#include "recovery/reset/edits.h"
#include "store/commit.h"
#include "store/history.h"

/* 5 / (1 - beta1), at the usual 0.9: by then the old first moment has faded. */
enum { HOLD_STEPS = 50 };

typedef struct reset {
    sv_store *store;
    const sv_reset_options *options;
    sv_mover *mover;
    sv_entry base;
    sv_checkpoint *source;
    sv_draft draft;
    size_t edits_seen;
    sv_commit commit;
} reset;

static sv_status check_options(const sv_reset_options *o) {
    bool on_chosen = o->from || o->equalize || o->reinit || o->rebuild_masters ||
                     o->rebuild_weights || o->zero_roles;
    if (!isfinite(o->loss_scale) || o->loss_scale < 0)
        return sv_fail(SV_ERR_INVALID, "the loss scale must be above 0");
    if (!on_chosen && o->loss_scale == 0 && !o->schedule && !o->rng)
        return sv_fail(SV_ERR_INVALID, "say what to reset, such as the optimizer. To change only "
                                       "the directives, rewind to latest.");
    if (!on_chosen && o->only_count > 0)
        return sv_fail(SV_ERR_INVALID, "--only does not apply to the loss scale, schedule or RNG");
    if (o->rebuild_masters && o->rebuild_weights)
        return sv_fail(SV_ERR_INVALID, "rebuild either the masters or the weights, not both");
    if (o->from_roles && !o->from)
        return sv_fail(SV_ERR_INVALID, "--role needs --from");
    if (o->reinit && o->only_count == 0)
        return sv_fail(SV_ERR_INVALID, "choose the layers to reinitialize with --only");
    return SV_OK;
}

/* An edit that changed nothing was not what the operator meant. */
static sv_status require_effect(reset *r, sv_status status, const char *otherwise) {
    SV_TRY(status);
    if (r->draft.edit_count == r->edits_seen)
        return sv_fail(SV_ERR_NOT_FOUND, "%s. See the names and roles: stepvault show %s",
                       otherwise, r->store->location);
    r->edits_seen = r->draft.edit_count;
    return SV_OK;
}

static void say_roles(sv_buffer *what, const char *verb, uint32_t roles) {
    for (int role = 0; role < SV_ROLE_COUNT; role++) {
        if (roles & SV_BIT(role))
            sv_say(what, "%s %s", verb, sv_role_name((sv_role)role));
    }
}

static sv_status edit_chosen(reset *r) {
    const sv_reset_options *o = r->options;
    sv_draft *draft = &r->draft;
    sv_buffer *what = &r->mover->what;
    if (o->from) {
        SV_TRY(sv_checkpoint_open(r->store, o->from, &r->source));
        SV_TRY(require_effect(r, sv_edit_graft(draft, r->source), "nothing is chosen to take"));
        sv_say(what, "take from step %" PRId64 " (@%.12s)", r->source->summary.step,
               r->source->summary.id);
        say_roles(what, "role", o->from_roles);
    }
    if (o->equalize) {
        SV_TRY(require_effect(r, sv_edit_equalize(draft), "no chosen replicas differ"));
        sv_say(what, "equalize replicas");
    }
    if (o->reinit) {
        SV_TRY(require_effect(r, sv_edit_reinit(draft), "no weight is chosen"));
        sv_say(what, "reinitialize as %s with seed %" PRId64, o->reinit, o->reinit_seed);
    }
    if (o->rebuild_masters || o->rebuild_weights) {
        sv_role role = o->rebuild_masters ? SV_ROLE_MASTER : SV_ROLE_WEIGHT;
        /* The edits above may have rebuilt them already. */
        SV_EACH_ITEM(item, draft) {
            draft->edit_count += item->role == role && item->fill.kind != SV_FILL_NONE;
        }
        SV_TRY(require_effect(r, sv_edit_rebuild(draft, role), "no chosen weight has a master"));
        say_roles(what, "rebuild", SV_BIT(role));
    }
    if (o->zero_roles) {
        draft->edit_count += o->reinit && (o->zero_roles & SV_ROLES_MOMENTS);
        SV_TRY(require_effect(r, sv_edit_zero(draft), "nothing chosen has a role to zero"));
        say_roles(what, "zero", o->zero_roles);
    }
    return SV_OK;
}

static sv_status check_patterns(reset *r) {
    for (size_t i = 0; i < r->options->only_count; i++) {
        const char *glob = r->options->only[i];
        bool changed = false;
        SV_EACH_ITEM(item, &r->draft) {
            if (changed || !sv_glob_chooses(glob, item->name, item->parameter))
                continue;
            SV_EACH_KIN(kin, item) {
                changed |= kin->action != NULL;
            }
        }
        if (!changed)
            return sv_fail(SV_ERR_NOT_FOUND, "\"%s\" matches nothing that this reset would change",
                           glob);
        sv_say(&r->mover->what, "only %s", glob);
    }
    return SV_OK;
}

static sv_status choose_seed(sv_amendment *amendment) {
    if (amendment->has_seed)
        return SV_OK;
    sv_nonce random;
    uint32_t bits;
    SV_TRY(sv_nonce_new(&random));
    memcpy(&bits, random.bytes, sizeof bits);
    amendment->has_seed = true;
    amendment->seed = bits >> 1;
    return SV_OK;
}

static sv_status edit_settings(reset *r) {
    const sv_reset_options *o = r->options;
    sv_amendment *amendment = &r->mover->amending.amendment;
    sv_buffer *what = &r->mover->what;
    r->edits_seen = r->draft.edit_count;
    if (o->loss_scale > 0) {
        SV_TRY(require_effect(r, sv_edit_loss_scale(&r->draft), "it holds no loss scale"));
        sv_say(what, "loss scale %g", o->loss_scale);
    }
    if (o->schedule) {
        SV_TRY(require_effect(r, sv_edit_schedule(&r->draft), "it holds no schedule"));
        sv_say(what, "restart the schedule");
    }
    if (o->rng) {
        SV_TRY(choose_seed(amendment));
        SV_TRY(require_effect(r, sv_edit_seed(&r->draft, amendment->seed),
                              "it holds no random state"));
        sv_say(what, "reseed");
    }
    if (r->draft.needs_hold && amendment->hold_steps == 0)
        amendment->hold_steps = HOLD_STEPS;
    sv_amendment_describe(amendment, what);
    return SV_OK;
}

static sv_status list_changes(reset *r) {
    sv_mover *mover = r->mover;
    SV_EACH_ITEM(item, &r->draft) {
        if (!item->action || (item->is_tensor && item->stored.info.rank > 0))
            continue;
        const char *name = sv_arena_text(&mover->arena, item->name);
        SV_TRY(name ? SV_PUSH(&mover->changes, (sv_change){name, item->action}) : SV_ERR_NO_MEMORY);
    }
    return SV_OK;
}

static sv_status rehearse(void *context, const sv_entry *head, sv_entry *entry) {
    const reset *r = context;
    entry->checkpoint = r->base.checkpoint;
    memcpy(entry->checkpoint.parent, r->base.checkpoint.id, SV_ID_TEXT_SIZE);
    entry->checkpoint.id[0] = '\0';
    entry->checkpoint.stored_bytes = 0;
    return sv_mover_compose(r->mover, head, entry);
}

/* The reset is committed, so this can only warn. */
static void examine_result(reset *r) {
    sv_checkpoint *result;
    const sv_tensor_info *sick = NULL;
    if (sv_checkpoint_new(r->store, &r->commit.entry, sv_buffer_view(&r->commit.root), &result) ==
            SV_OK &&
        sv_find_nonfinite(result, &sick) == SV_OK && sick) {
        sv_error_prefix("the new checkpoint is still not healthy, and resuming will pass over it");
        sv_warn_of_error(r->store);
    }
    sv_checkpoint_free(result);
}

static sv_status plan(reset *r) {
    SV_TRY(sv_checkpoint_of(r->store, &r->base, NULL, &r->draft.base));
    SV_TRY(sv_amending_prepare(r->store, &r->mover->amending));
    SV_TRY(sv_draft_begin(&r->draft));
    if (!r->options->untied)
        SV_TRY(sv_draft_join_ties(&r->draft));
    SV_TRY(edit_chosen(r));
    SV_TRY(sv_edit_finish(&r->draft, r->source));
    SV_TRY(check_patterns(r));
    SV_TRY(edit_settings(r));
    SV_TRY(list_changes(r));
    return sv_log_change(r->store, true, rehearse, r);
}

static sv_status run(reset *r) {
    SV_TRY(check_options(r->options));
    SV_TRY(sv_resolve(r->store, r->options->ref, &r->base, NULL));
    r->mover->kind = SV_ENTRY_RESET;
    r->mover->amending.target = &r->base;
    r->mover->amending.by_reset = true;
    r->commit = (sv_commit){.store = r->store,
                            .base = r->base.sequence,
                            .amend = sv_mover_compose,
                            .amend_context = r->mover};
    sv_status status = plan(r);
    if (status == SV_OK && !r->options->dry_run)
        status = sv_draft_commit(&r->draft, &r->commit);
    if (status != SV_OK)
        return sv_fail_within(status, "cannot reset step %" PRId64, r->base.checkpoint.step);
    if (!r->options->dry_run)
        examine_result(r);
    return SV_OK;
}

sv_status sv_reset(sv_store *store, const sv_reset_options *options, sv_move **move) {
    if (move)
        *move = NULL;
    SV_TRY(sv_store_usable(store));
    if (!options)
        return sv_fail(SV_ERR_INVALID, "the options are NULL");
    reset r = {.store = store, .options = options, .draft.options = options};
    SV_TRY(sv_mover_new(store, &options->amendment, &r.mover));
    sv_status status = run(&r);
    sv_commit_free(&r.commit);
    sv_arena_free(&r.draft.arena);
    sv_checkpoint_free(r.draft.base);
    sv_checkpoint_free(r.source);
    sv_entry_free(&r.base);
    return sv_mover_end(r.mover, status, move);
}
