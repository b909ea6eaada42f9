/* Edits of small state: the loss scale, the schedule and the seed. */
#include <stdio.h>
#include <string.h>

#include "recovery/reset/edits.h"

static size_t count_role(const sv_draft *draft, sv_role role) {
    size_t count = 0;
    SV_EACH_ITEM(item, draft) {
        count += item->role == role;
    }
    return count;
}

static bool ends_with(const char *text, const char *end) {
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

static bool is_integer(const sv_draft_item *item) {
    return !item->is_tensor && item->copies->value.type == SV_VALUE_INT;
}

sv_status sv_edit_loss_scale(sv_draft *draft) {
    bool alone = count_role(draft, SV_ROLE_LOSS_SCALE) == 1, found = false;
    SV_EACH_ITEM(item, draft) {
        bool is_limit = ends_with(item->name, "min_scale") || ends_with(item->name, "max_scale");
        if (item->role == SV_ROLE_LOSS_SCALE &&
            (alone || (ends_with(item->name, "scale") && !is_limit))) {
            SV_TRY(sv_draft_set(draft, item, draft->options->loss_scale, "set"));
            found = true;
        }
    }
    SV_EACH_ITEM(item, draft) {
        if (found && item->role == SV_ROLE_LOSS_SCALE && ends_with(item->name, "growth_tracker"))
            SV_TRY(sv_draft_set(draft, item, 0, "zeroed"));
    }
    return SV_OK;
}

static bool is_in_scheduler(const sv_draft *draft, const char *name) {
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        char marker[SV_MAX_NAME_BYTES + 16];
        size_t count;
        (void)snprintf(marker, sizeof marker, "%.*s.last_epoch", (int)(dot - name), name);
        if (sv_value_copies(draft->base, marker, &count))
            return true;
    }
    return false;
}

/* Only the job's code knows where a PyTorch scheduler starts, so its state is left out. */
sv_status sv_edit_schedule(sv_draft *draft) {
    SV_EACH_ITEM(item, draft) {
        if (item->role != SV_ROLE_SCHEDULE)
            continue;
        if (is_integer(item) && !is_in_scheduler(draft, item->name) &&
            item->copies->value.role == SV_ROLE_SCHEDULE) {
            SV_TRY(sv_draft_set(draft, item, 0, "zeroed"));
        } else if (draft->has_scheduler) {
            item->dropped = true;
            sv_draft_note(draft, item, "dropped");
        }
    }
    return SV_OK;
}

/* The state of a generator is opaque here. It gets the seed from the directives, on resuming. */
sv_status sv_edit_seed(sv_draft *draft, int64_t seed) {
    size_t count = count_role(draft, SV_ROLE_RNG);
    draft->edit_count += count;
    SV_EACH_ITEM(item, draft) {
        if (item->role != SV_ROLE_RNG || !is_integer(item) || item->copies->value.per_rank ||
            (count > 1 && !ends_with(item->name, "seed")))
            continue;
        SV_TRY(sv_draft_set(draft, item, 0, "set"));
        ((sv_value_info *)item->copies)->value.integer = seed;
    }
    return SV_OK;
}
