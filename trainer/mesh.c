#include "mesh.h"

#include "job.h"

#include <limits.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

/* Ranks with the same `colour` form a team, in the order of their numbers in the job. */
static team split(const team *all, uint32_t colour) {
    team part = *all;
    if (all->size > 1) {
        MPI_Comm_split(all->communicator, (int)colour, all->rank, &part.communicator);
        MPI_Comm_rank(part.communicator, &part.rank);
        MPI_Comm_size(part.communicator, &part.size);
    }
    return part;
}

static uint32_t share_of_cores(const team *all) {
    int neighbours = 1;
    if (all->size > 1) {
        MPI_Comm machine;
        MPI_Comm_split_type(all->communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
        MPI_Comm_size(machine, &neighbours);
        MPI_Comm_free(&machine);
    }
    long cores = sysconf(_SC_NPROCESSORS_ONLN) / neighbours;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) < cores)
        cores = CPU_COUNT(&allowed);
    return cores > 1 ? (uint32_t)cores : 1;
}

void mesh_open(mesh *self, const settings *config) {
    sv_grid grid = {
        .dp = (uint32_t)config->dp, .tp = (uint32_t)config->tp, .pp = (uint32_t)config->pp};
    must(sv_grid_place(&grid, (uint32_t)job_rank()));
    team all = {MPI_COMM_WORLD, job_rank(), job_size(), (uint32_t)config->timeout_s * 1000};
    uint32_t line = grid.dp_rank * grid.tp + grid.tp_rank;
    self->grid = grid;
    self->first_stage = grid.pp_rank == 0;
    self->last_stage = grid.pp_rank == grid.pp - 1;
    self->all = all;
    self->data = split(&all, grid.pp_rank * grid.tp + grid.tp_rank);
    self->tensor = split(&all, grid.pp_rank * grid.dp + grid.dp_rank);
    self->pipeline = split(&all, line);
    self->tie = split(&all, self->first_stage || self->last_stage ? line : (uint32_t)all.rank);
    self->cores = share_of_cores(&all);
}

void mesh_close(mesh *self) {
    if (self->all.size == 1)
        return;
    MPI_Comm_free(&self->data.communicator);
    MPI_Comm_free(&self->tensor.communicator);
    MPI_Comm_free(&self->pipeline.communicator);
    MPI_Comm_free(&self->tie.communicator);
}

/* Blocking MPI calls would spin on a core that a save could use, and wait for ever. */
static void finish(const team *self, MPI_Request *request) {
    if (sv_mpi_wait(request, self->timeout_ms, MPI_STATUS_IGNORE) != SV_OK)
        fail(EXIT_FAILED, "another rank died or froze: %s. Run the same command again to resume",
             sv_error_message());
}

static int mpi_count(size_t count) {
    if (count > INT_MAX)
        fail(EXIT_USAGE,
             "%zu values are more than MPI can send at once: raise --tp or lower --micro-batch",
             count);
    return (int)count;
}

static void reduce(const team *self, void *values, size_t count, MPI_Datatype type, MPI_Op op) {
    if (self->size == 1)
        return;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, values, mpi_count(count), type, op, self->communicator, &request);
    finish(self, &request);
}

void team_sum(const team *self, float *values, size_t count) {
    reduce(self, values, count, MPI_FLOAT, MPI_SUM);
}

void team_max(const team *self, float *values, size_t count) {
    reduce(self, values, count, MPI_FLOAT, MPI_MAX);
}

void team_sum_doubles(const team *self, double *values, size_t count) {
    reduce(self, values, count, MPI_DOUBLE, MPI_SUM);
}

void team_sum_parts(const team *self, const float *whole, float *part, size_t part_count) {
    if (self->size == 1) {
        memcpy(part, whole, part_count * sizeof *part);
        return;
    }
    MPI_Request request;
    int count = mpi_count(part_count * (size_t)self->size) / self->size;
    MPI_Ireduce_scatter_block(whole, part, count, MPI_FLOAT, MPI_SUM, self->communicator, &request);
    finish(self, &request);
}

void team_gather_parts(const team *self, uint16_t *whole, size_t part_count) {
    if (self->size == 1)
        return;
    MPI_Request request;
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_UINT16_T, whole, mpi_count(part_count), MPI_UINT16_T,
                   self->communicator, &request);
    finish(self, &request);
}

void team_flush(const team *self, outbox *box) {
    if (box->busy)
        finish(self, &box->request);
    box->busy = false;
}

void team_send(const team *self, int peer, outbox *box, const float *values, size_t count) {
    team_flush(self, box);
    memcpy(box->values, values, count * sizeof *values);
    MPI_Isend(box->values, mpi_count(count), MPI_FLOAT, peer, 0, self->communicator, &box->request);
    box->busy = true;
}

void team_receive(const team *self, int peer, float *values, size_t count) {
    MPI_Request request;
    MPI_Irecv(values, mpi_count(count), MPI_FLOAT, peer, 0, self->communicator, &request);
    finish(self, &request);
}
