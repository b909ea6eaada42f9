/* Whether weights are their masters, rounded. Either neighbour will do, as stochastic rounding
 * gives. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "recovery/audit/auditor.h"
#include "recovery/convert/cast.h"
#include "recovery/scan.h"

enum { WINDOW_ELEMENTS = 8 << 20 };

typedef struct comparison {
    const sv_tensor_info *weight, *master;
    uint64_t differing_count;
    double largest_gap;
} comparison;

/* At least the distance between the values of `dtype` around `magnitude`. */
static double spacing(sv_dtype dtype, double magnitude) {
    double relative = dtype == SV_BF16  ? 0x1p-7
                      : dtype == SV_F16 ? 0x1p-10
                      : dtype == SV_F32 ? 0x1p-23
                                        : 0x1p-52;
    return SV_MAX(magnitude * relative, dtype == SV_F16 ? 0x1p-24 : 0x1p-126);
}

static void compare_block(comparison *c, const uint8_t *weights, const uint8_t *masters,
                          size_t count) {
    sv_dtype narrow = c->weight->tensor.dtype, wide = c->master->tensor.dtype;
    double w[SV_SCAN_BLOCK], m[SV_SCAN_BLOCK];
    const void *rounded = masters;
    if (narrow != wide) {
        sv_cast(wide, masters, narrow, w, count);
        rounded = w;
    }
    if (memcmp(rounded, weights, count * sv_dtype_size(narrow)) == 0)
        return;
    sv_widen(narrow, weights, w, count);
    sv_widen(wide, masters, m, count);
    for (size_t i = 0; i < count; i++) {
        double gap = fabs(w[i] - m[i]);
        /* Non-finite values are a finding of their own. */
        if (isfinite(gap) && gap > spacing(narrow, fabs(m[i]))) {
            c->differing_count++;
            c->largest_gap = SV_MAX(c->largest_gap, gap);
        }
    }
}

static sv_status compare(sv_checkpoint *checkpoint, comparison *c, sv_pages *pages) {
    const sv_tensor *tensor = &c->weight->tensor;
    size_t weight_bytes = sv_dtype_size(tensor->dtype);
    size_t master_bytes = sv_dtype_size(c->master->tensor.dtype);
    SV_TRY(sv_pages_reserve(pages, WINDOW_ELEMENTS * (weight_bytes + master_bytes)));
    uint8_t *weights = pages->data, *masters = weights + WINDOW_ELEMENTS * weight_bytes;
    sv_box box;
    sv_box_set(&box, tensor->ndim, NULL, tensor->shape);
    sv_cut cut = sv_cut_of(&box, 1, WINDOW_ELEMENTS);
    for (uint64_t i = 0; i < cut.count; i++) {
        sv_box part;
        sv_cut_part(&cut, &box, i, &part);
        sv_region region = {.offset = part.offset, .extent = part.extent};
        const sv_slice slices[] = {{c->weight, region, weights}, {c->master, region, masters}};
        SV_TRY(sv_checkpoint_read_slices(checkpoint, slices, SV_COUNT_OF(slices)));
        uint64_t count = sv_volume(part.ndim, part.extent);
        for (uint64_t at = 0; at < count; at += SV_SCAN_BLOCK)
            compare_block(c, weights + at * weight_bytes, masters + at * master_bytes,
                          SV_MIN(count - at, SV_SCAN_BLOCK));
    }
    return SV_OK;
}

/* FP8 weights are scaled, by factors that the store does not know. */
static bool can_compare(const sv_tensor_info *weight, const sv_tensor_info *master) {
    const sv_tensor *a = &weight->tensor, *b = &master->tensor;
    return weight->logical_bytes > 0 && sv_can_cast(a->dtype) && sv_can_cast(b->dtype) &&
           a->ndim == b->ndim &&
           (a->ndim == 0 || memcmp(a->shape, b->shape, a->ndim * sizeof *a->shape) == 0);
}

sv_status sv_audit_masters(sv_auditor *auditor) {
    const sv_manifest *root = &auditor->checkpoint->manifest;
    sv_pages pages = {0};
    sv_status status = SV_OK;
    for (size_t i = 0; i < root->tensors.count && status == SV_OK; i++) {
        const sv_tensor_info *master = &root->tensors.items[i].info;
        const sv_stored_tensor *weight = sv_weight_of(auditor->checkpoint, master);
        if (master->tensor.role != SV_ROLE_MASTER || !weight ||
            !can_compare(&weight->info, master) || !sv_survey_samples(&auditor->survey))
            continue;
        comparison c = {.weight = &weight->info, .master = master};
        status = compare(auditor->checkpoint, &c, &pages);
        auditor->result.compared_count += status == SV_OK;
        if (c.differing_count > 0)
            sv_audit_report(auditor, "master", auditor->matters, c.weight->tensor.name,
                            "%" PRIu64 " of its %" PRIu64
                            " values differ from its master's by more than rounding, by up to %.3g",
                            c.differing_count, sv_volume(master->tensor.ndim, master->tensor.shape),
                            c.largest_gap);
        if (status == SV_ERR_CORRUPT || (status == SV_ERR_IO && auditor->survey.unloadable))
            status = SV_OK;
    }
    sv_pages_unmap(&pages);
    return status;
}
