/* The one way in which ranks talk: each sends a request, rank 0 decides, and each gets an answer.
 * A failure anywhere reaches everyone. Messages travel on a binomial tree. */
#ifndef SV_STORE_ROUND_H
#define SV_STORE_ROUND_H

#include <stepvault/store.h>

#include "format/memory.h"

typedef struct sv_ranks {
    sv_group group;
    /* Once a message is lost, the ranks are out of step for good. */
    sv_failure broken;
} sv_ranks;

typedef struct sv_answer {
    sv_buffer common; /* for every rank */
    /* While deciding: empty, or one sv_put_blob for each rank. As received: this rank's bytes. */
    sv_buffer own;
} sv_answer;

typedef struct sv_round {
    const char *name; /* of the call, such as "save"; ranks in different calls get an error */
    sv_status status; /* this rank's so far; if not SV_OK, its message is the thread's */
    sv_view request;
    /* Runs on rank 0 if no rank has failed. NULL just agrees on the status. */
    sv_status (*decide)(void *context, const sv_view *requests, sv_answer *answer);
    void *context;
} sv_round;

/* `answer` is zeroed or used, and may be NULL. Where ranks fail in different ways, damage gives way
 * to any other failure, so that a passing fault is never taken for a reason to go back. */
sv_status sv_round_run(sv_ranks *ranks, const sv_round *round, sv_answer *answer);
sv_status sv_round_agree(sv_ranks *ranks, const char *name, sv_status status);
void sv_answer_free(sv_answer *answer);

#endif
