#include "recovery/convert/source.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "recovery/convert/config.h"
#include "recovery/convert/folder.h"

static sv_status read_header(sv_source_file *file) {
    size_t length = 0;
    sv_status status = sv_header_length(file->input.start, file->input.size, &length);
    if (status != SV_OK)
        return sv_fail_within(status, "%s", file->input.path);
    file->data_start = SV_HEADER_LENGTH_BYTES + length;
    uint8_t *json = malloc(length);
    if (!json)
        return sv_fail_memory();
    status = sv_input_read(&file->input, SV_HEADER_LENGTH_BYTES, json, length);
    if (status == SV_OK) {
        uint64_t data_size = file->input.size - file->data_start;
        status = sv_header_decode((sv_view){json, length}, data_size, &file->header);
        if (status != SV_OK)
            sv_error_prefix("%s", file->input.path);
    }
    free(json);
    return status;
}

static sv_status reserve_files(sv_source *source, size_t count) {
    source->files = sv_arena_alloc(&source->arena, count, sizeof *source->files);
    return source->files ? SV_OK : SV_ERR_NO_MEMORY;
}

static sv_status add_file(sv_source *source, const char *path) {
    sv_source_file *file = &source->files[source->file_count];
    SV_TRY(sv_input_open(path, &file->input));
    source->file_count++;
    (void)posix_fadvise(file->input.descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    return read_header(file);
}

/* Judged by the name alone: the Hugging Face cache links every file to a blob outside its folder.
 */
static bool stays_inside(const char *name) {
    return name[0] != '/' && strcmp(name, "..") != 0 && !sv_starts_with(name, "../") &&
           !strstr(name, "/../") && !sv_has_suffix(name, "/..");
}

/* Fills `shards` with the index's file names, as keys. */
static sv_status list_shards(json_t *weight_map, json_t *shards) {
    if (json_object_size(weight_map) == 0)
        return sv_fail(SV_ERR_INVALID, "it has no \"weight_map\" from tensor names to files");
    const char *tensor;
    json_t *value;
    json_object_foreach(weight_map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || !*name)
            return sv_fail(SV_ERR_INVALID, "it gives no file name for tensor \"%s\"", tensor);
        if (!stays_inside(name))
            return sv_fail(SV_ERR_INVALID, "it names \"%s\", which is outside its folder", name);
        if (json_object_set(shards, name, json_null()) != 0)
            return sv_fail_memory();
    }
    return SV_OK;
}

/* Replaces the file name of each of the shard's tensors with null. */
static sv_status tick_off(const sv_header *header, const char *shard, json_t *weight_map) {
    for (size_t i = 0; i < header->entries.count; i++) {
        const char *tensor = header->entries.items[i].tensor.name;
        const json_t *listed = json_object_get(weight_map, tensor);
        if (!listed)
            return sv_fail(SV_ERR_INVALID, "it does not list tensor \"%s\", which is in %s", tensor,
                           shard);
        if (json_is_null(listed))
            return sv_fail(SV_ERR_INVALID, "tensor \"%s\" is in %s and in another shard too",
                           tensor, shard);
        if (strcmp(json_string_value(listed), shard) != 0)
            return sv_fail(SV_ERR_INVALID, "it puts tensor \"%s\" in %s, but %s holds it", tensor,
                           json_string_value(listed), shard);
        if (json_object_set(weight_map, tensor, json_null()) != 0)
            return sv_fail_memory();
    }
    return SV_OK;
}

static sv_status add_shards(sv_source *source, const char *folder, json_t *weight_map,
                            json_t *shards) {
    SV_TRY(list_shards(weight_map, shards));
    SV_TRY(reserve_files(source, json_object_size(shards)));
    const char *name;
    json_t *value;
    json_object_foreach(shards, name, value) {
        const char *path = sv_path_join(&source->arena, folder, name);
        sv_status status = path ? add_file(source, path) : SV_ERR_NO_MEMORY;
        if (status == SV_ERR_NOT_FOUND)
            return sv_fail(status, "its shard %s is missing", path);
        SV_TRY(status);
        SV_TRY(tick_off(&source->files[source->file_count - 1].header, name, weight_map));
    }
    json_object_foreach(weight_map, name, value) {
        if (!json_is_null(value))
            return sv_fail(SV_ERR_INVALID, "it puts tensor \"%s\" in %s, which does not hold it",
                           name, json_string_value(value));
    }
    return SV_OK;
}

static sv_status open_index(sv_source *source, const char *folder, const char *path) {
    const char *text;
    json_t *index;
    SV_TRY(sv_read_text(path, &source->arena, &text));
    SV_TRY(sv_parse_object(text, path, JSON_REJECT_DUPLICATES, &index));
    json_t *shards = json_object();
    sv_status status = add_shards(source, folder, json_object_get(index, "weight_map"), shards);
    json_decref(shards);
    json_decref(index);
    return status == SV_OK ? SV_OK : sv_fail_within(status, "%s", path);
}

static sv_status choose_name(const char *folder, const sv_listing *listing, const char **name) {
    const char *other;
    size_t index_count = sv_folder_match(listing, "*.safetensors.index.json", name);
    bool has_model = sv_folder_match(listing, SV_MODEL_FILE, &other) > 0;
    bool has_shards = sv_folder_match(listing, "*" SV_SHARD_GLOB, NULL) > 0;
    if (index_count > 0 && has_model && has_shards)
        return sv_fail(SV_ERR_INVALID, "%s holds both %s and %s. Name the one to import", folder,
                       other, *name);
    if (index_count == 1 || sv_folder_match(listing, SV_INDEX_FILE, name) ||
        sv_folder_match(listing, SV_MODEL_FILE, name))
        return SV_OK;
    if (index_count > 1)
        return sv_fail(SV_ERR_INVALID, "%s holds %zu indexes. Name the one to import, such as %s",
                       folder, index_count, *name);
    size_t file_count = sv_folder_match(listing, "*" SV_SAFETENSORS_SUFFIX, name);
    if (has_shards)
        return sv_fail(SV_ERR_NOT_FOUND, "%s holds shards, but their index (%s) is missing", folder,
                       SV_INDEX_FILE);
    if (file_count > 1)
        return sv_fail(SV_ERR_INVALID,
                       "%s holds %zu safetensors files and no index. Name the one to import, such "
                       "as %s",
                       folder, file_count, *name);
    if (file_count == 0)
        return sv_fail(SV_ERR_NOT_FOUND, "%s holds no checkpoint in a known format", folder);
    return SV_OK;
}

static sv_status choose_file(const char *folder, sv_arena *arena, const char **path) {
    sv_listing listing = {0};
    const char *name = NULL;
    sv_status status = sv_folder_list(folder, &listing);
    if (status == SV_OK)
        status = choose_name(folder, &listing, &name);
    if (status == SV_OK && !(*path = sv_path_join(arena, folder, name)))
        status = SV_ERR_NO_MEMORY;
    sv_listing_free(&listing);
    return status;
}

static sv_status read_config(sv_source *source, const char *folder) {
    const char *path = sv_path_join(&source->arena, folder, SV_CONFIG_FILE);
    if (!path)
        return SV_ERR_NO_MEMORY;
    sv_status status = sv_read_text(path, &source->arena, &source->config);
    if (status != SV_OK)
        return status == SV_ERR_NOT_FOUND ? SV_OK : status;
    json_t *config;
    SV_TRY(sv_config_parse(source->config, path, &config));
    json_decref(config);
    return SV_OK;
}

sv_status sv_source_open(const char *path, sv_source *source) {
    bool given_folder = sv_is_folder(path);
    if (given_folder)
        SV_TRY(choose_file(path, &source->arena, &path));
    const char *folder = sv_path_folder(&source->arena, path);
    if (!folder)
        return SV_ERR_NO_MEMORY;
    bool is_index = sv_has_suffix(path, ".json");
    if (is_index) {
        SV_TRY(open_index(source, folder, path));
    } else {
        SV_TRY(reserve_files(source, 1));
        SV_TRY(add_file(source, path));
    }
    /* A config that lies beside any other file may well belong to another model. */
    bool is_model = given_folder || is_index || strcmp(sv_base_name(path), SV_MODEL_FILE) == 0;
    return is_model ? read_config(source, folder) : SV_OK;
}

void sv_source_close(sv_source *source) {
    for (size_t i = 0; i < source->file_count; i++) {
        sv_input_close(&source->files[i].input);
        sv_header_free(&source->files[i].header);
    }
    sv_arena_free(&source->arena);
}
