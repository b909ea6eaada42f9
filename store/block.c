#include "store/block.h"

#include <inttypes.h>

static sv_status region_box(const sv_shard *shard, sv_box *box) {
    const sv_tensor *tensor = &shard->tensor;
    const sv_region *region = &shard->region;
    if (!region->offset != !region->extent)
        return sv_fail(SV_ERR_INVALID, "a region needs both offset and extent, or neither");
    sv_box_set(box, tensor->ndim, region->offset, region->extent ? region->extent : tensor->shape);
    if (!sv_box_fits(box, tensor->shape))
        return sv_fail(SV_ERR_INVALID, "the region %s is outside the shape %s",
                       sv_box_describe(box).text,
                       sv_shape_describe(tensor->ndim, tensor->shape).text);
    uint64_t volume = sv_volume(box->ndim, box->extent);
    if (region->flat &&
        (region->flat_start > volume || region->flat_count > volume - region->flat_start))
        return sv_fail(SV_ERR_INVALID,
                       "the flat range of %" PRIu64 " elements from %" PRIu64
                       " is outside its box of %" PRIu64,
                       region->flat_count, region->flat_start, volume);
    if (shard->strides && (region->flat || shard->source))
        return sv_fail(SV_ERR_INVALID, "a flat region or a source cannot have strides");
    return SV_OK;
}

/* Leaves `*kept` NULL for strides that are dense after all. */
static sv_status keep_strides(const sv_shard *shard, const sv_box *box, sv_arena *arena,
                              const int64_t **kept) {
    size_t element_bytes = sv_dtype_size(shard->tensor.dtype);
    sv_strided memory;
    for (uint32_t axis = 0; axis < box->ndim; axis++) {
        int64_t reach;
        int64_t stride = box->extent[axis] > 1 ? shard->strides[axis] : 0;
        if (__builtin_mul_overflow(stride, element_bytes, &memory.strides[axis]) ||
            __builtin_mul_overflow(memory.strides[axis], box->extent[axis] * SV_MAX_DIMS, &reach))
            return sv_fail(SV_ERR_INVALID, "the stride of axis %u is out of range", axis);
    }
    if (sv_strided_is_dense(&memory, box, 0, element_bytes))
        return SV_OK;
    *kept = sv_arena_copy(arena, memory.strides, box->ndim * sizeof(int64_t));
    return *kept ? SV_OK : SV_ERR_NO_MEMORY;
}

static void memory_of(const sv_block *block, const sv_box *box, const sv_box *inner,
                      sv_strided *memory) {
    sv_strided_dense(memory, block->data, box, sv_dtype_size(block->dtype));
    for (uint32_t axis = 0; block->strides && axis < block->ndim; axis++)
        memory->strides[axis] = block->strides[axis];
    sv_strided_narrow(memory, box, inner);
}

/* `whole` has the memory of `box`, which may be larger than a block can be. */
static sv_status add_box(sv_blocks *blocks, sv_arena *arena, const sv_block *whole,
                         const sv_box *box) {
    size_t element_bytes = sv_dtype_size(whole->dtype);
    sv_cut cut = sv_cut_of(box, element_bytes, SV_PIECE_BYTES);
    for (uint64_t i = 0; i < cut.count; i++) {
        sv_box part;
        sv_cut_part(&cut, box, i, &part);
        sv_block block = *whole;
        block.bytes = (uint32_t)(sv_volume(part.ndim, part.extent) * element_bytes);
        block.bounds = sv_box_keep(&part, arena);
        if (!block.bounds)
            return SV_ERR_NO_MEMORY;
        block.source_offset += sv_box_position(box, part.offset) * element_bytes;
        if (block.data && i > 0) {
            sv_strided memory;
            memory_of(whole, box, &part, &memory);
            block.data = memory.data;
        }
        SV_TRY(SV_PUSH(blocks, block));
    }
    return SV_OK;
}

sv_status sv_blocks_add(sv_blocks *blocks, sv_arena *arena, uint32_t tensor,
                        const sv_shard *shard) {
    sv_box box;
    SV_TRY(region_box(shard, &box));
    const sv_region *region = &shard->region;
    uint64_t count = region->flat ? region->flat_count : sv_volume(box.ndim, box.extent);
    if (count == 0)
        return SV_OK;
    if (!shard->data == !shard->source)
        return sv_fail(SV_ERR_INVALID, "a shard needs data or a source, and not both");
    sv_block whole = {.tensor = tensor,
                      .ndim = box.ndim,
                      .dtype = shard->tensor.dtype,
                      .data = shard->data,
                      .source = shard->source,
                      .source_context = shard->source_context,
                      .deferred = shard->deferred,
                      .load_only = shard->load_only,
                      .stream = shard->stream};
    if (shard->on_device)
        SV_TRY(sv_device_of(shard->data, &whole.device));
    if (shard->strides)
        SV_TRY(keep_strides(shard, &box, arena, &whole.strides));

    sv_box boxes[SV_MAX_FLAT_BOXES];
    size_t box_count = sv_box_split_flat(&box, region->flat ? region->flat_start : 0, count, boxes);
    size_t before = blocks->count;
    sv_status status = SV_OK;
    for (size_t i = 0; i < box_count && status == SV_OK; i++) {
        whole.data = shard->data ? (uint8_t *)shard->data + whole.source_offset : NULL;
        status = add_box(blocks, arena, &whole, &boxes[i]);
        whole.source_offset += sv_volume(box.ndim, boxes[i].extent) * sv_dtype_size(whole.dtype);
    }
    if (status != SV_OK)
        blocks->count = before;
    return status;
}

sv_cut sv_block_cut(const sv_block *block, sv_box *box) {
    sv_box_from_bounds(box, block->ndim, block->bounds);
    return sv_cut_of(box, sv_dtype_size(block->dtype), SV_CHUNK_BYTES);
}

void sv_block_chunk(const sv_block *block, uint64_t index, sv_box *chunk) {
    sv_box box;
    sv_cut cut = sv_block_cut(block, &box);
    sv_cut_part(&cut, &box, index, chunk);
}

void sv_block_memory(const sv_block *block, const sv_box *inner, sv_strided *memory) {
    sv_box box;
    sv_box_from_bounds(&box, block->ndim, block->bounds);
    memory_of(block, &box, inner, memory);
}

sv_status sv_block_rows(const sv_block *block, const sv_box *chunk, uint8_t *spare,
                        const uint8_t **rows) {
    size_t element_bytes = sv_dtype_size(block->dtype);
    *rows = spare;
    if (block->source) {
        sv_box box;
        sv_box_from_bounds(&box, block->ndim, block->bounds);
        uint64_t offset = sv_box_position(&box, chunk->offset) * element_bytes;
        return block->source(block->source_context, block->source_offset + offset, spare,
                             sv_volume(chunk->ndim, chunk->extent) * element_bytes);
    }
    sv_strided from;
    sv_block_memory(block, chunk, &from);
    if (block->arrival)
        SV_TRY(sv_marker_wait(block->arrival));
    else if (block->device)
        return sv_download(&(sv_device_box){block->device, &from, chunk, element_bytes}, spare);
    if (sv_strided_is_dense(&from, chunk, 0, element_bytes)) {
        *rows = from.data;
        return SV_OK;
    }
    sv_strided to;
    sv_strided_dense(&to, spare, chunk, element_bytes);
    sv_strided_copy(&to, &from, chunk, element_bytes);
    return SV_OK;
}

sv_status sv_block_fill(const sv_block *block, const sv_box *inner, sv_fill_fn fill,
                        const void *context) {
    size_t element_bytes = sv_dtype_size(block->dtype);
    sv_strided memory;
    if (!block->device) {
        sv_block_memory(block, inner, &memory);
        fill(context, inner, &memory);
        return SV_OK;
    }
    sv_cut cut = sv_cut_of(inner, element_bytes, SV_CHUNK_BYTES);
    for (uint64_t i = 0; i < cut.count; i++) {
        sv_box part;
        sv_cut_part(&cut, inner, i, &part);
        sv_block_memory(block, &part, &memory);
        SV_TRY(sv_upload(&(sv_device_box){block->device, &memory, &part, element_bytes}, fill,
                         context));
    }
    return SV_OK;
}

/* The next block that is on another device or stream than `last`, which is NULL at first. */
static const sv_block *next_stream(const sv_blocks *blocks, const sv_block *last) {
    for (size_t i = last ? (size_t)(last - blocks->items) : 0; i < blocks->count; i++) {
        const sv_block *block = &blocks->items[i];
        if (block->device &&
            (!last || block->device != last->device || block->stream != last->stream))
            return block;
    }
    return NULL;
}

sv_status sv_blocks_wait_ready(const sv_blocks *blocks) {
    for (const sv_block *at = next_stream(blocks, NULL); at; at = next_stream(blocks, at))
        SV_TRY(SV_ON_DEVICE(at->device, cuStreamSynchronize, at->stream));
    return SV_OK;
}

sv_status sv_blocks_wait_filled(const sv_blocks *blocks, sv_status status) {
    for (const sv_block *at = next_stream(blocks, NULL); at; at = next_stream(blocks, at)) {
        if (status == SV_OK)
            status = SV_ON_DEVICE(at->device, cuStreamSynchronize, at->device->transfer_stream);
        else
            SV_TIDY_DEVICE(at->device, cuStreamSynchronize, at->device->transfer_stream);
    }
    return status;
}
