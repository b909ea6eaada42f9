#include "store/load/teams.h"

#include <string.h>

#include "format/table.h"
#include "format/wire.h"

/* A set of ranks. Ranks are added in order, so one set is only ever reached in one way. */
typedef struct team {
    uint32_t added_rank;
    size_t with_that_rank; /* 0, which is the empty set, until one is added */
} team;

typedef struct wanted {
    size_t team;
    size_t first, last; /* seats */
    uint32_t size, first_rank, last_rank;
} wanted;

typedef struct seating {
    uint32_t rank_count;
    sv_table keys;
    SV_ARRAY(wanted) wanted;
    SV_ARRAY(team) teams;
    SV_ARRAY(sv_seat) seats; /* by rank. Until the end, `team` is an index into `wanted`. */
} seating;

static sv_status add_to_team(seating *s, size_t *index, uint32_t rank) {
    const team *known = &s->teams.items[*index];
    if (!known->with_that_rank || known->added_rank != rank) {
        s->teams.items[*index] = (team){rank, s->teams.count};
        SV_TRY(SV_PUSH(&s->teams, (team){0}));
    }
    *index = s->teams.items[*index].with_that_rank;
    return SV_OK;
}

static sv_status add_seat(seating *s, const uint8_t *key, uint32_t rank) {
    size_t index;
    size_t seat = s->seats.count;
    SV_TRY(
        sv_table_add(&s->keys, (sv_key){key, sizeof(sv_fingerprint), 0}, s->wanted.count, &index));
    if (index == s->wanted.count)
        SV_TRY(SV_PUSH(&s->wanted, (wanted){.first = seat, .last = seat, .first_rank = rank}));
    wanted *one = &s->wanted.items[index];
    SV_TRY(SV_PUSH(&s->seats, (sv_seat){index, 0, one->size++, one->last_rank, one->first_rank}));
    s->seats.items[one->last].next = rank;
    s->seats.items[one->first].previous = rank;
    one->last = seat;
    one->last_rank = rank;
    return add_to_team(s, &one->team, rank);
}

static sv_status decide_seats(void *context, const sv_view *requests, sv_answer *answer) {
    seating *s = context;
    SV_TRY(SV_PUSH(&s->teams, (team){0}));
    for (uint32_t rank = 0; rank < s->rank_count; rank++) {
        for (size_t at = 0; at < requests[rank].size; at += sizeof(sv_fingerprint))
            SV_TRY(add_seat(s, requests[rank].data + at, rank));
    }
    for (size_t i = 0; i < s->seats.count; i++) {
        const wanted *one = &s->wanted.items[s->seats.items[i].team];
        s->seats.items[i].team = one->team;
        s->seats.items[i].size = one->size;
    }
    size_t first = 0;
    for (uint32_t rank = 0; rank < s->rank_count; rank++) {
        size_t count = requests[rank].size / sizeof(sv_fingerprint);
        sv_put_blob(&answer->own, count ? &s->seats.items[first] : NULL, count * sizeof(sv_seat));
        first += count;
    }
    return SV_OK;
}

sv_status sv_teams_find(sv_ranks *ranks, sv_status prepared, const sv_fingerprint *keys,
                        size_t count, sv_seat *seats) {
    seating s = {.rank_count = ranks->group.size};
    sv_view request = {(const uint8_t *)keys, count * sizeof *keys};
    sv_answer answer = {0};
    sv_status status =
        sv_round_run(ranks, &(sv_round){"load", prepared, request, decide_seats, &s}, &answer);
    if (status == SV_OK && count > 0)
        memcpy(seats, answer.own.data, count * sizeof *seats);
    sv_answer_free(&answer);
    sv_table_free(&s.keys);
    free(s.wanted.items);
    free(s.teams.items);
    free(s.seats.items);
    return status;
}
