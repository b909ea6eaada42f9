#include "store/round.h"

#include <stdio.h>
#include <string.h>

#include "format/wire.h"

/* Two payloads follow. For a failure the first is its message. Otherwise the first is the common
 * answer, and the second has a blob for each rank of the subtree. */
typedef struct envelope {
    char name[12];
    uint32_t status;
    uint64_t sizes[2];
} envelope;

typedef struct exchange {
    const sv_group *group;
    const char *name;
    sv_failure failure;
    sv_answer held;
} exchange;

static int precedence(sv_status status) {
    return status == SV_OK ? 0 : status == SV_ERR_CORRUPT ? 1 : status == SV_ERR_GROUP ? 3 : 2;
}

static void note_failure(exchange *x, sv_status status) {
    if (precedence(status) > precedence(x->failure.status))
        x->failure.status = SV_OK;
    sv_failure_keep(&x->failure, status);
}

static bool note_transport(exchange *x, uint32_t peer, sv_status status) {
    if (status != SV_OK)
        note_failure(x, sv_fail_within(SV_ERR_GROUP, "rank %u lost rank %u in %s", x->group->rank,
                                       peer, x->name));
    return status == SV_OK;
}

static void send_to(exchange *x, uint32_t peer, sv_view common, sv_view blobs) {
    const sv_group *group = x->group;
    sv_view payloads[] = {common, blobs};
    if (x->failure.status != SV_OK) {
        payloads[0] = (sv_view){(uint8_t *)x->failure.message, strlen(x->failure.message) + 1};
        payloads[1].size = 0;
    }
    envelope head = {.status = x->failure.status, .sizes = {payloads[0].size, payloads[1].size}};
    (void)snprintf(head.name, sizeof head.name, "%s", x->name);
    sv_status status = group->send(group->context, peer, &head, sizeof head);
    for (size_t i = 0; i < 2 && status == SV_OK; i++) {
        if (payloads[i].size > 0)
            status = group->send(group->context, peer, payloads[i].data, payloads[i].size);
    }
    (void)note_transport(x, peer, status);
}

static sv_status receive_into(const sv_group *group, uint32_t peer, sv_buffer *buffer,
                              uint64_t size) {
    if (size == 0)
        return SV_OK;
    uint8_t *at = sv_buffer_extend(buffer, size);
    return at ? group->receive(group->context, peer, at, size) : sv_fail_memory();
}

/* Appends to what is held. Returns whether the peer could be reached. */
static bool receive_from(exchange *x, uint32_t peer) {
    envelope head;
    sv_buffer *common = &x->held.common;
    common->size = 0;
    sv_status status = x->group->receive(x->group->context, peer, &head, sizeof head);
    if (status == SV_OK)
        status = receive_into(x->group, peer, common, head.sizes[0]);
    if (status == SV_OK)
        status = receive_into(x->group, peer, &x->held.own, head.sizes[1]);
    if (!note_transport(x, peer, status))
        return false;
    if (head.status != SV_OK)
        note_failure(x, sv_set_error((sv_status)head.status, (const char *)common->data));
    else if (strncmp(head.name, x->name, sizeof head.name - 1) != 0)
        note_failure(x, sv_fail(SV_ERR_MISMATCH,
                                "rank %u is in %s, but rank %u is in %.11s. All ranks must make "
                                "the same calls in the same order.",
                                x->group->rank, x->name, peer, head.name));
    return true;
}

static sv_status decide(exchange *x, const sv_round *round) {
    sv_buffer gathered = x->held.own;
    x->held.own = (sv_buffer){0};
    x->held.common.size = 0;
    sv_view *requests = calloc(x->group->size, sizeof *requests);
    sv_status status = requests ? SV_OK : sv_fail_memory();
    sv_cursor in = sv_cursor_over(sv_buffer_view(&gathered));
    for (uint32_t rank = 0; requests && rank < x->group->size; rank++)
        requests[rank] = sv_take_blob(&in);
    if (status == SV_OK && round->decide)
        status = round->decide(round->context, requests, &x->held);
    if (status == SV_OK && (x->held.common.failed || x->held.own.failed))
        status = sv_fail_memory();
    free(requests);
    sv_buffer_free(&gathered);
    return status;
}

/* The next `count` blobs, or what is left of them. */
static sv_view take_blobs(sv_cursor *in, uint32_t count) {
    sv_view blobs = {in->at, in->left};
    for (uint32_t i = 0; i < count && in->left > 0; i++)
        (void)sv_take_blob(in);
    blobs.size -= in->left;
    return blobs;
}

/* A rank's children are at the powers of two below its lowest bit, so its subtree is a range. */
static bool has_child(const sv_group *group, uint32_t distance) {
    return (group->rank & (2 * distance - 1)) == 0 && group->rank + distance < group->size;
}

static void run(exchange *x, const sv_round *round) {
    const sv_group *group = x->group;
    sv_put_blob(&x->held.own, round->request.data, round->request.size);
    note_failure(x, sv_buffer_status(&x->held.own));
    x->held.own.failed = false;
    uint32_t reachable = 0;
    for (uint32_t distance = 1; has_child(group, distance); distance *= 2)
        reachable |= receive_from(x, group->rank + distance) ? distance : 0;

    if (group->rank > 0) {
        uint32_t parent = group->rank & (group->rank - 1);
        send_to(x, parent, (sv_view){0}, sv_buffer_view(&x->held.own));
        x->held.own.size = 0;
        /* What rank 0 makes of a failure counts, unless the ranks are out of touch. */
        if (x->failure.status != SV_ERR_GROUP)
            x->failure.status = SV_OK;
        (void)receive_from(x, parent);
    } else if (x->failure.status == SV_OK) {
        note_failure(x, decide(x, round));
    }

    sv_cursor in = sv_cursor_over(sv_buffer_view(&x->held.own));
    sv_view mine = in.left > 0 ? sv_take_blob(&in) : (sv_view){0};
    for (uint32_t distance = 1; has_child(group, distance); distance *= 2) {
        sv_view blobs = take_blobs(&in, distance);
        if (reachable & distance)
            send_to(x, group->rank + distance, sv_buffer_view(&x->held.common), blobs);
    }
    if (mine.size > 0)
        memmove(x->held.own.data, mine.data, mine.size);
    x->held.own.size = mine.size;
}

sv_status sv_round_run(sv_ranks *ranks, const sv_round *round, sv_answer *answer) {
    SV_TRY(sv_failure_raise(&ranks->broken));
    exchange x = {.group = &ranks->group, .name = round->name};
    if (round->status != SV_OK && ranks->group.size > 1)
        sv_error_prefix("rank %u", ranks->group.rank);
    note_failure(&x, round->status);
    run(&x, round);
    if (answer) {
        sv_answer_free(answer);
        *answer = x.held;
    } else {
        sv_answer_free(&x.held);
    }
    if (x.failure.status == SV_ERR_GROUP)
        ranks->broken = x.failure;
    return sv_failure_raise(&x.failure);
}

sv_status sv_round_agree(sv_ranks *ranks, const char *name, sv_status status) {
    return sv_round_run(ranks, &(sv_round){.name = name, .status = status}, NULL);
}

void sv_answer_free(sv_answer *answer) {
    sv_buffer_free(&answer->common);
    sv_buffer_free(&answer->own);
}
