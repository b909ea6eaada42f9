/* Import, export and digests of whole logical tensors. Each call works on one rank alone, in memory
 * that does not grow with the size of the tensors. */
#ifndef STEPVAULT_CONVERT_H
#define STEPVAULT_CONVERT_H

#include <stepvault/checkpoint.h>

/* TEXT values that import sets and export reads: a model's config.json, and the `__metadata__` of
 * safetensors files as a JSON object. */
#define SV_VALUE_HF_CONFIG "hf.config"
#define SV_VALUE_SAFETENSORS_METADATA "safetensors.metadata"

/* Of a safetensors header, an index or a config. It is the safetensors library's own limit. */
#define SV_MAX_JSON_BYTES 100000000

typedef enum sv_source_format {
    SV_SOURCE_SAFETENSORS = 0,
    /* These hold pickles, which sv_import does not read. */
    SV_SOURCE_TORCH = 1,
    SV_SOURCE_HF_TRAINER = 2,
    SV_SOURCE_DCP = 3,
    SV_SOURCE_MEGATRON = 4,
    SV_SOURCE_DEEPSPEED = 5
} sv_source_format;

/* Tells from names and first bytes what a file or folder holds. What is nothing else counts as
 * safetensors, and sv_import says what is wrong with it. */
SV_API sv_status sv_source_recognise(const char *path, sv_source_format *format);
/* Such as "a DeepSpeed checkpoint"; NULL if `format` is unknown. */
SV_API const char *sv_source_description(sv_source_format format);

typedef struct sv_import_options {
    bool has_step; /* if not, the step after latest's, or 0 in an empty store */
    int64_t step;
    bool dry_run; /* check the source's headers and the store, and write nothing */
} sv_import_options;

typedef struct sv_import_result {
    int64_t step;
    size_t file_count;
    size_t tensor_count;
    uint64_t logical_bytes;
    bool has_config;
} sv_import_result;

/* Saves a safetensors file, an index, or the folder of either, with every tensor as a weight. The
 * store has no group. `options` and `checkpoint` may be NULL; a dry run gives no checkpoint. */
SV_API sv_status sv_import(sv_store *store, const char *path, const sv_import_options *options,
                           sv_import_result *result, sv_checkpoint **checkpoint);

/* Which tensors to read, and who hears of it. A per-rank tensor is named "NAME.rankN". */
typedef struct sv_read_options {
    const char *const *only; /* globs over names, each of which must match; none takes all */
    size_t only_count;
    /* As in sv_options, but either may be NULL, and they are called from any one thread at a time.
     */
    void (*warn)(void *context, const char *message);
    bool (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
} sv_read_options;

typedef enum sv_export_format {
    SV_EXPORT_SAFETENSORS = 0, /* one file if the destination ends in .safetensors, else a folder */
    SV_EXPORT_HF = 1           /* a folder with the model's weights and buffers, and config.json */
} sv_export_format;

typedef struct sv_export_options {
    sv_read_options read;
    sv_export_format format;
    uint64_t max_shard_bytes; /* 0 is 5 GB. A larger tensor gets a file to itself. */
    bool cast; /* round F64, F32, F16 and BF16 tensors to `dtype`, which is one of those four */
    sv_dtype dtype;
    const char *config_path; /* for SV_EXPORT_HF, in place of SV_VALUE_HF_CONFIG */
    /* For SV_EXPORT_HF, the model's name in the state, or "." for the whole state. NULL tells
     * from the names, and fails if they leave doubt. */
    const char *module;
    bool force; /* replace files, once the new ones are durable */
    /* If set, damaged tensors are told of here and left out, and the rest is exported. */
    void (*on_damaged)(void *context, const char *name, const char *cause);
} sv_export_options;

typedef struct sv_export_result {
    size_t file_count; /* of safetensors files */
    size_t tensor_count;
    uint64_t tensor_bytes;
    size_t damaged_count;
} sv_export_result;

/* The files are durable on return. They get their names only when all are whole, and the one that
 * loaders look for gets its name last. `options` may be NULL. */
SV_API sv_status sv_export(sv_checkpoint *checkpoint, const char *destination,
                           const sv_export_options *options, sv_export_result *result);

typedef sv_status (*sv_digest_fn)(void *context, const char *name, const char *hex);

/* Computes the plain SHA-256 of each tensor's row-major bytes, then calls `each` with them in the
 * order of their names, and with `options->context`. */
SV_API sv_status sv_digest_tensors(sv_checkpoint *checkpoint, const sv_read_options *options,
                                   sv_digest_fn each);

#endif
