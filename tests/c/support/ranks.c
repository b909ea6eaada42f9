#include "support/ranks.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct rank {
    sv_group group;
    int sockets[MOST_TEST_RANKS];
    rank_fn run;
    void *context;
    rank_outcome *outcome;
    pthread_t thread;
} rank;

/* A long transfer that is interrupted comes back short. */
static sv_status move_bytes(int socket, char *data, size_t size, bool sending) {
    for (ssize_t moved; size > 0; data += moved, size -= (size_t)moved) {
        moved = sending ? send(socket, data, size, MSG_NOSIGNAL) : recv(socket, data, size, 0);
        if (moved <= 0)
            return sv_set_error(SV_ERR_GROUP, "the peer is gone");
    }
    return SV_OK;
}

static sv_status send_bytes(void *context, uint32_t peer, const void *data, size_t size) {
    const rank *self = context;
    return move_bytes(self->sockets[peer], (char *)data, size, true);
}

static sv_status receive_bytes(void *context, uint32_t peer, void *data, size_t size) {
    const rank *self = context;
    return move_bytes(self->sockets[peer], data, size, false);
}

static void *run_rank(void *argument) {
    rank *self = argument;
    self->outcome->status = self->run(&self->group, self->context);
    (void)snprintf(self->outcome->message, sizeof self->outcome->message, "%s", sv_error_message());
    for (uint32_t peer = 0; peer < self->group.size; peer++) {
        if (peer != self->group.rank)
            (void)close(self->sockets[peer]);
    }
    return NULL;
}

void run_ranks(uint32_t count, rank_fn run, void *context, rank_outcome *outcomes) {
    rank ranks[MOST_TEST_RANKS];
    assert_in_range(count, 1, MOST_TEST_RANKS);
    for (uint32_t i = 0; i < count; i++) {
        ranks[i] = (rank){.group = {i, count, send_bytes, receive_bytes, &ranks[i]},
                          .run = run,
                          .context = context,
                          .outcome = &outcomes[i]};
        for (uint32_t peer = 0; peer < i; peer++) {
            int pair[2];
            assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
            ranks[i].sockets[peer] = pair[0];
            ranks[peer].sockets[i] = pair[1];
        }
    }
    for (uint32_t i = 0; i < count; i++)
        assert_int_equal(pthread_create(&ranks[i].thread, NULL, run_rank, &ranks[i]), 0);
    for (uint32_t i = 0; i < count; i++)
        assert_int_equal(pthread_join(ranks[i].thread, NULL), 0);
}

void assert_ranks(uint32_t count, rank_fn run, void *context, sv_status status, const char *words) {
    rank_outcome outcomes[MOST_TEST_RANKS];
    run_ranks(count, run, context, outcomes);
    for (uint32_t i = 0; i < count; i++)
        assert_fails(sv_set_error(outcomes[i].status, outcomes[i].message), status, words);
}
