#include "format/stripes.h"

#include <isa-l/crc.h>
#include <isa-l/erasure_code.h>
#include <string.h>

#include "format/box.h"

#define STRIPES_MAGIC "SVLTSTRP"

enum { TABLE_BYTES_PER_FACTOR = 32 };

bool sv_parity_is_valid(sv_parity parity) {
    return parity.data >= 1 && parity.data <= SV_MAX_DATA_STRIPES && parity.spare >= 1 &&
           parity.spare <= SV_MAX_PARITY_STRIPES;
}

uint32_t sv_stripe_count(const sv_stripes *stripes) {
    return stripes->parity.data + stripes->parity.spare;
}

sv_status sv_stripes_add_row(sv_stripes *stripes, uint64_t offset, uint64_t size) {
    if (size == 0 || size > SV_MAX_ROW_BYTES || size % SV_UNIT_ALIGNMENT != 0)
        return sv_fail(SV_ERR_CORRUPT, "a row of stripes has an impossible size");
    uint32_t blocks = ((uint32_t)size / SV_UNIT_ALIGNMENT - 1) / stripes->parity.data + 1;
    SV_TRY(SV_PUSH(&stripes->rows, (sv_row){.offset = offset,
                                            .stripe_offset = stripes->stripe_bytes,
                                            .size = (uint32_t)size,
                                            .unit_bytes = blocks * SV_UNIT_ALIGNMENT}));
    stripes->stripe_bytes += (uint64_t)blocks * SV_UNIT_ALIGNMENT;
    return SV_OK;
}

static int compare_to_row(const void *key, const void *item) {
    uint64_t offset = *(const uint64_t *)key;
    const sv_row *row = item;
    return offset < row->offset ? -1 : offset - row->offset >= row->size;
}

const sv_row *sv_stripes_find_row(const sv_stripes *stripes, uint64_t offset) {
    return bsearch(&offset, stripes->rows.items, stripes->rows.count, sizeof(sv_row),
                   compare_to_row);
}

sv_status sv_stripes_encode(const sv_stripes *stripes, sv_buffer *out) {
    sv_put_preamble(out, STRIPES_MAGIC, &stripes->pack);
    sv_put_uint(out, stripes->parity.data);
    sv_put_uint(out, stripes->parity.spare);
    sv_put_uint(out, stripes->size);
    sv_put_uint(out, stripes->rows.count);
    for (size_t i = 0; i < stripes->rows.count; i++) {
        const sv_row *row = &stripes->rows.items[i];
        sv_put_uint(out, row->offset);
        sv_put_uint(out, row->size);
        sv_buffer_append(out, row->checksums, sv_stripe_count(stripes) * sizeof(uint32_t));
    }
    return sv_append_hash(out);
}

static int by_offset(const void *a, const void *b) {
    const sv_row *x = a, *y = b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static bool sort_rows(sv_stripes *stripes) {
    if (stripes->rows.count > 0)
        qsort(stripes->rows.items, stripes->rows.count, sizeof(sv_row), by_offset);
    uint64_t end = 0;
    for (size_t i = 0; i < stripes->rows.count; i++) {
        if (stripes->rows.items[i].offset != end)
            return false;
        end += stripes->rows.items[i].size;
    }
    return stripes->size <= end;
}

sv_status sv_stripes_decode(sv_view bytes, sv_stripes *stripes) {
    stripes->rows.count = stripes->stripe_bytes = 0;
    SV_TRY(sv_strip_hash(&bytes));
    sv_cursor in = sv_cursor_over(bytes);
    SV_TRY(sv_take_preamble(&in, STRIPES_MAGIC));
    if (!in.failed)
        memcpy(&stripes->pack, in.at - sizeof stripes->pack, sizeof stripes->pack);
    stripes->parity.data = (uint32_t)sv_take_uint(&in, SV_MAX_DATA_STRIPES);
    stripes->parity.spare = (uint32_t)sv_take_uint(&in, SV_MAX_PARITY_STRIPES);
    stripes->size = sv_take_uint(&in, SV_MAX_TENSOR_BYTES);
    in.failed |= !sv_parity_is_valid(stripes->parity);
    size_t checksum_bytes = sv_stripe_count(stripes) * sizeof(uint32_t);
    for (size_t left = sv_take_count(&in, 2 + checksum_bytes); left > 0 && !in.failed; left--) {
        uint64_t offset = sv_take_uint(&in, SV_MAX_TENSOR_BYTES);
        SV_TRY(sv_stripes_add_row(stripes, offset, sv_take_uint(&in, SV_MAX_ROW_BYTES)));
        sv_take_bytes(&in, stripes->rows.items[stripes->rows.count - 1].checksums, checksum_bytes);
    }
    if (sv_cursor_done(&in) && sort_rows(stripes))
        return SV_OK;
    return sv_fail(SV_ERR_CORRUPT, "malformed list of stripes");
}

uint32_t sv_unit_checksum(const uint8_t *unit, uint32_t size) {
    return ~crc32_iscsi((uint8_t *)unit, (int)size, UINT32_MAX);
}

typedef struct matrix {
    uint8_t factors[SV_MOST_STRIPES * SV_MAX_DATA_STRIPES];
} matrix;

static matrix generator(sv_parity parity) {
    matrix code;
    gf_gen_cauchy1_matrix(code.factors, (int)(parity.data + parity.spare), (int)parity.data);
    return code;
}

static void multiply(sv_parity parity, uint8_t *factors, uint32_t count, uint32_t unit_bytes,
                     uint8_t **in, uint8_t **out) {
    uint8_t tables[TABLE_BYTES_PER_FACTOR * SV_MAX_DATA_STRIPES * SV_MAX_PARITY_STRIPES];
    ec_init_tables((int)parity.data, (int)count, factors, tables);
    ec_encode_data((int)unit_bytes, (int)parity.data, (int)count, tables, in, out);
}

void sv_row_encode(sv_parity parity, sv_row *row, uint8_t **units) {
    matrix code = generator(parity);
    multiply(parity, code.factors + (size_t)parity.data * parity.data, parity.spare,
             row->unit_bytes, units, units + parity.data);
    for (uint32_t i = 0; i < parity.data + parity.spare; i++)
        row->checksums[i] = sv_unit_checksum(units[i], row->unit_bytes);
}

bool sv_row_rebuild(sv_parity parity, const sv_row *row, sv_stripe_set lost, uint8_t **units) {
    if ((uint32_t)__builtin_popcountll(lost) > parity.spare)
        return false;
    const size_t width = parity.data;
    matrix code = generator(parity), chosen, inverse;
    uint8_t *sources[SV_MAX_DATA_STRIPES], *targets[SV_MAX_PARITY_STRIPES];
    for (size_t i = 0, count = 0; count < width; i++) {
        if (lost & SV_STRIPE(i))
            continue;
        memcpy(chosen.factors + count * width, code.factors + i * width, width);
        sources[count++] = units[i];
    }
    if (gf_invert_matrix(chosen.factors, inverse.factors, (int)width) != 0)
        return false;
    uint32_t count = 0;
    for (size_t i = 0; i < width; i++) {
        if (!(lost & SV_STRIPE(i)))
            continue;
        memcpy(chosen.factors + count * width, inverse.factors + i * width, width);
        targets[count++] = units[i];
    }
    if (count > 0)
        multiply(parity, chosen.factors, count, row->unit_bytes, sources, targets);
    return true;
}
