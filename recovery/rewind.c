/* Moving `latest` to another checkpoint, or back to where it was. */
#include <inttypes.h>

#include "recovery/healthy.h"
#include "recovery/move.h"
#include "store/history.h"

typedef struct rewinding {
    sv_store *store;
    const sv_rewind_options *options;
    sv_mover *mover;
    sv_entry target, before_undone;
    sv_checkpoint *checkpoint;
} rewinding;

static sv_status find_undone(rewinding *r) {
    sv_mover *mover = r->mover;
    sv_amendment_describe(&r->options->amendment, &mover->what);
    if (r->options->ref || mover->what.size > 0)
        return sv_fail(SV_ERR_INVALID, "an undo restores the checkpoint and the directives from "
                                       "before, so it takes nothing but a reason");
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_head(r->store, NULL, &head, &exists);
    mover->undone = (uint64_t)sv_json_number(sv_directives_of(&head), "move");
    sv_entry_free(&head);
    SV_TRY(status);
    if (mover->undone == 0)
        return sv_fail(SV_ERR_NOT_FOUND, "%s has no rewind or reset to undo", r->store->location);
    SV_TRY(sv_log_read(r->store, mover->undone - 1, NULL, &r->before_undone));
    mover->kind = SV_ENTRY_UNDO;
    mover->restored = &r->before_undone;
    return sv_log_read(r->store, r->before_undone.latest, NULL, &r->target);
}

static sv_status find_named(rewinding *r) {
    if (!r->options->ref)
        return sv_fail(SV_ERR_INVALID, "a rewind needs the checkpoint to go to");
    r->mover->kind = SV_ENTRY_REWIND;
    return sv_resolve(r->store, r->options->ref, &r->target, NULL);
}

static sv_status check_target(rewinding *r) {
    SV_TRY(sv_checkpoint_of(r->store, &r->target, NULL, &r->checkpoint));
    const sv_tensor_info *sick;
    SV_TRY(sv_find_nonfinite(r->checkpoint, &sick));
    if (!sick)
        return SV_OK;
    if (r->options->undo) {
        sv_error_prefix("step %" PRId64 " is not healthy", r->target.checkpoint.step);
        sv_warn_of_error(r->store);
        return SV_OK;
    }
    r->mover->accepts_nonfinite = r->options->allow_nonfinite;
    if (r->options->allow_nonfinite)
        return SV_OK;
    sv_error_append(". Go back further, or take it anyway with --allow-nonfinite.");
    return SV_ERR_INVALID;
}

static sv_status run(rewinding *r) {
    sv_mover *mover = r->mover;
    SV_TRY(r->options->undo ? find_undone(r) : find_named(r));
    sv_status status = check_target(r);
    if (status != SV_OK)
        return sv_fail_within(status, "cannot rewind to step %" PRId64, r->target.checkpoint.step);
    mover->amending.target = &r->target;
    SV_TRY(sv_amending_prepare(r->store, &mover->amending));
    sv_amendment_describe(&r->options->amendment, &mover->what);
    if (mover->accepts_nonfinite)
        sv_say(&mover->what, "accept non-finite values");
    return sv_log_change(r->store, r->options->dry_run, sv_mover_compose, mover);
}

sv_status sv_rewind(sv_store *store, const sv_rewind_options *options, sv_move **move) {
    if (move)
        *move = NULL;
    SV_TRY(sv_store_usable(store));
    if (!options)
        return sv_fail(SV_ERR_INVALID, "the options are NULL");
    rewinding r = {.store = store, .options = options};
    SV_TRY(sv_mover_new(store, &options->amendment, &r.mover));
    sv_status status = run(&r);
    sv_checkpoint_free(r.checkpoint);
    sv_entry_free(&r.target);
    sv_entry_free(&r.before_undone);
    return sv_mover_end(r.mover, status, move);
}
