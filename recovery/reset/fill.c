#include "recovery/reset/fill.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "format/hash.h"
#include "recovery/convert/cast.h"

#define AUTO_DEVIATION 0.02
enum { BLOCK = 1024 };

static sv_fill auto_fill(const sv_tensor *weight) {
    if (strcasestr(strrchr(weight->name, '.') ? strrchr(weight->name, '.') : weight->name, "bias"))
        return (sv_fill){.kind = SV_FILL_CONSTANT};
    if (weight->ndim < 2)
        return (sv_fill){.kind = SV_FILL_CONSTANT, .number = 1};
    return (sv_fill){.kind = SV_FILL_NORMAL, .number = AUTO_DEVIATION};
}

static bool parse_with_number(const char *text, const char *prefix, sv_fill_kind kind,
                              sv_fill *fill) {
    size_t length = strlen(prefix);
    if (strncasecmp(text, prefix, length) != 0)
        return false;
    /* Unlike strtod, this takes no notice of the host's locale. */
    json_t *number = json_loads(text + length, JSON_DECODE_ANY, NULL);
    *fill = (sv_fill){.kind = kind, .number = json_number_value(number)};
    bool valid = json_is_number(number) && (kind == SV_FILL_CONSTANT || fill->number > 0);
    json_decref(number);
    return valid;
}

sv_status sv_fill_parse(const char *text, const sv_tensor *weight, int64_t seed, sv_fill *fill) {
    if (strcasecmp(text, "auto") == 0)
        *fill = auto_fill(weight);
    else if (strcasecmp(text, "zeros") == 0 || strcasecmp(text, "ones") == 0)
        *fill = (sv_fill){.kind = SV_FILL_CONSTANT, .number = strcasecmp(text, "ones") == 0};
    else if (!parse_with_number(text, "normal:", SV_FILL_NORMAL, fill) &&
             !parse_with_number(text, "uniform:", SV_FILL_UNIFORM, fill) &&
             !parse_with_number(text, "constant:", SV_FILL_CONSTANT, fill))
        return sv_fail(SV_ERR_INVALID,
                       "\"%s\" is not a distribution. Use auto, normal:0.02, uniform:0.1, "
                       "constant:0.5, zeros or ones.",
                       text);
    /* The normal values below stay within 6 deviations. */
    double largest = fill->number * (fill->kind == SV_FILL_NORMAL ? 6 : 1);
    if (sv_cast_overflows(largest, weight->dtype == SV_F16 ? SV_F16 : SV_BF16))
        return sv_fail(SV_ERR_INVALID, "%s would overflow tensor \"%s\"", text, weight->name);
    fill->key = sv_fingerprint_of(weight->name, strlen(weight->name), (uint64_t)seed).low;
    return SV_OK;
}

/* SplitMix64's output number `index`. */
static uint64_t random_bits(uint64_t key, uint64_t index) {
    uint64_t bits = key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* A float, so that a weight is exactly its master rounded. */
static float element(const sv_fill *fill, uint64_t index) {
    if (fill->kind == SV_FILL_CONSTANT)
        return (float)fill->number;
    uint64_t bits = random_bits(fill->key, index);
    float centred = ((float)(bits & 0x7fffff) + 0.5F) * 0x1p-22F - 1;
    if (fill->kind == SV_FILL_UNIFORM)
        return (float)fill->number * centred;
    float radius = sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
    return (float)fill->number * radius * cosf((float)M_PI * centred);
}

/* The index in the whole tensor of the box's element `at`, and how many follow it there too. */
static uint64_t locate(const sv_filled_box *box, uint64_t at, uint64_t *run) {
    uint32_t ndim = box->tensor->ndim;
    const uint64_t *extent = box->bounds + ndim;
    uint64_t index = 0, stride = 1;
    *run = ndim > 0 ? extent[ndim - 1] - at % extent[ndim - 1] : 1;
    for (uint32_t axis = ndim; axis-- > 0;) {
        index += (box->bounds[axis] + at % extent[axis]) * stride;
        at /= extent[axis];
        stride *= box->tensor->shape[axis];
    }
    return index;
}

static void generate(const sv_filled_box *box, uint64_t start, uint8_t *out, size_t count) {
    sv_dtype dtype = box->tensor->dtype;
    for (size_t done = 0; done < count;) {
        float numbers[BLOCK];
        uint64_t run, index = locate(box, start + done, &run);
        size_t block = SV_MIN(SV_MIN(run, count - done), BLOCK);
        for (size_t i = 0; i < block; i++)
            numbers[i] = element(box->fill, index + i);
        if (dtype == SV_F32)
            memcpy(out + done * sizeof(float), numbers, block * sizeof(float));
        else
            sv_cast(SV_F32, numbers, dtype, out + done * sv_dtype_size(dtype), block);
        done += block;
    }
}

static sv_status copy(const sv_filled_box *box, uint64_t start, void *out, size_t count) {
    const sv_tensor_info *source = &box->fill->source.info;
    sv_dtype from = source->tensor.dtype, to = box->tensor->dtype;
    sv_slice slice = {source,
                      {box->bounds, box->bounds + box->tensor->ndim, true, start, count},
                      from == to ? out : malloc(count * sv_dtype_size(from))};
    if (!slice.data)
        return sv_fail_memory();
    sv_status status = sv_checkpoint_read_slices(box->fill->home, &slice, 1);
    if (from != to) {
        if (status == SV_OK)
            sv_cast(from, slice.data, to, out, count);
        free(slice.data);
    }
    return status;
}

sv_status sv_fill_source(void *filled_box, uint64_t offset, void *out, size_t size) {
    const sv_filled_box *box = filled_box;
    size_t element_bytes = sv_dtype_size(box->tensor->dtype);
    if (box->fill->kind == SV_FILL_COPY)
        return copy(box, offset / element_bytes, out, size / element_bytes);
    generate(box, offset / element_bytes, out, size / element_bytes);
    return SV_OK;
}
