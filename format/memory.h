/* Growing arrays, owned buffers and arenas. All zeros is the empty state of each. */
#ifndef SV_FORMAT_MEMORY_H
#define SV_FORMAT_MEMORY_H

#include <stdlib.h>

#include "format/error.h"

#define SV_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SV_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SV_MAX(a, b) ((a) > (b) ? (a) : (b))

/* The owner frees `items`. */
#define SV_ARRAY(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* `items` is the address of the array's pointer. */
sv_status sv_array_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

#define SV_RESERVE(array, more)                                                                    \
    sv_array_grow(&(array)->items, &(array)->capacity, (array)->count + (more),                    \
                  sizeof((array)->items[0]))
/* Evaluates to a status. */
#define SV_PUSH(array, ...)                                                                        \
    (SV_RESERVE(array, 1) == SV_OK && (array)->items                                               \
         ? ((array)->items[(array)->count] = (__VA_ARGS__), (array)->count++, SV_OK)               \
         : SV_ERR_NO_MEMORY)

/* Borrowed bytes. */
typedef struct sv_view {
    const uint8_t *data;
    size_t size;
} sv_view;

/* Owned bytes. After a failed append it ignores the rest, so encoders check once, at the end. */
typedef struct sv_buffer {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
} sv_buffer;

/* Adds `size` unset bytes and returns them, or NULL. */
uint8_t *sv_buffer_extend(sv_buffer *buffer, size_t size);
void sv_buffer_append(sv_buffer *buffer, const void *data, size_t size);
sv_status sv_buffer_status(const sv_buffer *buffer);
sv_view sv_buffer_view(const sv_buffer *buffer);
void sv_buffer_free(sv_buffer *buffer);

/* Many small allocations that are freed together. On failure these record the error. */
typedef struct sv_arena {
    struct sv_arena_block *blocks;
} sv_arena;

/* Zeroed, and not NULL for a count of 0. */
void *sv_arena_alloc(sv_arena *arena, size_t count, size_t item_size);
/* The copy is followed by a NUL. */
void *sv_arena_copy(sv_arena *arena, const void *data, size_t size);
char *sv_arena_text(sv_arena *arena, const char *text);
void sv_arena_free(sv_arena *arena);

#endif
