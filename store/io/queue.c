/* Turns an engine's single attempts into whole transfers. */
#include <errno.h>
#include <inttypes.h>

#include "store/io/contract.h"
#include "store/io/file.h"

#define MAX_ATTEMPT_BYTES ((size_t)1 << 30)
#define MAX_STALLS 100

typedef struct job {
    sv_request request;
    sv_transfer *transfer; /* NULL while the job is unused */
    bool direct;           /* the attempt was made with O_DIRECT */
    unsigned stalls;       /* attempts in a row that moved nothing */
} job;

typedef struct lane {
    sv_engine *engine;
    unsigned running;
} lane;

typedef struct file_queue {
    sv_queue base;
    const sv_engine_kind *kind;
    lane main;
    lane buffered; /* threads, for files that would block the main engine */
    sv_task_list unused, attempted;
    int failure; /* of an engine, whose requests are then lost */
    unsigned depth;
    job jobs[];
} file_queue;

static void aim(job *work) {
    const sv_transfer *transfer = work->transfer;
    work->direct = atomic_load(&transfer->file->direct);
    work->request =
        (sv_request){.fd = transfer->file->fd,
                     .write = transfer->write,
                     .buffer = transfer->buffer + transfer->done,
                     .offset = transfer->offset + transfer->done,
                     .size = SV_MIN(transfer->size - transfer->done, MAX_ATTEMPT_BYTES)};
}

/* Takes in an attempt's result, and says whether another is due. If not, a negative result is the
 * transfer's error. */
static bool advance(job *work) {
    sv_transfer *transfer = work->transfer;
    sv_file *file = transfer->file;
    ssize_t result = work->request.result;
    if (result > 0) {
        work->stalls = 0;
        transfer->done += (size_t)result;
        return transfer->done < transfer->size && transfer->offset + transfer->done < file->end;
    }
    if (result == 0 && (!transfer->write || transfer->size == 0))
        return false;
    /* The file system takes the flag but not this alignment, or cannot pin this memory. */
    if ((result == -EINVAL || result == -EFAULT) && work->direct) {
        if (file->system->set_direct(file->system, file->fd, false) < 0)
            return false;
        atomic_store(&file->direct, false);
        return true;
    }
    if (result == 0)
        work->request.result = -EIO;
    else if (result != -EINTR && result != -EAGAIN)
        return false;
    if (work->stalls > 0)
        file->system->sleep(file->system, work->stalls);
    return ++work->stalls < MAX_STALLS;
}

static sv_status report(sv_transfer *transfer, ssize_t result) {
    transfer->bad_medium =
        result == -EIO || result == -ENODATA || result == -EBADMSG || result == -EUCLEAN;
    if (result >= 0)
        return SV_OK;
    int number = (int)-result;
    sv_status status =
        sv_fail_errno(number, "cannot %s %s at byte %" PRIu64, transfer->write ? "write" : "read",
                      transfer->file->path, transfer->offset + transfer->done);
    return status == SV_ERR_NOT_FOUND ? SV_ERR_IO : status;
}

/* A write past RLIMIT_FSIZE would raise SIGXFSZ, which kills the host. */
static sv_status begin(sv_transfer *transfer) {
    transfer->done = 0;
    bool too_far = transfer->write && transfer->offset + transfer->size > transfer->file->end;
    return report(transfer, too_far ? -EFBIG : 0);
}

static void attempt_here(job *work) {
    aim(work);
    sv_request_run(&work->request, work->transfer->file->system);
}

sv_status sv_file_transfer(sv_transfer *transfer) {
    SV_TRY(begin(transfer));
    job work = {.transfer = transfer};
    do
        attempt_here(&work);
    while (advance(&work));
    return report(transfer, work.request.result);
}

static lane *lane_for(file_queue *queue, const job *work) {
    if (work->direct || !queue->kind || !queue->kind->needs_direct)
        return &queue->main;
    if (!queue->buffered.engine)
        sv_engine_threads.create(queue->depth, &queue->buffered.engine);
    return &queue->buffered;
}

/* What an engine cannot take now is done on this thread. */
static void attempt(file_queue *queue, job *work) {
    aim(work);
    lane *way = lane_for(queue, work);
    if (way->engine && work->stalls == 0 && way->engine->start(way->engine, &work->request) == 0) {
        way->running++;
        return;
    }
    attempt_here(work);
    sv_task_push(&queue->attempted, &work->request.task);
}

static sv_status queue_submit(sv_queue *base, sv_transfer *transfer) {
    file_queue *queue = (file_queue *)base;
    SV_TRY(sv_transfer_check(transfer, queue->unused.first != NULL));
    SV_TRY(begin(transfer));
    SV_TRY(report(transfer, queue->failure));
    job *work = (job *)sv_task_pop(&queue->unused);
    *work = (job){.transfer = transfer};
    attempt(queue, work);
    return SV_OK;
}

/* The next job whose attempt has ended, or NULL if there is none to wait for. */
static job *await_attempt(file_queue *queue) {
    sv_request *request = queue->failure ? NULL : (sv_request *)sv_task_pop(&queue->attempted);
    lane *way = queue->buffered.running ? &queue->buffered : &queue->main;
    while (!request && way->running && (!queue->failure || way == &queue->buffered)) {
        int result = way->engine->finish(way->engine, &request);
        if (result == 0)
            way->running--;
        else if (result != -EINTR && result != -EAGAIN)
            queue->failure = result;
    }
    for (unsigned i = 0; !request && queue->failure && i < queue->depth; i++) {
        if (queue->jobs[i].transfer)
            request = &queue->jobs[i].request;
    }
    if (request && queue->failure)
        request->result = queue->failure;
    return (job *)request;
}

static sv_status queue_reap(sv_queue *base, sv_transfer **transfer) {
    file_queue *queue = (file_queue *)base;
    *transfer = NULL;
    job *work;
    while ((work = await_attempt(queue)) && !queue->failure && advance(work))
        attempt(queue, work);
    if (!work)
        return sv_fail_idle_queue();
    *transfer = work->transfer;
    work->transfer = NULL;
    sv_task_push(&queue->unused, &work->request.task);
    sv_status status = report(*transfer, work->request.result);
    (*transfer)->bad_medium &= !queue->failure;
    return status;
}

static void queue_free(sv_queue *base) {
    file_queue *queue = (file_queue *)base;
    if (queue->main.engine)
        queue->main.engine->free(queue->main.engine);
    if (queue->buffered.engine)
        queue->buffered.engine->free(queue->buffered.engine);
    free(queue);
}

sv_status sv_file_queue_new(const sv_engine_kind *kind, unsigned depth, sv_queue **out) {
    SV_TRY(sv_depth_check(depth));
    file_queue *queue = calloc(1, sizeof *queue + depth * sizeof(job));
    if (!queue)
        return sv_fail_memory();
    queue->base = (sv_queue){queue_submit, queue_reap, queue_free};
    queue->kind = kind;
    queue->depth = depth;
    for (unsigned i = 0; i < depth; i++)
        sv_task_push(&queue->unused, &queue->jobs[i].request.task);
    sv_status status = kind ? sv_engine_create(&queue->kind, depth, &queue->main.engine) : SV_OK;
    if (status == SV_OK)
        *out = &queue->base;
    else
        free(queue);
    return status;
}
