#include "store/s3/queue.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct object_queue object_queue;

typedef struct job {
    sv_task task;
    object_queue *queue;
    sv_transfer *transfer;
    sv_failure failure;
} job;

struct object_queue {
    sv_queue base;
    sv_s3_client *client;
    sv_mailbox finished;
    sv_task_list unused;
    unsigned unreaped_count;
    job jobs[];
};

static sv_status read_range(sv_s3_client *client, sv_transfer *transfer) {
    const sv_s3_file *file = (sv_s3_file *)transfer->file;
    if (transfer->offset >= file->size || transfer->size == 0)
        return SV_OK;
    size_t size = SV_MIN(transfer->size, file->size - transfer->offset);
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, transfer->offset,
             transfer->offset + size - 1);
    sv_s3_request request = {.action = "read",
                             .method = "GET",
                             .name = file->name,
                             .range = range,
                             .memory = transfer->buffer,
                             .limit = size};
    SV_TRY(sv_s3_send(client, &request));
    /* Passed on as a short read, a faulty server would look like a damaged checkpoint. */
    if (request.reply.overflowed || request.reply.received != size)
        return sv_s3_fail(client, "read", file->name, SV_ERR_IO,
                          "the server sent other bytes than the range %s", range);
    transfer->done = size;
    return SV_OK;
}

static void run_read(sv_task *task) {
    job *work = (job *)task;
    sv_failure_keep(&work->failure, read_range(work->queue->client, work->transfer));
    sv_mailbox_post(&work->queue->finished, task);
}

static sv_status write_range(sv_transfer *transfer) {
    const sv_s3_file *file = (sv_s3_file *)transfer->file;
    if (!file->upload)
        return sv_fail(SV_ERR_INVALID, "%s is not open for writing", file->name);
    SV_TRY(sv_upload_write(file->upload, transfer->offset,
                           (sv_view){transfer->buffer, transfer->size}));
    transfer->done = transfer->size;
    return SV_OK;
}

static sv_status queue_submit(sv_queue *base, sv_transfer *transfer) {
    object_queue *queue = (object_queue *)base;
    SV_TRY(sv_transfer_check(transfer, queue->unused.first != NULL));
    transfer->done = 0;
    if (transfer->write)
        SV_TRY(write_range(transfer));
    job *work = (job *)sv_task_pop(&queue->unused);
    work->transfer = transfer;
    work->failure.status = SV_OK;
    queue->unreaped_count++;
    if (transfer->write)
        sv_mailbox_post(&queue->finished, &work->task);
    else
        sv_pool_run(&queue->client->pool, &work->task);
    return SV_OK;
}

static sv_status queue_reap(sv_queue *base, sv_transfer **transfer) {
    object_queue *queue = (object_queue *)base;
    *transfer = NULL;
    if (queue->unreaped_count == 0)
        return sv_fail_idle_queue();
    job *work = (job *)sv_mailbox_take(&queue->finished);
    queue->unreaped_count--;
    sv_task_push(&queue->unused, &work->task);
    *transfer = work->transfer;
    return sv_failure_raise(&work->failure);
}

static void queue_free(sv_queue *base) {
    free(base);
}

sv_status sv_s3_queue_new(sv_s3_client *client, unsigned depth, sv_queue **out) {
    SV_TRY(sv_depth_check(depth));
    object_queue *queue = malloc(sizeof *queue + depth * sizeof(job));
    if (!queue)
        return sv_fail_memory();
    *queue =
        (object_queue){{queue_submit, queue_reap, queue_free}, client, .finished = SV_MAILBOX_INIT};
    for (unsigned i = 0; i < depth; i++) {
        queue->jobs[i].task.run = run_read;
        queue->jobs[i].queue = queue;
        sv_task_push(&queue->unused, &queue->jobs[i].task);
    }
    *out = &queue->base;
    return SV_OK;
}
