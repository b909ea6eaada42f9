#include "recovery/convert/config.h"

#include <string.h>

#include "recovery/convert/input.h"
#include "recovery/convert/selection.h"

sv_status sv_config_parse(const char *text, const char *source, json_t **object) {
    sv_status status = sv_parse_object(text, source, 0, object);
    return strstr(text, "Infinity") || strstr(text, " NaN") ? SV_OK : status;
}

const char *sv_json_text(const json_t *value, sv_arena *arena) {
    size_t size = json_dumpb(value, NULL, 0, JSON_INDENT(2));
    char *text = size ? sv_arena_alloc(arena, size + 2, 1) : NULL;
    if (!text || json_dumpb(value, text, size, JSON_INDENT(2)) != size) {
        (void)sv_fail_memory();
        return NULL;
    }
    text[size] = '\n';
    return text;
}

static const char *torch_name(sv_dtype dtype) {
    if (dtype == SV_BF16)
        return "bfloat16";
    if (dtype == SV_F16)
        return "float16";
    return dtype == SV_F32 ? "float32" : "float64";
}

/* from_pretrained casts to the config's dtype. Without one, it takes that of the weights. */
static bool set_dtype(json_t *object, const char *name) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        bool is_dtype = strcmp(key, "dtype") == 0 || strcmp(key, "torch_dtype") == 0;
        if (is_dtype && json_is_string(value) && json_string_set(value, name) != 0)
            return false;
        if (sv_has_suffix(key, "_config") && !set_dtype(value, name))
            return false;
    }
    return true;
}

sv_status sv_config_for_export(const sv_checkpoint *checkpoint, const sv_export_options *options,
                               sv_arena *arena, sv_config *config) {
    const char *path = options->config_path;
    sv_status status = path ? sv_read_text(path, arena, &config->text)
                            : sv_checkpoint_get_text(checkpoint, SV_VALUE_HF_CONFIG, &config->text);
    if (status == SV_ERR_NOT_FOUND && !path)
        return sv_fail(status,
                       "the checkpoint holds no config.json (the value \"" SV_VALUE_HF_CONFIG
                       "\"). Name the model's with --config");
    SV_TRY(status);
    json_t *object;
    SV_TRY(sv_config_parse(config->text, path ? path : SV_VALUE_HF_CONFIG, &object));
    /* Where the key is left out, it is because it has the base class's default, which is true. */
    config->ties_embeddings =
        object && !json_is_false(json_object_get(object, "tie_word_embeddings"));
    if (options->cast && !object)
        sv_read_warn(&options->read,
                     "config.json holds Infinity or NaN, so its dtype is unchanged");
    if (options->cast && object) {
        bool done = set_dtype(object, torch_name(options->dtype));
        config->text = done ? sv_json_text(object, arena) : NULL;
    }
    json_decref(object);
    return config->text ? SV_OK : sv_fail_memory();
}
