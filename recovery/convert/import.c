/* Saving safetensors files as a checkpoint. The save pulls their bytes in as it needs them. */
#include "recovery/convert/config.h"
#include "recovery/convert/source.h"

typedef struct tensor_bytes {
    const sv_input *input;
    uint64_t start;
} tensor_bytes;

static sv_status read_tensor(void *context, uint64_t offset, void *out, size_t size) {
    const tensor_bytes *bytes = context;
    return sv_input_read(bytes->input, bytes->start + offset, out, size);
}

static sv_status add_tensors(const sv_source_file *file, sv_arena *arena, sv_state *state,
                             sv_import_result *result) {
    size_t count = file->header.entries.count;
    tensor_bytes *bytes = sv_arena_alloc(arena, count, sizeof *bytes);
    if (!bytes)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const sv_header_entry *entry = &file->header.entries.items[i];
        bytes[i] = (tensor_bytes){&file->input, file->data_start + entry->begin};
        sv_shard shard = {
            .tensor = entry->tensor, .source = read_tensor, .source_context = &bytes[i]};
        shard.tensor.role = SV_ROLE_WEIGHT;
        sv_status status = sv_state_add(state, &shard, 1);
        if (status != SV_OK)
            return sv_fail_within(status, "%s", file->input.path);
        result->logical_bytes += entry->end - entry->begin;
    }
    result->tensor_count += count;
    return SV_OK;
}

/* Set even if it is empty: it tells export that the names are the model's own. */
static sv_status add_metadata(sv_source *source, sv_state *state) {
    json_t *merged = json_object();
    bool failed = false;
    for (size_t i = 0; i < source->file_count; i++) {
        json_t *metadata = source->files[i].header.metadata;
        failed |= metadata && json_object_update_missing(merged, metadata) != 0;
    }
    const char *text = failed ? NULL : sv_json_text(merged, &source->arena);
    json_decref(merged);
    return text ? sv_state_set_text(state, SV_VALUE_SAFETENSORS_METADATA, text) : sv_fail_memory();
}

static sv_status describe(const char *path, sv_source *source, sv_state *state,
                          sv_import_result *result) {
    sv_source_format format;
    SV_TRY(sv_source_recognise(path, &format));
    if (format != SV_SOURCE_SAFETENSORS)
        return sv_fail(SV_ERR_INVALID, "%s is %s, not safetensors", path,
                       sv_source_description(format));
    SV_TRY(sv_source_open(path, source));
    for (size_t i = 0; i < source->file_count; i++)
        SV_TRY(add_tensors(&source->files[i], &source->arena, state, result));
    /* It would become `latest`, and hide a checkpoint that does hold something. */
    if (result->tensor_count == 0)
        return sv_fail(SV_ERR_INVALID, "%s holds no tensors", path);
    result->file_count = source->file_count;
    result->has_config = source->config != NULL;
    if (source->config)
        SV_TRY(sv_state_set_text(state, SV_VALUE_HF_CONFIG, source->config));
    return add_metadata(source, state);
}

/* Looks at `latest` even if the step is given, so that a dry run checks the store. */
static sv_status choose_step(sv_store *store, const sv_import_options *options, int64_t *step) {
    *step = options->has_step ? options->step : 0;
    sv_checkpoint *latest;
    sv_status status = sv_checkpoint_open(store, NULL, &latest);
    if (status == SV_ERR_NOT_FOUND || (status == SV_ERR_CORRUPT && options->has_step))
        return SV_OK;
    if (status == SV_ERR_CORRUPT)
        return sv_fail_within(status, "without --step, the step follows that of latest");
    SV_TRY(status);
    bool overflows =
        !options->has_step && __builtin_add_overflow(sv_checkpoint_summary(latest)->step, 1, step);
    sv_checkpoint_free(latest);
    return overflows ? sv_fail(SV_ERR_INVALID, "no step follows that of latest. Give --step")
                     : SV_OK;
}

sv_status sv_import(sv_store *store, const char *path, const sv_import_options *options,
                    sv_import_result *result, sv_checkpoint **checkpoint) {
    const sv_import_options chosen = options ? *options : (sv_import_options){0};
    *result = (sv_import_result){0};
    if (checkpoint)
        *checkpoint = NULL;
    sv_state *state;
    SV_TRY(sv_state_new(&state));
    sv_source source = {0};
    sv_status status = describe(path, &source, state, result);
    if (status == SV_OK)
        status = choose_step(store, &chosen, &result->step);
    if (status == SV_OK && !chosen.dry_run)
        status = sv_save(store, result->step, state, checkpoint);
    sv_state_free(state);
    sv_source_close(&source);
    return status;
}
