/* Telling foreign checkpoint formats apart. */
#include <string.h>

#include <stepvault/convert.h>

#include "recovery/convert/folder.h"
#include "recovery/convert/input.h"

/* The first row whose globs all match decides. */
static const struct {
    const char *globs[2];
    sv_source_format format;
} markers[] = {
    {{"latest_checkpointed_iteration.txt"}, SV_SOURCE_MEGATRON},
    {{".metadata", "metadata.json"}, SV_SOURCE_MEGATRON},
    {{".metadata"}, SV_SOURCE_DCP},
    {{"*.distcp"}, SV_SOURCE_DCP},
    {{"trainer_state.json", "optimizer*"}, SV_SOURCE_HF_TRAINER},
    {{"latest", "global_step*"}, SV_SOURCE_DEEPSPEED},
    {{"*.safetensors"}, SV_SOURCE_SAFETENSORS},
    {{"*.safetensors.index.json"}, SV_SOURCE_SAFETENSORS},
    {{"latest"}, SV_SOURCE_DEEPSPEED},
    {{"latest_universal"}, SV_SOURCE_DEEPSPEED},
    {{"zero"}, SV_SOURCE_DEEPSPEED},
    {{"*_states.pt"}, SV_SOURCE_DEEPSPEED},
    {{"checkpoint-[0-9]*"}, SV_SOURCE_HF_TRAINER},
    {{"pytorch_model*.bin"}, SV_SOURCE_TORCH},
    {{"*.pt"}, SV_SOURCE_TORCH},
    {{"*.pth"}, SV_SOURCE_TORCH},
    {{"*.ckpt"}, SV_SOURCE_TORCH},
};

static sv_status recognise_folder(const char *path, sv_source_format *format) {
    sv_listing listing = {0};
    sv_status status = sv_folder_list(path, &listing);
    for (size_t i = 0; status == SV_OK && i < SV_COUNT_OF(markers); i++) {
        const char *const *globs = markers[i].globs;
        if (sv_folder_match(&listing, globs[0], NULL) &&
            (!globs[1] || sv_folder_match(&listing, globs[1], NULL))) {
            *format = markers[i].format;
            break;
        }
    }
    sv_listing_free(&listing);
    return status;
}

static sv_status recognise_file(const char *path, sv_source_format *format) {
    sv_input input;
    SV_TRY(sv_input_open(path, &input));
    sv_input_close(&input);
    const uint8_t *start = input.first_bytes;
    bool zip = memcmp(start, "PK\3\4", 4) == 0;
    bool pickle = start[0] == 0x80 && start[1] >= 2 && start[1] <= 5;
    /* The length of a safetensors header can start like either, but is never this large. */
    bool safetensors = memcmp(start + 4, "\0\0\0\0{", 5) == 0;
    if (sv_has_suffix(path, ".distcp") || strcmp(sv_base_name(path), ".metadata") == 0)
        *format = SV_SOURCE_DCP;
    else if (((zip || pickle) && !safetensors) || sv_has_suffix(path, ".bin.index.json"))
        *format = SV_SOURCE_TORCH;
    return SV_OK;
}

sv_status sv_source_recognise(const char *path, sv_source_format *format) {
    *format = SV_SOURCE_SAFETENSORS;
    return sv_is_folder(path) ? recognise_folder(path, format) : recognise_file(path, format);
}

const char *sv_source_description(sv_source_format format) {
    static const char *const descriptions[] = {
        [SV_SOURCE_SAFETENSORS] = "a safetensors checkpoint",
        [SV_SOURCE_TORCH] = "a torch.save checkpoint (a zip archive or a pickle)",
        [SV_SOURCE_HF_TRAINER] = "a Hugging Face Trainer checkpoint",
        [SV_SOURCE_DCP] = "a PyTorch distributed checkpoint (DCP)",
        [SV_SOURCE_MEGATRON] = "a Megatron checkpoint",
        [SV_SOURCE_DEEPSPEED] = "a DeepSpeed checkpoint",
    };
    return (unsigned)format < SV_COUNT_OF(descriptions) ? descriptions[format] : NULL;
}
