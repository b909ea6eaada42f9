#include "store/io/contract.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "format/text.h"

sv_status sv_name_check(const char *name) {
    for (const char *part = name;;) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size)
            return sv_fail(SV_ERR_INVALID, "\"%s\" cannot name a file inside a store", name);
        if (!part[size])
            return SV_OK;
        part += size + 1;
    }
}

sv_status sv_depth_check(unsigned depth) {
    if (depth == 0 || depth > SV_MAX_QUEUE_DEPTH)
        return sv_fail(SV_ERR_INVALID, "a queue holds 1 to %d transfers, not %u",
                       SV_MAX_QUEUE_DEPTH, depth);
    return SV_OK;
}

sv_status sv_transfer_check(const sv_transfer *transfer, bool queue_has_room) {
    if (!queue_has_room)
        return sv_fail(SV_ERR_INVALID, "the queue is full");
    if (((uintptr_t)transfer->buffer | transfer->offset | transfer->size) % SV_IO_ALIGNMENT)
        return sv_fail(SV_ERR_INVALID, "a transfer is not aligned to %d bytes", SV_IO_ALIGNMENT);
    if (transfer->size > INT64_MAX || transfer->offset > INT64_MAX - transfer->size)
        return sv_fail(SV_ERR_CORRUPT, "no file reaches byte %" PRIu64, transfer->offset);
    return SV_OK;
}

sv_status sv_limit_check(const char *path, uint64_t size, size_t limit) {
    if (size > limit)
        return sv_fail(SV_ERR_CORRUPT, "%s is larger than the limit of %zu bytes", path, limit);
    return SV_OK;
}

sv_status sv_listing_add(sv_listing *listing, const char *name, size_t size) {
    const char *copy = sv_arena_copy(&listing->arena, name, size);
    return copy ? SV_PUSH(&listing->names, copy) : SV_ERR_NO_MEMORY;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void sv_listing_sort(sv_listing *listing) {
    const char **names = listing->names.items;
    if (listing->names.count == 0)
        return;
    qsort(names, listing->names.count, sizeof *names, compare_names);
    size_t kept = 1;
    for (size_t i = 1; i < listing->names.count; i++) {
        if (strcmp(names[i], names[kept - 1]) != 0)
            names[kept++] = names[i];
    }
    listing->names.count = kept;
}

void sv_listing_free(sv_listing *listing) {
    free(listing->names.items);
    sv_arena_free(&listing->arena);
    memset(listing, 0, sizeof *listing);
}

sv_status sv_random_bytes(void *out, size_t size) {
    if (getentropy(out, size) == 0)
        return SV_OK;
    int number = errno;
    return sv_fail_errno(number, "cannot get random bytes");
}

sv_status sv_random_name(char out[SV_RANDOM_NAME_SIZE]) {
    uint8_t bytes[SV_RANDOM_NAME_SIZE / 2];
    SV_TRY(sv_random_bytes(bytes, sizeof bytes));
    sv_hex_encode(bytes, sizeof bytes, out);
    return SV_OK;
}
