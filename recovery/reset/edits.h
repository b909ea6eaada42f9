/* The edits of a reset. Each acts on the chosen items, and on what must change with them. */
#ifndef SV_RECOVERY_RESET_EDITS_H
#define SV_RECOVERY_RESET_EDITS_H

#include "recovery/reset/draft.h"

sv_status sv_edit_graft(sv_draft *draft, sv_checkpoint *source);
sv_status sv_edit_equalize(sv_draft *draft);
sv_status sv_edit_reinit(sv_draft *draft);
/* `role` is the one to make anew, weight or master, from the other. */
sv_status sv_edit_rebuild(sv_draft *draft, sv_role role);
sv_status sv_edit_zero(sv_draft *draft);
sv_status sv_edit_loss_scale(sv_draft *draft);
sv_status sv_edit_schedule(sv_draft *draft);
sv_status sv_edit_seed(sv_draft *draft, int64_t seed);

/* Keeps one copy of each box of a tensor, or of a value. */
sv_status sv_equalize_item(sv_draft *draft, sv_draft_item *item);
/* Makes a weight from its master or a master from its weight, if it has one. */
sv_status sv_rebuild_item(sv_draft *draft, sv_draft_item *item);
/* Zeroes these moments in the item's group, and keeps its count consistent. */
sv_status sv_zero_moments(sv_draft *draft, const sv_draft_item *item, uint32_t roles);
/* Follows up a count that all weights share, and refuses what would leave state inconsistent. */
sv_status sv_edit_finish(sv_draft *draft, sv_checkpoint *source);
sv_status sv_graft_item(sv_draft *draft, sv_draft_item *item, sv_checkpoint *source);

/* Writes the tensors that have new contents, then commits. `commit` has its base and amendment. */
struct sv_commit;
sv_status sv_draft_commit(sv_draft *draft, struct sv_commit *commit);

#endif
