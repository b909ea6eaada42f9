#include "store/device/image.h"

#define WIDEST_PITCH INT32_MAX

/* The axes along which the address changes, by falling step. */
static uint32_t sort_axes(const sv_strided *memory, const sv_box *box, uint32_t *axes) {
    uint32_t count = 0;
    for (uint32_t axis = 0; axis < box->ndim; axis++) {
        if (box->extent[axis] == 1 || memory->strides[axis] == 0)
            continue;
        uint32_t at = count++;
        for (; at > 0 && llabs(memory->strides[axes[at - 1]]) < llabs(memory->strides[axis]); at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return count;
}

void sv_image_lay_out(sv_image *image, const sv_strided *on_device, const sv_box *box,
                      size_t element_bytes, uint8_t *buffer) {
    uint32_t axes[SV_MAX_DIMS];
    uint32_t count = sort_axes(on_device, box, axes);
    *image = (sv_image){.host.data = buffer,
                        .runs.ndim = count,
                        .run_bytes = element_bytes,
                        .runs_on_host.data = buffer,
                        .runs_on_device.data = on_device->data};
    int64_t packed = (int64_t)element_bytes;
    for (uint32_t i = count; i-- > 0;) {
        int64_t extent = (int64_t)box->extent[axes[i]];
        int64_t stride = on_device->strides[axes[i]];
        image->host.strides[axes[i]] = stride < 0 ? -packed : packed;
        if (stride < 0) {
            image->host.data += (extent - 1) * packed;
            image->runs_on_device.data += (extent - 1) * stride;
        }
        image->runs.extent[i] = (uint64_t)extent;
        image->runs_on_host.strides[i] = packed;
        image->runs_on_device.strides[i] = llabs(stride);
        if (image->runs.ndim == i + 1 && llabs(stride) == packed) {
            image->runs.ndim = i;
            image->run_bytes *= (size_t)extent;
        }
        packed *= extent;
    }
}

/* Takes out of `runs` the longest axis that one call can copy along. */
static sv_cuda_rows take_rows(const sv_image *image, sv_box *runs, sv_direction direction) {
    sv_cuda_side host = {.memory_type = SV_CUDA_MEMORY_HOST};
    sv_cuda_side device = {.memory_type = SV_CUDA_MEMORY_DEVICE};
    uint64_t height = 1;
    uint32_t longest = 0;
    for (uint32_t axis = 0; axis < runs->ndim; axis++) {
        size_t pitch = (size_t)image->runs_on_device.strides[axis];
        if (runs->extent[axis] > height && pitch >= image->run_bytes && pitch <= WIDEST_PITCH) {
            height = runs->extent[longest = axis];
            host.pitch = (size_t)image->runs_on_host.strides[axis];
            device.pitch = pitch;
        }
    }
    if (height > 1)
        runs->extent[longest] = 1;
    return direction == SV_TO_HOST ? (sv_cuda_rows){device, host, image->run_bytes, height}
                                   : (sv_cuda_rows){host, device, image->run_bytes, height};
}

static sv_status copy_rows(sv_cuda_rows rows, uint8_t *host, sv_cuda_address address,
                           sv_cuda_stream stream) {
    if (rows.height == 1 && rows.to.memory_type == SV_CUDA_MEMORY_HOST)
        return SV_CUDA(cuMemcpyDtoHAsync_v2, host, address, rows.width, stream);
    if (rows.height == 1)
        return SV_CUDA(cuMemcpyHtoDAsync_v2, address, host, rows.width, stream);
    /* Each side reads only the field of its memory type. */
    rows.from.host = rows.to.host = host;
    rows.from.device = rows.to.device = address;
    return SV_CUDA(cuMemcpy2DAsync_v2, (const struct CUDA_MEMCPY2D_st *)&rows, stream);
}

sv_status sv_image_copy(const sv_image *image, sv_direction direction, const sv_device *device,
                        sv_cuda_stream stream) {
    sv_box runs = image->runs;
    sv_cuda_rows rows = take_rows(image, &runs, direction);
    uint64_t host_index[SV_MAX_DIMS] = {0};
    uint64_t device_index[SV_MAX_DIMS] = {0};
    uint8_t *on_host = image->runs_on_host.data;
    uint8_t *on_device = image->runs_on_device.data;
    sv_status status = sv_device_enter(device);
    for (bool more = true; more && status == SV_OK;) {
        status = copy_rows(rows, on_host, (uintptr_t)on_device, stream);
        more = sv_strided_step(&image->runs_on_host, &runs, runs.ndim, host_index, &on_host) &&
               sv_strided_step(&image->runs_on_device, &runs, runs.ndim, device_index, &on_device);
    }
    return sv_device_leave(status);
}
