#include "store/save/staging.h"

#include "store/device/image.h"

/* The writer learns of progress once for about this many bytes. */
enum { MARK_BYTES = 64 << 20, BLOCK_ALIGNMENT = 256 };

/* One of the caller's streams. */
typedef struct lane {
    const sv_device *device;
    sv_cuda_stream stream;
    sv_marker ready;  /* on that stream, when the save began */
    sv_marker copied; /* behind the last copy from its device */
} lane;

struct sv_staging {
    SV_ARRAY(lane) lanes;
    sv_pinned *pool;
    size_t *places;   /* in the pool, by block; SV_ABSENT for one that is not copied */
    sv_marker *marks; /* at most one for each block */
    size_t mark_count;
    bool left[2]; /* by `deferred` */
};

static bool is_saved_from_device(const sv_block *block) {
    return block->device && !block->load_only;
}

static sv_status join_lane(sv_staging *staging, const sv_block *block) {
    for (size_t i = 0; i < staging->lanes.count; i++) {
        const lane *known = &staging->lanes.items[i];
        if (known->device == block->device && known->stream == block->stream)
            return SV_OK;
    }
    return SV_PUSH(&staging->lanes, (lane){.device = block->device, .stream = block->stream});
}

/* Blocks that are not deferred come first, since the call waits for any of them that is left. */
static size_t place_blocks(sv_staging *staging, const sv_blocks *blocks, uint64_t most_bytes) {
    size_t size = 0;
    for (int deferred = 0; deferred <= 1; deferred++) {
        for (size_t i = 0; i < blocks->count; i++) {
            const sv_block *block = &blocks->items[i];
            if (block->deferred != deferred)
                continue;
            size_t room = sv_round_up(block->bytes, BLOCK_ALIGNMENT);
            bool placed = is_saved_from_device(block) && room <= most_bytes - size;
            staging->left[deferred] |= is_saved_from_device(block) && !placed;
            staging->places[i] = placed ? size : SV_ABSENT;
            size += placed ? room : 0;
        }
    }
    return size;
}

static sv_status reserve(sv_store *store, sv_staging *staging, const sv_blocks *blocks) {
    staging->pool = &store->pinned;
    staging->places = calloc(blocks->count, sizeof *staging->places);
    staging->marks = calloc(blocks->count, sizeof *staging->marks);
    if (!staging->places || !staging->marks)
        return sv_fail_memory();
    uint64_t limit = store->options.pinned_bytes;
    size_t size = place_blocks(staging, blocks, limit ? limit : UINT64_MAX);
    sv_status status = sv_pinned_reserve(staging->pool, staging->lanes.items[0].device, size);
    if (status != SV_ERR_DEVICE)
        return status;
    sv_error_prefix("cannot pin %zu MiB, so snapshots of device memory will be slower", size >> 20);
    sv_warn_of_error(store);
    return SV_OK;
}

/* Points the block at its image. */
static sv_status start_copy(sv_block *block, uint8_t *place, sv_arena *arena) {
    sv_box box;
    sv_strided memory;
    sv_image image;
    sv_box_from_bounds(&box, block->ndim, block->bounds);
    sv_block_memory(block, &box, &memory);
    sv_image_lay_out(&image, &memory, &box, sv_dtype_size(block->dtype), place);
    block->data = image.host.data;
    if (block->strides) {
        block->strides = sv_arena_copy(arena, image.host.strides, box.ndim * sizeof(int64_t));
        if (!block->strides)
            return SV_ERR_NO_MEMORY;
    }
    return sv_image_copy(&image, SV_TO_HOST, block->device, block->device->snapshot_stream);
}

static sv_status mark_copies(sv_marker *mark, const sv_device *device) {
    return sv_marker_set(mark, device, device->snapshot_stream);
}

static sv_status start_copies(sv_staging *staging, sv_state *state, bool deferred) {
    const sv_block *last = NULL;
    size_t unmarked_bytes = 0;
    for (size_t i = 0; i < state->blocks.count; i++) {
        sv_block *block = &state->blocks.items[i];
        if (block->deferred != deferred || staging->places[i] == SV_ABSENT)
            continue;
        bool goes_on = last && last->device == block->device && unmarked_bytes < MARK_BYTES;
        if (last && !goes_on)
            SV_TRY(mark_copies(last->arrival, last->device));
        block->arrival = goes_on ? last->arrival : &staging->marks[staging->mark_count++];
        unmarked_bytes = (goes_on ? unmarked_bytes : 0) + block->bytes;
        SV_TRY(start_copy(block, staging->pool->pages.data + staging->places[i], &state->arena));
        last = block;
    }
    if (!last)
        return SV_OK;
    SV_TRY(mark_copies(last->arrival, last->device));
    for (size_t i = 0; i < staging->lanes.count; i++)
        SV_TRY(mark_copies(&staging->lanes.items[i].copied, staging->lanes.items[i].device));
    return SV_OK;
}

static sv_status begin(sv_store *store, sv_state *state, sv_staging *staging) {
    SV_TRY(reserve(store, staging, &state->blocks));
    lane *end = staging->lanes.items + staging->lanes.count;
    for (lane *one = staging->lanes.items; one < end; one++) {
        SV_TRY(sv_marker_set(&one->ready, one->device, one->stream));
        SV_TRY(sv_marker_hold(&one->ready, one->device, one->device->snapshot_stream));
    }
    SV_TRY(start_copies(staging, state, false));
    for (const lane *one = staging->lanes.items; one < end; one++)
        SV_TRY(sv_marker_hold(&one->copied, one->device, one->stream));
    return SV_OK;
}

sv_status sv_staging_begin(sv_store *store, sv_state *state, sv_staging **out) {
    *out = NULL;
    for (size_t i = 0; i < state->blocks.count; i++) {
        if (!is_saved_from_device(&state->blocks.items[i]))
            continue;
        if (!*out)
            *out = calloc(1, sizeof **out);
        SV_TRY(*out ? join_lane(*out, &state->blocks.items[i]) : sv_fail_memory());
    }
    return *out ? begin(store, state, *out) : SV_OK;
}

bool sv_staging_left_some(const sv_staging *staging, bool or_deferred) {
    return staging && (staging->left[false] || staging->left[or_deferred]);
}

sv_status sv_staging_continue(sv_staging *staging, sv_state *state) {
    if (!staging)
        return SV_OK;
    SV_TRY(start_copies(staging, state, true));
    for (size_t i = 0; i < staging->lanes.count && sv_staging_left_some(staging, true); i++)
        SV_TRY(sv_marker_wait(&staging->lanes.items[i].ready));
    return SV_OK;
}

sv_status sv_staging_wait(sv_staging *staging) {
    for (size_t i = 0; staging && i < staging->lanes.count; i++)
        SV_TRY(sv_marker_wait(&staging->lanes.items[i].copied));
    return SV_OK;
}

sv_status sv_staging_hold(const sv_staging *staging, int ordinal, sv_cuda_stream stream) {
    if (!staging)
        return SV_OK;
    const sv_device *device;
    SV_TRY(sv_device_open(ordinal, &device));
    for (size_t i = 0; i < staging->lanes.count; i++)
        SV_TRY(sv_marker_hold(&staging->lanes.items[i].copied, device, stream));
    return SV_OK;
}

void sv_staging_drain(const sv_staging *staging) {
    for (size_t i = 0; staging && i < staging->lanes.count; i++) {
        const sv_device *device = staging->lanes.items[i].device;
        SV_TIDY_DEVICE(device, cuStreamSynchronize, device->snapshot_stream);
    }
}

void sv_staging_free(sv_staging *staging) {
    if (!staging)
        return;
    for (size_t i = 0; i < staging->lanes.count; i++) {
        sv_marker_free(&staging->lanes.items[i].ready);
        sv_marker_free(&staging->lanes.items[i].copied);
    }
    for (size_t i = 0; i < staging->mark_count; i++)
        sv_marker_free(&staging->marks[i]);
    free(staging->lanes.items);
    free(staging->places);
    free(staging->marks);
    free(staging);
}
