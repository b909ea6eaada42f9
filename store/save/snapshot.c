#include "store/save/snapshot.h"

#include "format/stream.h"
#include "store/crew.h"

enum { BLOCK_ALIGNMENT = 64, MOST_TASK_BYTES = 1 << 20, MOST_TASK_CHUNKS = 256 };

typedef struct position {
    size_t block;
    uint64_t chunk;
    uint8_t *block_copy;
} position;

typedef struct copying {
    const sv_blocks *blocks;
    bool those_that_may_wait;
    position next; /* under the crew's lock */
} copying;

static size_t room_for(const sv_block *block) {
    return block->load_only || block->device ? 0 : sv_round_up(block->bytes, BLOCK_ALIGNMENT);
}

static bool is_due(const copying *c, const sv_block *block) {
    return room_for(block) > 0 && (block->deferred || block->source) == c->those_that_may_wait;
}

sv_status sv_snapshot_reserve(sv_store *store, const sv_state *state) {
    size_t size = 0;
    for (size_t i = 0; i < state->blocks.count; i++)
        size += room_for(&state->blocks.items[i]);
    return sv_pages_reserve(&store->snapshot, size);
}

/* One chunk of a large block, or many small blocks. */
static size_t take_task(sv_crew *crew, position *task) {
    copying *c = crew->context;
    size_t count = 0;
    size_t bytes = 0;
    (void)pthread_mutex_lock(&crew->lock);
    while (c->next.block < c->blocks->count && bytes < MOST_TASK_BYTES &&
           count < MOST_TASK_CHUNKS) {
        const sv_block *block = &c->blocks->items[c->next.block];
        sv_box box;
        if (is_due(c, block)) {
            task[count++] = c->next;
            bytes += block->bytes;
            if (++c->next.chunk < sv_block_cut(block, &box).count)
                continue;
        }
        c->next = (position){c->next.block + 1, 0, c->next.block_copy + room_for(block)};
    }
    (void)pthread_mutex_unlock(&crew->lock);
    return count;
}

static sv_status copy_chunk(const sv_block *block, const position *at) {
    size_t element_bytes = sv_dtype_size(block->dtype);
    sv_box box;
    sv_box chunk;
    sv_cut cut = sv_block_cut(block, &box);
    sv_cut_part(&cut, &box, at->chunk, &chunk);
    uint8_t *to = at->block_copy + sv_box_position(&box, chunk.offset) * element_bytes;
    const uint8_t *rows;
    SV_TRY(sv_block_rows(block, &chunk, to, &rows));
    if (rows != to)
        sv_stream_copy(to, rows, sv_volume(chunk.ndim, chunk.extent) * element_bytes);
    return SV_OK;
}

static sv_status work(sv_crew *crew) {
    const copying *c = crew->context;
    position task[MOST_TASK_CHUNKS];
    for (size_t count; sv_crew_advance(crew, 0) && (count = take_task(crew, task)) > 0;) {
        for (size_t i = 0; i < count; i++)
            SV_TRY(copy_chunk(&c->blocks->items[task[i].block], &task[i]));
    }
    return SV_OK;
}

sv_status sv_snapshot_copy(sv_store *store, sv_state *state, bool those_that_may_wait) {
    copying c = {&state->blocks, those_that_may_wait, {.block_copy = store->snapshot.data}};
    sv_crew crew = {SV_CREW_INIT, .store = store, .work = work, .context = &c,
                    .uninterruptible = true};
    for (size_t i = 0; i < state->blocks.count; i++)
        crew.total_bytes += is_due(&c, &state->blocks.items[i]) ? state->blocks.items[i].bytes : 0;
    if (crew.total_bytes == 0)
        return SV_OK;
    SV_TRY(sv_crew_run(&crew));
    uint8_t *copy = store->snapshot.data;
    for (size_t i = 0; i < state->blocks.count; i++) {
        sv_block *block = &state->blocks.items[i];
        if (is_due(&c, block)) {
            block->data = copy;
            block->strides = NULL;
            block->source = NULL;
        }
        copy += room_for(block);
    }
    return SV_OK;
}
