/* Writing a checkpoint's whole tensors as safetensors files. */
#include <stdio.h>
#include <string.h>

#include "recovery/convert/cast.h"
#include "recovery/convert/config.h"
#include "recovery/convert/destination.h"
#include "recovery/convert/folder.h"
#include "recovery/convert/input.h"
#include "recovery/convert/model.h"
#include "recovery/convert/output.h"
#include "recovery/convert/safetensors.h"
#include "recovery/convert/salvage.h"
#include "recovery/convert/window.h"

#define DEFAULT_SHARD_BYTES 5000000000

/* A safetensors file, or a text file, which is all head. */
typedef struct planned_file {
    const char *temporary;
    sv_view head;
    const sv_item *items;
    size_t item_count;
} planned_file;

typedef struct exporter {
    sv_checkpoint *checkpoint;
    sv_export_options options;
    sv_selection selection; /* its arena serves the whole export */
    sv_config config;
    json_t *metadata, *weight_map;
    sv_destination destination;
    SV_ARRAY(planned_file) files;
    sv_output *output;
    sv_window_reader reader;
    sv_read_progress progress;
} exporter;

static sv_status check_options(const char *path, const sv_export_options *options) {
    if (options->format != SV_EXPORT_SAFETENSORS && options->format != SV_EXPORT_HF)
        return sv_fail(SV_ERR_INVALID, "unknown export format %d", (int)options->format);
    if (options->cast && !sv_can_cast(options->dtype))
        return sv_fail(SV_ERR_INVALID, "tensors can be cast to F64, F32, F16 or BF16 only");
    if (options->format == SV_EXPORT_HF && sv_has_suffix(path, SV_SAFETENSORS_SUFFIX))
        return sv_fail(SV_ERR_INVALID, "a Hugging Face model is a folder, but %s names a file",
                       path);
    return SV_OK;
}

static sv_status choose_dtype(const sv_export_options *options, sv_item *item) {
    if (options->cast && sv_can_cast(item->dtype)) {
        item->dtype = options->dtype;
        double largest = item->info->health.max_magnitude;
        if (sv_cast_overflows(largest, item->dtype))
            sv_read_warn(&options->read,
                         "tensor \"%s\" has values of up to %g, which become infinite in %s",
                         item->name, largest, sv_dtype_name(item->dtype));
    }
    return sv_header_check_item(item);
}

static sv_status choose_tensors(exporter *self, sv_export_result *result) {
    const sv_export_options *options = &self->options;
    sv_selection *selection = &self->selection;
    SV_TRY(sv_select_all(self->checkpoint, selection));
    if (options->format == SV_EXPORT_HF) {
        SV_TRY(sv_config_for_export(self->checkpoint, options, &selection->arena, &self->config));
        SV_TRY(sv_select_model(self->checkpoint, options->module, selection));
    }
    SV_TRY(sv_select_only(selection, &options->read));
    SV_TRY(sv_selection_check(selection, &options->read));
    size_t wanted_count = selection->count;
    if (wanted_count == 0)
        return sv_fail(SV_ERR_NOT_FOUND, "the checkpoint has no tensors");
    if (options->on_damaged)
        SV_TRY(sv_drop_damaged(self->checkpoint, options, selection));
    result->damaged_count = wanted_count - selection->count;
    if (self->config.ties_embeddings)
        SV_TRY(sv_drop_tied_head(self->checkpoint, &options->read, selection));
    for (size_t i = 0; i < selection->count; i++)
        SV_TRY(choose_dtype(options, &selection->items[i]));
    result->tensor_count = selection->count;
    result->tensor_bytes = sv_items_bytes(selection->items, selection->count);
    return SV_OK;
}

static sv_status choose_metadata(exporter *self) {
    const char *text;
    sv_status status =
        sv_checkpoint_get_text(self->checkpoint, SV_VALUE_SAFETENSORS_METADATA, &text);
    SV_TRY(status == SV_ERR_NOT_FOUND ? SV_OK : status);
    SV_TRY(sv_parse_object(status == SV_OK ? text : "{}", SV_VALUE_SAFETENSORS_METADATA,
                           JSON_ALLOW_NUL, &self->metadata));
    if (!sv_is_header_metadata(self->metadata))
        return sv_fail(SV_ERR_INVALID, SV_VALUE_SAFETENSORS_METADATA " must hold only strings");
    /* Older releases of transformers refuse a file that does not say which framework it is for. */
    bool needs_format = status != SV_OK || self->options.format == SV_EXPORT_HF;
    if (needs_format && !json_object_get(self->metadata, "format") &&
        json_object_set_new(self->metadata, "format", json_string("pt")) != 0)
        return sv_fail_memory();
    return SV_OK;
}

static sv_status plan_file(exporter *self, const char *name, planned_file file) {
    if (!file.head.data)
        return sv_fail_memory();
    SV_TRY(sv_destination_add(&self->destination, name, &file.temporary));
    return SV_PUSH(&self->files, file);
}

static sv_status plan_text(exporter *self, const char *name, const char *text) {
    sv_view bytes = {(const uint8_t *)text, text ? strlen(text) : 0};
    return plan_file(self, name, (planned_file){.head = bytes});
}

static int widest_first(const void *left, const void *right) {
    const sv_item *a = left, *b = right;
    size_t a_width = sv_dtype_size(a->dtype), b_width = sv_dtype_size(b->dtype);
    if (a_width != b_width)
        return a_width > b_width ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static sv_status plan_tensor_file(exporter *self, const char *name, sv_item *items, size_t count) {
    /* Then every tensor is aligned to its elements, and no element lies across two windows. */
    qsort(items, count, sizeof *items, widest_first);
    sv_buffer header = {0};
    sv_status status = sv_header_encode(items, count, self->metadata, SV_IO_ALIGNMENT, &header);
    if (status == SV_OK) {
        sv_view head = {sv_arena_copy(&self->selection.arena, header.data, header.size),
                        header.size};
        status = plan_file(self, name, (planned_file){NULL, head, items, count});
    }
    sv_buffer_free(&header);
    return status;
}

static sv_status plan_index(exporter *self, uint64_t total_bytes) {
    json_t *index = json_pack("{s{sI} sO}", "metadata", "total_size", (json_int_t)total_bytes,
                              "weight_map", self->weight_map);
    const char *text = sv_json_text(index, &self->selection.arena);
    json_decref(index);
    return plan_text(self, SV_INDEX_FILE, text);
}

static sv_status plan_folder(exporter *self, sv_export_result *result) {
    sv_item *items = self->selection.items;
    size_t left = self->selection.count;
    uint64_t limit =
        self->options.max_shard_bytes ? self->options.max_shard_bytes : DEFAULT_SHARD_BYTES;
    for (size_t first = 0; first < left; result->file_count++)
        first += sv_items_fitting(items + first, left - first, limit);
    if (self->config.text)
        SV_TRY(plan_text(self, SV_CONFIG_FILE, self->config.text));
    if (result->file_count == 1)
        return plan_tensor_file(self, SV_MODEL_FILE, items, left);

    self->weight_map = json_object();
    for (size_t number = 1, count; left > 0; number++, items += count, left -= count) {
        char name[80];
        (void)snprintf(name, sizeof name, "model-%05zu-of-%05zu" SV_SAFETENSORS_SUFFIX, number,
                       result->file_count);
        count = sv_items_fitting(items, left, limit);
        for (size_t i = 0; i < count; i++)
            if (json_object_set_new(self->weight_map, items[i].name, json_string(name)) != 0)
                return sv_fail_memory();
        SV_TRY(plan_tensor_file(self, name, items, count));
    }
    return plan_index(self, result->tensor_bytes);
}

static uint64_t file_size(const planned_file *file) {
    return file->head.size + sv_items_bytes(file->items, file->item_count);
}

static sv_status write_tensors(exporter *self, const planned_file *file) {
    sv_window_start(&self->reader, file->items, file->item_count);
    for (uint64_t left = file_size(file) - file->head.size; left > 0;) {
        uint8_t *window;
        size_t capacity, size;
        SV_TRY(sv_output_window(self->output, &window, &capacity));
        SV_TRY(sv_window_read(&self->reader, window, capacity, &size));
        SV_TRY(sv_output_submit(self->output, size));
        SV_TRY(sv_read_advance(&self->progress, size));
        left -= size;
    }
    return SV_OK;
}

static sv_status write_files(exporter *self) {
    uint64_t largest = 0;
    for (size_t i = 0; i < self->files.count; i++)
        largest = SV_MAX(largest, file_size(&self->files.items[i]));
    SV_TRY(sv_output_new(self->destination.folder, largest, &self->output));
    for (size_t i = 0; i < self->files.count; i++) {
        const planned_file *file = &self->files.items[i];
        SV_TRY(sv_output_begin(self->output, file->temporary, file_size(file)));
        SV_TRY(sv_output_append(self->output, file->head));
        if (file->items)
            SV_TRY(write_tensors(self, file));
        SV_TRY(sv_output_finish(self->output));
    }
    /* The last chance to cancel. */
    return sv_read_advance(&self->progress, 0);
}

static sv_status run(exporter *self, const char *path, sv_export_result *result) {
    SV_TRY(check_options(path, &self->options));
    SV_TRY(sv_destination_open(path, self->options.force, &self->destination));
    SV_TRY(choose_tensors(self, result));
    SV_TRY(choose_metadata(self));
    if (self->destination.file) {
        result->file_count = 1;
        SV_TRY(plan_tensor_file(self, self->destination.file, self->selection.items,
                                self->selection.count));
    } else {
        SV_TRY(plan_folder(self, result));
    }
    self->progress = (sv_read_progress){&self->options.read, 0, result->tensor_bytes};
    SV_TRY(write_files(self));
    return sv_destination_publish(&self->destination);
}

sv_status sv_export(sv_checkpoint *checkpoint, const char *destination,
                    const sv_export_options *options, sv_export_result *result) {
    exporter self = {.checkpoint = checkpoint, .reader.checkpoint = checkpoint};
    if (options)
        self.options = *options;
    *result = (sv_export_result){0};
    sv_status status = run(&self, destination, result);
    sv_output_free(self.output);
    sv_destination_close(&self.destination);
    sv_window_reader_free(&self.reader);
    free(self.files.items);
    json_decref(self.metadata);
    json_decref(self.weight_map);
    sv_arena_free(&self.selection.arena);
    return status;
}
