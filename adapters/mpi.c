#include <stepvault/mpi.h>

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Messages go in pieces: MPI counts in int, and the time limit is for silence, not for size. */
#define PIECE_BYTES ((size_t)1 << 20)
#define YIELD_NS 200000
#define LONGEST_NAP_NS 1000000
#define MESSAGE_BYTES (MPI_MAX_ERROR_STRING + 256)

/* The last piece has its own tag, so that a receiver that expects another size notices. */
enum { TAG_MORE, TAG_LAST };

typedef struct mpi_group {
    sv_group group;
    MPI_Comm communicator;
    uint32_t timeout_ms;
    /* By peer: the buffer of a transfer that failed. MPI cannot take a transfer back, and would use
     * the buffer if the peer woke up, so it is never the caller's and is never freed. */
    void *abandoned[];
} mpi_group;

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static sv_status check(int code) {
    if (code == MPI_SUCCESS)
        return SV_OK;
    char message[MPI_MAX_ERROR_STRING] = "unknown MPI error";
    int length;
    MPI_Error_string(code, message, &length);
    return sv_set_error(SV_ERR_GROUP, message);
}

sv_status sv_mpi_wait(MPI_Request *request, uint32_t timeout_ms, MPI_Status *status) {
    int64_t start_ns = now_ns();
    for (;;) {
        /* Read the clock first: a rank that was itself suspended looks again before it gives up. */
        int64_t waited_ns = now_ns() - start_ns;
        int done = 0;
        sv_status result = check(MPI_Test(request, &done, status));
        if (result != SV_OK || done)
            return result;
        if (waited_ns / 1000000 >= timeout_ms)
            break;
        int64_t nap_ns = waited_ns / 16 < LONGEST_NAP_NS ? waited_ns / 16 : LONGEST_NAP_NS;
        if (waited_ns < YIELD_NS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    }
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message, "no answer in %g s", timeout_ms / 1000.0);
    return sv_set_error(SV_ERR_GROUP, message);
}

static sv_status lost(const mpi_group *self, uint32_t peer, const char *cause) {
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message,
             "rank %u lost touch with rank %u: %s. Restart the job; if that rank was only slow, "
             "raise the group's time limit",
             self->group.rank, peer, cause);
    return sv_set_error(SV_ERR_GROUP, message);
}

static sv_status send_piece(mpi_group *self, int peer, const void *piece, int size, int tag) {
    MPI_Request request;
    sv_status status =
        check(MPI_Isend(piece, size, MPI_BYTE, peer, tag, self->communicator, &request));
    return status != SV_OK ? status : sv_mpi_wait(&request, self->timeout_ms, MPI_STATUS_IGNORE);
}

static sv_status receive_piece(mpi_group *self, int peer, void *piece, int size, int tag) {
    MPI_Request request;
    MPI_Status received;
    int count = 0;
    sv_status status =
        check(MPI_Irecv(piece, size, MPI_BYTE, peer, MPI_ANY_TAG, self->communicator, &request));
    if (status == SV_OK)
        status = sv_mpi_wait(&request, self->timeout_ms, &received);
    if (status == SV_OK)
        status = check(MPI_Get_count(&received, MPI_BYTE, &count));
    if (status == SV_OK && (count != size || received.MPI_TAG != tag))
        return sv_set_error(SV_ERR_GROUP, "a message has another size than expected");
    return status;
}

/* Sends `source` or, if that is NULL, receives into `target`. */
static sv_status transfer(mpi_group *self, uint32_t peer, const char *source, char *target,
                          size_t size) {
    if (peer >= self->group.size || size == 0 || (!source && !target))
        return sv_set_error(SV_ERR_INVALID, "a message needs a rank of the group and some bytes");
    if (self->abandoned[peer])
        return lost(self, peer, "an earlier message failed");
    char *piece = malloc(size < PIECE_BYTES ? size : PIECE_BYTES);
    if (!piece)
        return sv_set_error(SV_ERR_NO_MEMORY, "out of memory for a message between ranks");
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        bool last = size - done <= PIECE_BYTES;
        size_t count = last ? size - done : PIECE_BYTES;
        int tag = last ? TAG_LAST : TAG_MORE;
        if (source)
            memcpy(piece, source + done, count);
        sv_status status = source ? send_piece(self, (int)peer, piece, (int)count, tag)
                                  : receive_piece(self, (int)peer, piece, (int)count, tag);
        if (status != SV_OK) {
            self->abandoned[peer] = piece;
            return lost(self, peer, sv_error_message());
        }
        if (!source)
            memcpy(target + done, piece, count);
    }
    free(piece);
    return SV_OK;
}

static sv_status group_send(void *context, uint32_t peer, const void *data, size_t size) {
    return transfer(context, peer, data, NULL, size);
}

static sv_status group_receive(void *context, uint32_t peer, void *data, size_t size) {
    return transfer(context, peer, NULL, data, size);
}

static sv_status check_usable(MPI_Comm communicator) {
    int started = 0, ended = 0, level = MPI_THREAD_SINGLE, inter = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (started && !ended)
        MPI_Query_thread(&level);
    if (level < MPI_THREAD_MULTIPLE)
        return sv_set_error(SV_ERR_INVALID,
                            "saves call MPI from a background thread: start MPI with "
                            "MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided)");
    if (communicator != MPI_COMM_NULL)
        MPI_Comm_test_inter(communicator, &inter);
    if (communicator == MPI_COMM_NULL || inter)
        return sv_set_error(SV_ERR_INVALID,
                            "a group needs an intracommunicator that this rank is part of");
    return SV_OK;
}

sv_status sv_mpi_group_new(MPI_Comm communicator, uint32_t timeout_ms, sv_group **group) {
    *group = NULL;
    MPI_Comm own;
    sv_status status = check_usable(communicator);
    if (status == SV_OK)
        status = check(MPI_Comm_dup(communicator, &own));
    if (status != SV_OK)
        return status;
    int rank, size;
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    MPI_Comm_rank(own, &rank);
    MPI_Comm_size(own, &size);
    mpi_group *self = calloc(1, sizeof *self + (size_t)size * sizeof self->abandoned[0]);
    if (!self) {
        MPI_Comm_free(&own);
        return sv_set_error(SV_ERR_NO_MEMORY, "out of memory for an MPI group");
    }
    self->group = (sv_group){(uint32_t)rank, (uint32_t)size, group_send, group_receive, self};
    self->communicator = own;
    self->timeout_ms = timeout_ms ? timeout_ms : SV_MPI_DEFAULT_TIMEOUT_MS;
    *group = &self->group;
    return SV_OK;
}

void sv_mpi_group_free(sv_group *group) {
    if (!group)
        return;
    mpi_group *self = group->context;
    bool intact = true;
    for (uint32_t peer = 0; peer < group->size; peer++)
        intact = intact && !self->abandoned[peer];
    /* Freeing a communicator is collective, and so might wait for the rank that is gone. */
    if (intact)
        MPI_Comm_free(&self->communicator);
    free(self);
}
