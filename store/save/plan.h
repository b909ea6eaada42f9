/* Rank 0's side of a save: from what each rank holds to who writes what, and on to the root. It
 * does no I/O, and its work grows in proportion to the blocks of all ranks.
 *
 * In each step, requests and answers list a rank's blocks in the order of its description. */
#ifndef SV_STORE_SAVE_PLAN_H
#define SV_STORE_SAVE_PLAN_H

#include "format/manifest.h"

typedef struct sv_save_plan sv_save_plan;

/* A request is a rank's state, encoded as a root manifest. Checks that they agree and cover each
 * tensor exactly. An answer is a byte of sv_duty for each block. Free `*out` in any case. */
sv_status sv_save_plan_new(const sv_view *requests, uint32_t rank_count, sv_save_plan **out,
                           sv_buffer *answers);
/* A request has a fingerprint for each block with SV_DUTY_COMPARE. The answers are further duties:
 * to write the replicas that turned out to differ. */
sv_status sv_save_plan_compare(sv_save_plan *plan, const sv_view *requests, sv_buffer *answers);
/* A request has the bytes that the rank stored; if any, then its part's id, and the first chunk and
 * health of each block that it wrote. `*root` belongs to the plan, and has no parent yet. */
sv_status sv_save_plan_finish(sv_save_plan *plan, const sv_view *requests, sv_manifest **root,
                              uint64_t *stored_bytes);
void sv_save_plan_free(sv_save_plan *plan);

#endif
