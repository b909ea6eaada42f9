#include "recovery/convert/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include <stepvault/convert.h>

#include "format/text.h"

static sv_status inspect(sv_input *input) {
    static const char pointer[] = "version https://git-lfs.";
    struct stat info;
    if (fstat(input->descriptor, &info) != 0 || fcntl(input->descriptor, F_SETFL, 0) != 0) {
        int number = errno;
        return sv_fail_errno(number, "cannot read %s", input->path);
    }
    if (!S_ISREG(info.st_mode))
        return sv_fail(SV_ERR_INVALID, "%s is not a regular file", input->path);
    input->size = (uint64_t)info.st_size;
    input->modified = info.st_mtim;
    input->start = (sv_view){input->first_bytes, SV_MIN(input->size, sizeof input->first_bytes)};
    SV_TRY(sv_input_read(input, 0, input->first_bytes, input->start.size));
    if (memcmp(input->first_bytes, pointer, sizeof pointer - 1) == 0)
        return sv_fail(SV_ERR_INVALID,
                       "%s is a Git LFS pointer, not the file itself. Try: git lfs pull",
                       input->path);
    return SV_OK;
}

sv_status sv_input_open(const char *path, sv_input *input) {
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    *input = (sv_input){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (input->descriptor < 0) {
        int number = errno;
        return sv_fail_errno(number, "cannot open %s", path);
    }
    sv_status status = inspect(input);
    if (status != SV_OK)
        sv_input_close(input);
    return status;
}

sv_status sv_input_read(const sv_input *input, uint64_t offset, void *out, size_t size) {
    size_t done = 0;
    ssize_t got = 1;
    while (done < size && (got > 0 || (got < 0 && errno == EINTR))) {
        got = pread(input->descriptor, (uint8_t *)out + done, size - done, (off_t)(offset + done));
        done += got > 0 ? (size_t)got : 0;
    }
    /* A write sets the time before it changes bytes, so the check comes after the read. */
    struct stat info;
    if (got < 0 || fstat(input->descriptor, &info) != 0) {
        int number = errno;
        return sv_fail_errno(number, "cannot read %s at %" PRIu64, input->path, offset + done);
    }
    if (done < size || (uint64_t)info.st_size != input->size ||
        info.st_mtim.tv_sec != input->modified.tv_sec ||
        info.st_mtim.tv_nsec != input->modified.tv_nsec)
        return sv_fail(SV_ERR_IO,
                       "%s changed while it was being read. Try again once its writer has finished",
                       input->path);
    return SV_OK;
}

void sv_input_close(sv_input *input) {
    close(input->descriptor);
    input->descriptor = -1;
}

static sv_status read_whole(const sv_input *input, sv_arena *arena, const char **text) {
    if (input->size > SV_MAX_JSON_BYTES)
        return sv_fail(SV_ERR_INVALID, "%s has %" PRIu64 " bytes; the limit is %d", input->path,
                       input->size, SV_MAX_JSON_BYTES);
    char *bytes = sv_arena_alloc(arena, input->size + 1, 1);
    if (!bytes)
        return SV_ERR_NO_MEMORY;
    SV_TRY(sv_input_read(input, 0, bytes, input->size));
    if (strlen(bytes) != input->size || !sv_text_is_utf8(bytes, input->size))
        return sv_fail(SV_ERR_INVALID, "%s is not UTF-8 text. Save it as UTF-8", input->path);
    *text = bytes + (sv_starts_with(bytes, "\xef\xbb\xbf") ? 3 : 0);
    return SV_OK;
}

sv_status sv_read_text(const char *path, sv_arena *arena, const char **text) {
    sv_input input;
    SV_TRY(sv_input_open(path, &input));
    sv_status status = read_whole(&input, arena, text);
    sv_input_close(&input);
    return status;
}

sv_status sv_parse_object(const char *text, const char *source, size_t flags, json_t **object) {
    json_error_t error;
    *object = json_loads(text, flags, &error);
    if (!*object)
        return sv_fail(SV_ERR_INVALID, "%s, line %d: %s", source, error.line, error.text);
    if (json_is_object(*object))
        return SV_OK;
    json_decref(*object);
    *object = NULL;
    return sv_fail(SV_ERR_INVALID, "%s is not a JSON object", source);
}

const char *sv_path_join(sv_arena *arena, const char *folder, const char *name) {
    size_t size = strlen(folder) + strlen(name) + 2;
    char *path = sv_arena_alloc(arena, size, 1);
    if (path)
        (void)snprintf(path, size, "%s%s%s", folder, sv_has_suffix(folder, "/") ? "" : "/", name);
    return path;
}

const char *sv_path_folder(sv_arena *arena, const char *path) {
    size_t length = (size_t)(sv_base_name(path) - path);
    return length ? sv_arena_copy(arena, path, SV_MAX(length - 1, 1)) : ".";
}

const char *sv_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool sv_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool sv_has_suffix(const char *text, const char *suffix) {
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(text + length - wanted, suffix) == 0;
}
