#include "format/memory.h"

#include <string.h>

enum { FIRST_BLOCK_BYTES = 2048, LARGEST_BLOCK_BYTES = 1 << 20, ARENA_ALIGNMENT = 8 };

struct sv_arena_block {
    struct sv_arena_block *next;
    size_t used, size;
    _Alignas(ARENA_ALIGNMENT) uint8_t data[];
};

sv_status sv_array_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return SV_OK;
    size_t grown = SV_MAX(needed, *capacity * 2 + 8);
    size_t bytes;
    if (__builtin_mul_overflow(grown, item_size, &bytes))
        return sv_fail_memory();
    void *moved;
    memcpy(&moved, items, sizeof moved);
    moved = realloc(moved, bytes);
    if (!moved)
        return sv_fail_memory();
    memcpy(items, &moved, sizeof moved);
    *capacity = grown;
    return SV_OK;
}

uint8_t *sv_buffer_extend(sv_buffer *buffer, size_t size) {
    if (buffer->failed || size >= SIZE_MAX - buffer->size ||
        sv_array_grow(&buffer->data, &buffer->capacity, buffer->size + size + 1, 1) != SV_OK) {
        buffer->failed = true;
        return NULL;
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

void sv_buffer_append(sv_buffer *buffer, const void *data, size_t size) {
    uint8_t *end = sv_buffer_extend(buffer, size);
    if (end && size > 0)
        memcpy(end, data, size);
}

sv_status sv_buffer_status(const sv_buffer *buffer) {
    return buffer->failed ? sv_fail_memory() : SV_OK;
}

sv_view sv_buffer_view(const sv_buffer *buffer) {
    return (sv_view){buffer->data, buffer->size};
}

void sv_buffer_free(sv_buffer *buffer) {
    free(buffer->data);
    *buffer = (sv_buffer){0};
}

void *sv_arena_alloc(sv_arena *arena, size_t count, size_t item_size) {
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > SIZE_MAX / 2) {
        (void)sv_fail_memory();
        return NULL;
    }
    size = (size + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    struct sv_arena_block *block = arena->blocks;
    if (!block || block->size - block->used < size) {
        size_t usual = block ? SV_MIN(block->size * 2, LARGEST_BLOCK_BYTES) : FIRST_BLOCK_BYTES;
        block = calloc(1, sizeof *block + SV_MAX(size, usual));
        if (!block) {
            (void)sv_fail_memory();
            return NULL;
        }
        block->size = SV_MAX(size, usual);
        block->next = arena->blocks;
        arena->blocks = block;
    }
    block->used += size;
    return block->data + block->used - size;
}

void *sv_arena_copy(sv_arena *arena, const void *data, size_t size) {
    void *copy = sv_arena_alloc(arena, size + 1, 1);
    if (copy && size > 0)
        memcpy(copy, data, size);
    return copy;
}

char *sv_arena_text(sv_arena *arena, const char *text) {
    return sv_arena_copy(arena, text, strlen(text));
}

void sv_arena_free(sv_arena *arena) {
    while (arena->blocks) {
        struct sv_arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
}
