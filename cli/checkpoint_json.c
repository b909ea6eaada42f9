#include "checkpoint_json.h"

#include <string.h>

#define SHOWN_TEXT_BYTES 100

static json_t *sizes_json(const uint64_t *sizes, uint32_t count) {
    json_t *list = json_array();
    for (uint32_t i = 0; i < count; i++)
        cli_json_append(&list, json_integer((json_int_t)sizes[i]));
    return list;
}

static json_t *ranks_json(const uint32_t *ranks, size_t count) {
    json_t *list = count ? json_array() : json_null();
    for (size_t i = 0; i < count; i++)
        cli_json_append(&list, json_integer(ranks[i]));
    return list;
}

static json_t *pieces_json(const sv_tensor_info *info) {
    json_t *list = json_array();
    uint32_t ndim = info->tensor.ndim;
    for (size_t i = 0; i < info->piece_count; i++) {
        sv_piece_info piece = sv_checkpoint_piece(info, i);
        cli_json_append(&list, json_pack("{so so so sb}", "offset", sizes_json(piece.offset, ndim),
                                         "extent", sizes_json(piece.extent, ndim), "ranks",
                                         ranks_json(piece.holders, piece.holder_count), "alternate",
                                         piece.alternate));
    }
    return list;
}

static json_t *tensor_json(const sv_tensor_info *info, bool pieces) {
    const sv_tensor *tensor = &info->tensor;
    json_t *object =
        json_pack("{ss ss so ss ss? ss? so sI sI sb sI so}", "name", tensor->name, "dtype",
                  sv_dtype_name(tensor->dtype), "shape", sizes_json(tensor->shape, tensor->ndim),
                  "role", sv_role_name(tensor->role), "parameter", tensor->parameter, "layout",
                  tensor->layout, "rank", tensor->per_rank ? json_integer(info->rank) : json_null(),
                  "logical_bytes", (json_int_t)info->logical_bytes, "piece_count",
                  (json_int_t)info->piece_count, "replicas_differ", info->replicas_differ,
                  "nonfinite_count", (json_int_t)info->health.nonfinite_count, "max_magnitude",
                  cli_json_real(info->health.max_magnitude));
    if (pieces)
        cli_json_set(&object, "pieces", pieces_json(info));
    return object;
}

void cli_print_content(const sv_value *value) {
    bool is_short_line = value->type == SV_VALUE_TEXT && value->size <= SHOWN_TEXT_BYTES &&
                         strcspn(value->data, "\n") == value->size;
    if (is_short_line)
        printf("\"%s\"", CLI_SAFE(value->data));
    else if (value->type == SV_VALUE_TEXT || value->type == SV_VALUE_BYTES)
        printf("(%s%s)", CLI_SIZE(value->size), value->type == SV_VALUE_TEXT ? " of text" : "");
    else if (value->type == SV_VALUE_BOOL)
        printf("%s", value->integer ? "true" : "false");
    else if (value->type == SV_VALUE_INT)
        printf("%" PRId64, value->integer);
    else if (value->type == SV_VALUE_FLOAT)
        printf("%.15g", value->real);
    else
        printf("null");
}

json_t *cli_json_content(const sv_value *value) {
    switch (value->type) {
    case SV_VALUE_BOOL:
        return json_pack("{ss sb}", "type", "bool", "value", value->integer != 0);
    case SV_VALUE_INT:
        return json_pack("{ss sI}", "type", "int", "value", (json_int_t)value->integer);
    case SV_VALUE_FLOAT:
        return json_pack("{ss so}", "type", "float", "value", cli_json_real(value->real));
    case SV_VALUE_TEXT:
        return json_pack("{ss ss%}", "type", "text", "value", value->data, value->size);
    case SV_VALUE_BYTES:
        return json_pack("{ss sI}", "type", "bytes", "size", (json_int_t)value->size);
    default:
        return json_pack("{ss sn}", "type", "null", "value");
    }
}

static json_t *value_json(const sv_value_info *info) {
    const sv_value *value = &info->value;
    json_t *object = cli_json_content(value);
    cli_json_set(&object, "name", json_string(value->name));
    cli_json_set(&object, "role", json_string(sv_role_name(value->role)));
    cli_json_set(&object, "parameter", cli_json_text(value->parameter));
    cli_json_set(&object, "per_rank", json_boolean(value->per_rank));
    cli_json_set(&object, "ranks", ranks_json(info->holders, info->holder_count));
    return object;
}

json_t *cli_json_checkpoint(const sv_checkpoint *checkpoint, bool pieces) {
    json_t *tensors = json_array(), *values = json_array();
    for (size_t i = 0; i < sv_checkpoint_tensor_count(checkpoint); i++)
        cli_json_append(&tensors, tensor_json(sv_checkpoint_tensor(checkpoint, i), pieces));
    for (size_t i = 0; i < sv_checkpoint_value_count(checkpoint); i++)
        cli_json_append(&values, value_json(sv_checkpoint_value(checkpoint, i)));
    json_t *object = cli_json_summary(sv_checkpoint_summary(checkpoint));
    cli_json_set(&object, "tensors", tensors);
    cli_json_set(&object, "values", values);
    return object;
}
