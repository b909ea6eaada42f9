#include "store/save/writer.h"

#include <string.h>

#include "format/health.h"
#include "format/record.h"
#include "store/crew.h"
#include "store/pack.h"
#include "store/save/dedup.h"
#include "store/workspace.h"

/* One chunk of a block. */
typedef struct job {
    uint32_t block, index;
    uint8_t duty;     /* in the pass that is under way */
    size_t known;     /* the place in the dedup list of the chunk that stands for it */
    sv_chunk_ref ref; /* located only if this job wrote it */
    sv_health health;
    sv_fingerprint fingerprint;
} job;

struct sv_writer {
    sv_store *store;
    const sv_state *state;
    const sv_block *const *blocks;
    size_t block_count;
    sv_checkpoint *parent;
    sv_block_result *results;
    SV_ARRAY(job) jobs;
    bool has_part;
    sv_digest part;
    /* Under the crew's lock during a pass: */
    size_t next_job;
    sv_dedup dedup;
    sv_pack_writer packs;
};

/* The jobs that a worker handles together, and where it has put the bytes of those it writes. */
typedef struct task {
    size_t count;
    uint64_t bytes;
    job *jobs[SV_BATCH_CHUNKS];
    const uint8_t *chunks[SV_BATCH_CHUNKS];
} task;

static void take_task(sv_crew *crew, task *taken) {
    sv_writer *writer = crew->context;
    size_t room = SV_TASK_BYTES;
    taken->count = taken->bytes = 0;
    (void)pthread_mutex_lock(&crew->lock);
    for (; writer->next_job < writer->jobs.count; writer->next_job++) {
        job *one = &writer->jobs.items[writer->next_job];
        size_t size = sv_round_up(one->ref.chunk_bytes, SV_CHUNK_ALIGNMENT);
        if (!one->duty)
            continue;
        if (size > room || taken->count == SV_BATCH_CHUNKS)
            break;
        room -= size;
        taken->bytes += one->ref.chunk_bytes;
        taken->jobs[taken->count++] = one;
    }
    (void)pthread_mutex_unlock(&crew->lock);
}

/* Copies the chunks to write into the workspace, and leaves only their jobs in the task. What is
 * hashed and what is stored both come from that copy, so they agree whatever the host does. */
static sv_status gather(const sv_writer *writer, sv_workspace *space, task *t) {
    uint8_t *out = space->chunks;
    size_t kept = 0;
    sv_tree_begin(&space->batch);
    for (size_t i = 0; i < t->count; i++) {
        job *one = t->jobs[i];
        const sv_block *block = writer->blocks[one->block];
        uint32_t size = one->ref.chunk_bytes;
        sv_box chunk;
        const uint8_t *rows;
        sv_block_chunk(block, one->index, &chunk);
        SV_TRY(sv_block_rows(block, &chunk, space->spare, &rows));
        if (one->duty & SV_DUTY_COMPARE)
            one->fingerprint = sv_fingerprint_of(rows, size, 0);
        if (!(one->duty & SV_DUTY_WRITE))
            continue;
        sv_chunk_gather(&chunk, sv_dtype_size(block->dtype), rows, out);
        one->health = (sv_health){0};
        sv_health_add(&one->health, block->dtype, out, size);
        sv_tree_add(&space->batch, out, size, sv_all_leaves(size), NULL);
        t->jobs[kept] = one;
        t->chunks[kept++] = out;
        out += sv_round_up(size, SV_CHUNK_ALIGNMENT);
    }
    t->count = kept;
    return SV_OK;
}

/* Clears the bytes of each chunk that is stored already. */
static sv_status drop_known(sv_crew *crew, const sv_workspace *space, task *t) {
    sv_writer *writer = crew->context;
    sv_status status = SV_OK;
    (void)pthread_mutex_lock(&crew->lock);
    for (size_t i = 0; i < t->count && status == SV_OK; i++) {
        job *one = t->jobs[i];
        one->ref.id = space->batch.ids[i];
        status = sv_dedup_find(&writer->dedup, &one->ref, &one->known);
        if (status == SV_OK && writer->dedup.known.items[one->known].ref != &one->ref)
            t->chunks[i] = NULL;
    }
    (void)pthread_mutex_unlock(&crew->lock);
    return status;
}

static sv_status store_chunks(sv_crew *crew, sv_workspace *space, sv_slot *slot, const task *t) {
    sv_writer *writer = crew->context;
    size_t used = 0;
    for (size_t i = 0; i < t->count; i++) {
        sv_chunk_ref *ref = &t->jobs[i]->ref;
        if (!t->chunks[i])
            continue;
        ref->offset = used;
        ref->record_bytes = sv_record_encode(
            writer->blocks[t->jobs[i]->block]->dtype, t->chunks[i], ref->chunk_bytes,
            sv_tree_leaf_digests(&space->batch, i), slot->buffer + used);
        used += ref->record_bytes;
    }
    if (used == 0)
        return SV_OK;

    sv_nonce pack;
    sv_transfer *transfer = &slot->transfers[0];
    *transfer = (sv_transfer){.write = true, .buffer = slot->buffer};
    (void)pthread_mutex_lock(&crew->lock);
    sv_status status = sv_pack_writer_place(&writer->packs, used, &pack, transfer);
    (void)pthread_mutex_unlock(&crew->lock);
    SV_TRY(status);
    memset(slot->buffer + used, 0, transfer->size - used);
    for (size_t i = 0; i < t->count; i++) {
        if (t->chunks[i]) {
            t->jobs[i]->ref.pack = pack;
            t->jobs[i]->ref.offset += transfer->offset;
        }
    }
    slot->transfer_count = 1;
    return sv_slot_submit(space, slot);
}

static sv_status run_tasks(sv_crew *crew, sv_workspace *space) {
    task t;
    t.bytes = 0;
    for (unsigned turn = 0; sv_crew_advance(crew, t.bytes); turn++) {
        take_task(crew, &t);
        if (t.count == 0)
            break;
        SV_TRY(gather(crew->context, space, &t));
        SV_TRY(sv_tree_hash(&space->batch, space->hasher));
        SV_TRY(drop_known(crew, space, &t));
        sv_slot *slot = &space->slots[turn % space->slot_count];
        SV_TRY(sv_slot_wait(space, slot));
        SV_TRY(store_chunks(crew, space, slot, &t));
    }
    return SV_OK;
}

static sv_status work(sv_crew *crew) {
    sv_workspace *space;
    SV_TRY(sv_workspace_take(crew->store, &space));
    return sv_workspace_return(space, run_tasks(crew, space));
}

static sv_status run_pass(sv_writer *writer) {
    sv_crew crew = {SV_CREW_INIT, .store = writer->store, .work = work, .context = writer};
    uint64_t record_bytes = 0;
    for (size_t i = 0; i < writer->jobs.count; i++) {
        const job *one = &writer->jobs.items[i];
        crew.total_bytes += one->duty ? one->ref.chunk_bytes : 0;
        record_bytes += one->duty & SV_DUTY_WRITE ? sv_record_size_bound(one->ref.chunk_bytes) : 0;
    }
    /* Each task's records are padded, and two tasks in a row hold more than one could. */
    uint64_t most_tasks =
        2 + 4 * (crew.total_bytes / SV_TASK_BYTES + writer->jobs.count / SV_BATCH_CHUNKS);
    writer->packs.expected_bytes = record_bytes + most_tasks * SV_IO_ALIGNMENT;
    writer->next_job = 0;
    return crew.total_bytes > 0 ? sv_crew_run(&crew) : SV_OK;
}

sv_status sv_writer_run(sv_writer *writer, const uint8_t *duties) {
    for (size_t i = 0; i < writer->block_count; i++) {
        const sv_block *block = writer->blocks[i];
        if (!(duties[i] & SV_DUTY_WRITE))
            continue;
        writer->results[i].written = true;
        if (writer->parent)
            SV_TRY(sv_dedup_inherit(&writer->dedup, writer->parent,
                                    &writer->state->tensors.items[block->tensor], block));
    }
    for (size_t i = 0; i < writer->jobs.count; i++)
        writer->jobs.items[i].duty = duties[writer->jobs.items[i].block];
    SV_TRY(run_pass(writer));
    for (size_t i = 0; i < writer->jobs.count; i++) {
        const job *one = &writer->jobs.items[i];
        sv_fingerprint *sum = &writer->results[one->block].fingerprint;
        if (one->duty & SV_DUTY_COMPARE)
            *sum =
                sv_fingerprint_of((sv_fingerprint[]){*sum, one->fingerprint}, 2 * sizeof *sum, 0);
    }
    return SV_OK;
}

static sv_status rewrite_damaged(sv_writer *writer) {
    bool found_damage = false;
    if (writer->parent)
        SV_TRY(
            sv_dedup_recheck(&writer->dedup, writer->parent->manifest.generation, &found_damage));
    if (!found_damage)
        return SV_OK;
    for (size_t i = 0; i < writer->jobs.count; i++) {
        job *one = &writer->jobs.items[i];
        bool lost =
            writer->results[one->block].written && !writer->dedup.known.items[one->known].ref;
        one->duty = lost ? SV_DUTY_WRITE : 0;
    }
    return run_pass(writer);
}

static sv_status write_part(sv_writer *writer, const sv_part *part, uint64_t *stored_bytes) {
    sv_nonce nonce;
    sv_buffer bytes = {0};
    sv_status status = sv_nonce_new(&nonce);
    if (status == SV_OK)
        status = sv_part_encode(part, &nonce, &bytes);
    if (status == SV_OK)
        status = sv_manifest_file_write(writer->store, sv_buffer_view(&bytes), SV_PART_SUFFIX,
                                        &writer->part);
    writer->has_part = status == SV_OK;
    *stored_bytes += 2 * bytes.size;
    sv_buffer_free(&bytes);
    return status;
}

sv_status sv_writer_finish(sv_writer *writer, sv_digest *id, uint64_t *stored_bytes) {
    *stored_bytes = 0;
    SV_TRY(rewrite_damaged(writer));
    SV_TRY(sv_pack_writer_seal(&writer->packs, stored_bytes));
    sv_part part = {0};
    sv_status status = SV_OK;
    for (size_t i = 0; i < writer->jobs.count && status == SV_OK; i++) {
        const job *one = &writer->jobs.items[i];
        sv_block_result *result = &writer->results[one->block];
        if (!result->written)
            continue;
        if (one->index == 0)
            result->first_chunk = part.count;
        sv_health_merge(&result->health, &one->health);
        status = SV_PUSH(&part, *writer->dedup.known.items[one->known].ref);
    }
    if (status == SV_OK && part.count > 0)
        status = write_part(writer, &part, stored_bytes);
    *id = writer->part;
    free(part.items);
    return status;
}

const sv_block_result *sv_writer_result(const sv_writer *writer, size_t block) {
    return &writer->results[block];
}

static sv_status list_jobs(sv_writer *writer) {
    SV_TRY(SV_RESERVE(&writer->jobs, writer->block_count));
    for (uint32_t i = 0; i < writer->block_count; i++) {
        const sv_block *block = writer->blocks[i];
        sv_box box;
        sv_cut cut = sv_block_cut(block, &box);
        for (uint32_t index = 0; index < cut.count; index++) {
            sv_box chunk;
            sv_cut_part(&cut, &box, index, &chunk);
            uint64_t size = sv_volume(chunk.ndim, chunk.extent) * sv_dtype_size(block->dtype);
            SV_TRY(SV_PUSH(&writer->jobs,
                           (job){.block = i, .index = index, .ref.chunk_bytes = (uint32_t)size}));
        }
    }
    return sv_table_reserve(&writer->dedup.ids, writer->jobs.count * (writer->parent ? 2 : 1));
}

sv_status sv_writer_new(sv_store *store, const sv_state *state, const sv_block *const *blocks,
                        size_t count, sv_checkpoint *parent, sv_writer **out) {
    *out = NULL;
    sv_writer *writer = malloc(sizeof *writer);
    if (!writer)
        return sv_fail_memory();
    *writer = (sv_writer){.store = store,
                          .state = state,
                          .blocks = blocks,
                          .block_count = count,
                          .parent = parent,
                          .results = calloc(count + 1, sizeof(sv_block_result)),
                          .dedup.store = store,
                          .packs.store = store};
    sv_status status = writer->results ? list_jobs(writer) : sv_fail_memory();
    if (status == SV_OK)
        *out = writer;
    else
        sv_writer_free(writer, true);
    return status;
}

void sv_writer_free(sv_writer *writer, bool discard) {
    if (!writer)
        return;
    if (discard && writer->has_part)
        sv_manifest_file_discard(writer->store, &writer->part, SV_PART_SUFFIX);
    sv_pack_writer_free(&writer->packs, discard);
    sv_dedup_free(&writer->dedup);
    free(writer->jobs.items);
    free(writer->results);
    free(writer);
}
