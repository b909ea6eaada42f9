#include "doubles/nccl.h"

#include <pthread.h>
#include <string.h>

#include "doubles/cuda.h"

enum { MOST_RANKS = 16, INVALID_USAGE = 5, REMOTE_ERROR = 6 };

typedef struct message {
    uint8_t *data; /* NULL if there is none */
    size_t size;
    int peer;
    bool sending;
} message;

struct ncclComm {
    int size;
    unsigned error;
    message open;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ncclComm ranks[MOST_RANKS];
static int joined, aborted;

#define DECLARE(name, ...) unsigned name(__VA_ARGS__);
SV_NCCL_CALLS(DECLARE)

static unsigned unlock(unsigned result) {
    (void)pthread_mutex_unlock(&lock);
    return result;
}

int double_aborted_count(void) {
    return aborted;
}

void double_cut_off(int rank) {
    (void)pthread_mutex_lock(&lock);
    ranks[rank].error = REMOTE_ERROR;
    (void)unlock(0);
}

const char *ncclGetErrorString(unsigned error) {
    return error == REMOTE_ERROR ? "remote process exited" : "invalid usage";
}

unsigned ncclGetVersion(int *version) {
    *version = SV_NCCL_OLDEST;
    return 0;
}

unsigned ncclGetUniqueId(sv_nccl_id *id) {
    *id = (sv_nccl_id){"double"};
    memset(ranks, 0, sizeof ranks);
    joined = aborted = 0;
    return 0;
}

unsigned ncclCommInitRankConfig(sv_nccl_communicator *out, int size, sv_nccl_id id, int rank,
                                sv_nccl_config *config) {
    if (config->blocking || strcmp(id.bytes, "double") != 0)
        return INVALID_USAGE;
    (void)pthread_mutex_lock(&lock);
    *out = &ranks[rank];
    ranks[rank].size = size;
    joined++;
    return unlock(SV_NCCL_IN_PROGRESS);
}

unsigned ncclCommGetAsyncError(sv_nccl_communicator self, unsigned *state) {
    (void)pthread_mutex_lock(&lock);
    bool busy = joined < self->size || self->open.data;
    *state = self->error ? self->error : busy ? SV_NCCL_IN_PROGRESS : 0;
    return unlock(0);
}

unsigned ncclCommFinalize(sv_nccl_communicator self) {
    return self->size ? 0 : INVALID_USAGE;
}

unsigned ncclCommDestroy(sv_nccl_communicator self) {
    return ncclCommFinalize(self);
}

unsigned ncclCommAbort(sv_nccl_communicator self) {
    (void)pthread_mutex_lock(&lock);
    *self = (struct ncclComm){.error = INVALID_USAGE};
    aborted++;
    return unlock(0);
}

static unsigned post(sv_nccl_communicator self, message own, unsigned type, sv_cuda_stream stream) {
    double_run(stream);
    (void)pthread_mutex_lock(&lock);
    message *other = &ranks[own.peer].open;
    if (type != SV_NCCL_BYTE || self->open.data)
        return unlock(INVALID_USAGE);
    if (!other->data || other->peer != self - ranks || other->sending == own.sending) {
        self->open = own;
        return unlock(SV_NCCL_IN_PROGRESS);
    }
    if (other->size != own.size)
        return unlock(INVALID_USAGE);
    memcpy(own.sending ? other->data : own.data, own.sending ? own.data : other->data, own.size);
    other->data = NULL;
    return unlock(0);
}

unsigned ncclSend(const void *data, size_t size, unsigned type, int peer, sv_nccl_communicator self,
                  sv_cuda_stream stream) {
    return post(self, (message){double_memory((uintptr_t)data), size, peer, true}, type, stream);
}

unsigned ncclRecv(void *data, size_t size, unsigned type, int peer, sv_nccl_communicator self,
                  sv_cuda_stream stream) {
    return post(self, (message){double_memory((uintptr_t)data), size, peer, false}, type, stream);
}
