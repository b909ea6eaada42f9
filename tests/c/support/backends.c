#include "support/backends.h"

#include <string.h>

#include "support/testing.h"

#define DEPTH 8

sv_object text_object(const char *name, const char *text) {
    return (sv_object){name, {(const uint8_t *)text, strlen(text)}};
}

sv_status put_text(sv_backend *backend, const char *name, const char *text, sv_put_mode mode) {
    sv_object object = text_object(name, text);
    return backend->put(backend, &object, 1, mode);
}

static void assert_buffer_is(sv_buffer *buffer, const char *text) {
    assert_int_equal(buffer->size, strlen(text));
    sv_buffer_append(buffer, "", 1);
    assert_string_equal(buffer->data, text);
    sv_buffer_free(buffer);
}

void assert_text(sv_backend *backend, const char *name, const char *text) {
    sv_buffer got = {0};
    sv_buffer_append(&got, "to be replaced", 14);
    assert_ok(backend->get(backend, name, strlen(text), &got));
    assert_buffer_is(&got, text);
}

void assert_listing(sv_backend *backend, const char *folder, const char *names) {
    sv_listing listing = {0};
    assert_ok(backend->list(backend, folder, &listing));
    sv_buffer joined = {0};
    for (size_t i = 0; i < listing.names.count; i++) {
        sv_buffer_append(&joined, " ", i > 0);
        sv_buffer_append(&joined, listing.names.items[i], strlen(listing.names.items[i]));
    }
    sv_listing_free(&listing);
    assert_buffer_is(&joined, names);
}

static size_t padded(size_t size) {
    return (size + BLOCK - 1) / BLOCK * BLOCK;
}

uint8_t *random_blocks(uint64_t seed, size_t size) {
    uint8_t *data = aligned_alloc(BLOCK, padded(size + 1));
    assert_non_null(data);
    random_bytes(&seed, data, padded(size + 1));
    return data;
}

sv_status move_blocks(sv_backend *backend, sv_file *file, bool write, uint8_t *data, size_t size,
                      size_t step) {
    sv_queue *queue;
    SV_TRY(backend->new_queue(backend, DEPTH, &queue));
    sv_transfer transfers[DEPTH], *idle[DEPTH];
    size_t idle_count = DEPTH;
    for (size_t i = 0; i < DEPTH; i++)
        idle[i] = &transfers[i];
    sv_failure failure = {0};
    for (size_t at = 0; idle_count < DEPTH || (at < size && !failure.status);) {
        if (idle_count == 0 || at >= size || failure.status) {
            sv_failure_keep(&failure, queue->reap(queue, &idle[idle_count]));
            assert_non_null(idle[idle_count++]);
            continue;
        }
        sv_transfer *next = idle[idle_count - 1];
        *next = (sv_transfer){file, write, data + at, at, .size = padded(SV_MIN(step, size - at))};
        sv_failure_keep(&failure, queue->submit(queue, next));
        idle_count -= !failure.status;
        at += step;
    }
    queue->free(queue);
    return sv_failure_raise(&failure);
}

sv_status write_large(sv_backend *backend, const char *name, uint8_t *data, size_t size,
                      size_t step) {
    sv_file *file;
    SV_TRY(backend->create(backend, name, 2 * padded(size), &file));
    sv_status status = move_blocks(backend, file, true, data, size, step);
    if (status == SV_OK)
        status = backend->seal(backend, file, size);
    backend->close(backend, file);
    return status;
}

sv_status read_and_compare(sv_backend *backend, const char *name, const uint8_t *data, size_t size,
                           size_t step) {
    sv_file *file;
    SV_TRY(backend->open(backend, name, &file));
    uint8_t *got = random_blocks(~(uint64_t)0, size);
    sv_status status = move_blocks(backend, file, false, got, size, step);
    backend->close(backend, file);
    bool same = memcmp(got, data, size) == 0;
    free(got);
    assert_true(status != SV_OK || same);
    return status;
}
