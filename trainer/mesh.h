/* The ranks as a grid of dp x tp x pp, and what they send each other while training. */
#ifndef TRAINER_MESH_H
#define TRAINER_MESH_H

#include "settings.h"

#include <stepvault/layout.h>
#include <stepvault/mpi.h>

/* Ranks that compute together. In a team of one, every operation returns at once. */
typedef struct team {
    MPI_Comm communicator;
    int rank, size;
    uint32_t timeout_ms;
} team;

typedef struct mesh {
    sv_grid grid;
    team all, data, tensor, pipeline;
    team tie; /* the first and last stage, which both hold the token embedding */
    bool first_stage, last_stage;
    uint32_t cores; /* this rank's share of its machine */
} mesh;

void mesh_open(mesh *self, const settings *config);
void mesh_close(mesh *self);

/* These work in place, and give every rank the same bits. */
void team_sum(const team *self, float *values, size_t count);
void team_max(const team *self, float *values, size_t count);
void team_sum_doubles(const team *self, double *values, size_t count);
/* `whole` has a part of `part_count` elements for each rank. This rank receives its part's sum. */
void team_sum_parts(const team *self, const float *whole, float *part, size_t part_count);
/* Each rank has filled its own part of `whole`, and receives the others. */
void team_gather_parts(const team *self, uint16_t *whole, size_t part_count);

/* One direction of the pipeline. A send only waits for the one before it. */
typedef struct outbox {
    float *values;
    MPI_Request request;
    bool busy;
} outbox;

void team_send(const team *self, int peer, outbox *box, const float *values, size_t count);
void team_flush(const team *self, outbox *box);
void team_receive(const team *self, int peer, float *values, size_t count);

#endif
