#include "store/workspace.h"

/* The slots are shared out among the threads, which bounds a store's buffers at about 170 MiB. */
enum { SLOTS_IN_ALL = 32, FEWEST_SLOTS = 2, QUEUE_DEPTH = 64 };

static void workspace_free(sv_workspace *space) {
    if (space->queue)
        space->queue->free(space->queue);
    if (space->hasher)
        sv_hasher_free(space->hasher);
    sv_pages_unmap(&space->pages);
    free(space);
}

static sv_status workspace_fill(sv_store *store, sv_workspace *space) {
    const size_t slot_bytes = SV_SLOT_BYTES + SV_CODEC_WRITE_SLACK;
    const size_t chunks_bytes = SV_TASK_BYTES + SV_IO_ALIGNMENT;
    space->store = store;
    space->slot_count =
        SV_MAX(FEWEST_SLOTS, SV_MIN(SV_MOST_SLOTS, SLOTS_IN_ALL / store->options.threads));
    SV_TRY(sv_pages_reserve(&space->pages,
                            chunks_bytes + space->slot_count * slot_bytes + SV_CHUNK_BYTES));
    space->chunks = space->pages.data;
    for (unsigned i = 0; i < space->slot_count; i++)
        space->slots[i].buffer = space->chunks + chunks_bytes + i * slot_bytes;
    space->spare = space->chunks + chunks_bytes + space->slot_count * slot_bytes;
    SV_TRY(sv_hasher_new(&space->hasher));
    return store->backend->new_queue(store->backend, QUEUE_DEPTH, &space->queue);
}

sv_status sv_workspace_take(sv_store *store, sv_workspace **out) {
    (void)pthread_mutex_lock(&store->lock);
    *out = store->idle_workspaces;
    if (*out)
        store->idle_workspaces = (*out)->next;
    (void)pthread_mutex_unlock(&store->lock);
    if (*out)
        return SV_OK;
    sv_workspace *space = calloc(1, sizeof *space);
    if (!space)
        return sv_fail_memory();
    sv_status status = workspace_fill(store, space);
    if (status == SV_OK)
        *out = space;
    else
        workspace_free(space);
    return status;
}

static sv_status reap(sv_workspace *space) {
    sv_transfer *transfer;
    sv_status status = space->queue->reap(space->queue, &transfer);
    space->queued--;
    ((sv_slot *)transfer->owner)->unfinished--;
    if (status == SV_OK)
        atomic_fetch_add(transfer->write ? &space->store->written_bytes : &space->store->read_bytes,
                         transfer->done);
    return status;
}

sv_status sv_slot_submit(sv_workspace *space, sv_slot *slot) {
    for (unsigned i = 0; i < slot->transfer_count; i++) {
        if (space->queued == QUEUE_DEPTH)
            SV_TRY(reap(space));
        slot->transfers[i].owner = slot;
        SV_TRY(space->queue->submit(space->queue, &slot->transfers[i]));
        space->queued++;
        slot->unfinished++;
    }
    return SV_OK;
}

sv_status sv_slot_wait(sv_workspace *space, const sv_slot *slot) {
    while (slot->unfinished > 0)
        SV_TRY(reap(space));
    return SV_OK;
}

sv_status sv_workspace_return(sv_workspace *space, sv_status status) {
    sv_failure first = {0};
    sv_failure_keep(&first, status);
    while (space->queued > 0)
        sv_failure_keep(&first, reap(space));
    sv_store *store = space->store;
    (void)pthread_mutex_lock(&store->lock);
    space->next = store->idle_workspaces;
    store->idle_workspaces = space;
    (void)pthread_mutex_unlock(&store->lock);
    return sv_failure_raise(&first);
}

void sv_workspaces_free(sv_store *store) {
    while (store->idle_workspaces) {
        sv_workspace *space = store->idle_workspaces;
        store->idle_workspaces = space->next;
        workspace_free(space);
    }
}
