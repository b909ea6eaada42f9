/* An sv_group over a communicator whose calls do not block, so that every wait has a time limit. */
#include <time.h>

#include "store/device/device.h"
#include "store/device/nccl.h"
#include "store/handle.h"

#define PIECE_BYTES ((size_t)8 << 20)
enum { SHORTEST_NAP_NS = 10000, LONGEST_NAP_NS = 1000000 };

typedef struct nccl_group {
    sv_group group;
    const sv_device *device;
    sv_cuda_stream stream;
    union {
        sv_cuda_address address;
        void *data;
    } piece;
    sv_nccl_communicator communicator; /* NULL once aborted */
    uint32_t timeout_ms;
} nccl_group;

static sv_status check(unsigned result) {
    if (result == 0 || result == SV_NCCL_IN_PROGRESS)
        return SV_OK;
    return sv_fail(SV_ERR_GROUP, "NCCL: %s", sv_nccl.ncclGetErrorString(result));
}

/* Waits for the call that returned `result`, and then for the work that it put on the stream. */
static sv_status finish(const nccl_group *self, unsigned result) {
    SV_TRY(check(result));
    int64_t start_ms = sv_monotonic_ms();
    for (long nap_ns = SHORTEST_NAP_NS;; nap_ns = SV_MIN(nap_ns + nap_ns / 8, LONGEST_NAP_NS)) {
        /* Read the clock first: a rank that was itself suspended looks again before it gives up. */
        bool late = sv_monotonic_ms() - start_ms >= self->timeout_ms;
        SV_TRY(check(sv_nccl.ncclCommGetAsyncError(self->communicator, &result)));
        SV_TRY(check(result));
        unsigned queued = result == 0 ? sv_cuda.cuStreamQuery(self->stream) : SV_CUDA_NOT_READY;
        if (queued != SV_CUDA_NOT_READY)
            return sv_cuda_check("cuStreamQuery", queued);
        if (late)
            return sv_fail(SV_ERR_GROUP, "no answer in %g s", self->timeout_ms / 1000.0);
        (void)nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    }
}

static sv_status send_piece(const nccl_group *self, int peer, const char *data, size_t size) {
    SV_TRY(SV_CUDA(cuMemcpyHtoDAsync_v2, self->piece.address, data, size, self->stream));
    return finish(self, sv_nccl.ncclSend(self->piece.data, size, SV_NCCL_BYTE, peer,
                                         self->communicator, self->stream));
}

/* A copy to memory that is not pinned blocks, so it starts only once the bytes have come. */
static sv_status receive_piece(const nccl_group *self, int peer, char *data, size_t size) {
    SV_TRY(finish(self, sv_nccl.ncclRecv(self->piece.data, size, SV_NCCL_BYTE, peer,
                                         self->communicator, self->stream)));
    SV_TRY(SV_CUDA(cuMemcpyDtoHAsync_v2, data, self->piece.address, size, self->stream));
    return SV_CUDA(cuStreamSynchronize, self->stream);
}

/* Also ends a kernel that waits for a peer. */
static void abort_communicator(nccl_group *self) {
    if (self->communicator) {
        (void)sv_nccl.ncclCommAbort(self->communicator);
        (void)sv_cuda.cuStreamSynchronize(self->stream);
    }
    self->communicator = NULL;
}

/* Sends `source` or, if that is NULL, receives into `target`. */
static sv_status transfer(nccl_group *self, uint32_t peer, const char *source, char *target,
                          size_t size) {
    if (peer >= self->group.size || peer == self->group.rank)
        return sv_fail(SV_ERR_INVALID, "a message needs another rank of the group");
    sv_status status = sv_device_enter(self->device);
    if (!self->communicator)
        status = sv_fail(SV_ERR_GROUP, "an earlier message failed");
    for (size_t done = 0; done < size && status == SV_OK; done += PIECE_BYTES) {
        size_t count = SV_MIN(size - done, PIECE_BYTES);
        status = source ? send_piece(self, (int)peer, source + done, count)
                        : receive_piece(self, (int)peer, target + done, count);
    }
    if (status != SV_OK) {
        abort_communicator(self);
        sv_error_prefix("rank %u lost touch with rank %u", self->group.rank, peer);
        sv_error_append(". Restart the job; if that rank was only slow, raise the time limit");
    }
    return sv_device_leave(status == SV_OK ? SV_OK : SV_ERR_GROUP);
}

static sv_status send_message(void *context, uint32_t peer, const void *data, size_t size) {
    return transfer(context, peer, data, NULL, size);
}

static sv_status receive_message(void *context, uint32_t peer, void *data, size_t size) {
    return transfer(context, peer, NULL, data, size);
}

sv_status sv_nccl_id_new(sv_nccl_id *id) {
    SV_TRY(sv_nccl_load());
    return check(sv_nccl.ncclGetUniqueId(id));
}

static sv_status join(nccl_group *self, const sv_nccl_options *options) {
    SV_TRY(sv_device_enter(self->device));
    SV_TRY(SV_CUDA(cuStreamCreate, &self->stream, SV_CUDA_STREAM_NON_BLOCKING));
    SV_TRY(SV_CUDA(cuMemAlloc_v2, &self->piece.address, PIECE_BYTES));
    sv_nccl_config config = {sizeof config, SV_NCCL_CONFIG_MAGIC, SV_NCCL_OLDEST, .blocking = 0};
    sv_status status =
        finish(self, sv_nccl.ncclCommInitRankConfig(&self->communicator, (int)options->size,
                                                    options->id, (int)options->rank, &config));
    if (status != SV_OK) {
        abort_communicator(self);
        sv_error_prefix("rank %u could not reach the other ranks", options->rank);
    }
    return status;
}

sv_status sv_nccl_group_new(const sv_nccl_options *options, sv_group **group) {
    *group = NULL;
    if (options->rank >= options->size || options->size > SV_MAX_RANKS)
        return sv_fail(SV_ERR_INVALID, "there is no rank %u of %u", options->rank, options->size);
    const sv_device *device;
    SV_TRY(sv_nccl_load());
    SV_TRY(sv_device_open(options->device, &device));
    nccl_group *self = malloc(sizeof *self);
    if (!self)
        return sv_fail_memory();
    *self = (nccl_group){
        .group = {options->rank, options->size, send_message, receive_message, self},
        .device = device,
        .timeout_ms = options->timeout_ms ? options->timeout_ms : SV_NCCL_DEFAULT_TIMEOUT_MS};
    sv_status status = sv_device_leave(join(self, options));
    if (status == SV_OK)
        *group = &self->group;
    else
        sv_nccl_group_free(&self->group);
    return status;
}

void sv_nccl_group_free(sv_group *group) {
    if (!group)
        return;
    nccl_group *self = group->context;
    (void)sv_device_enter(self->device);
    if (self->communicator && finish(self, sv_nccl.ncclCommFinalize(self->communicator)) == SV_OK)
        (void)sv_nccl.ncclCommDestroy(self->communicator);
    else
        abort_communicator(self);
    if (self->piece.address)
        (void)sv_cuda.cuMemFree_v2(self->piece.address);
    if (self->stream)
        (void)sv_cuda.cuStreamDestroy_v2(self->stream);
    (void)sv_device_leave(SV_OK);
    free(self);
}
