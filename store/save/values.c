#include "store/save/values.h"

#include "store/save/copies.h"

typedef struct merging {
    SV_ARRAY(sv_item_copies) names;
    SV_ARRAY(const sv_value *) holdings;
    sv_table name_table;
    sv_copies copies;
} merging;

static sv_key contents_of(const sv_value *value, size_t name) {
    uint32_t scope = (uint32_t)name * (SV_VALUE_BYTES + 1) + value->type;
    if (value->type == SV_VALUE_FLOAT)
        return (sv_key){&value->real, sizeof value->real, scope};
    if (value->type == SV_VALUE_TEXT || value->type == SV_VALUE_BYTES)
        return (sv_key){value->data, (uint32_t)value->size, scope};
    return (sv_key){&value->integer, sizeof value->integer, scope};
}

static const sv_value *value_of(const merging *m, size_t copy) {
    return m->holdings.items[m->copies.all.items[copy].first_holding];
}

static sv_status add_value(merging *m, const sv_value *value, uint32_t rank) {
    size_t name;
    size_t copy;
    SV_TRY(sv_table_add(&m->name_table, sv_text_key(value->name, 0), m->names.count, &name));
    if (name == m->names.count)
        SV_TRY(SV_PUSH(&m->names, (sv_item_copies){0}));
    sv_item_copies *item = &m->names.items[name];
    SV_TRY(SV_PUSH(&m->holdings, value));
    SV_TRY(sv_copies_add(&m->copies, item, contents_of(value, name), rank, m->holdings.count - 1,
                         &copy));
    if (value_of(m, item->first)->per_rank != value->per_rank)
        return sv_fail(SV_ERR_MISMATCH, "value \"%s\" is per-rank on some ranks, but not on all",
                       value->name);
    return SV_OK;
}

static sv_status merge(merging *m, const sv_manifest *descriptions, uint32_t rank_count,
                       sv_manifest *root) {
    for (uint32_t rank = 0; rank < rank_count; rank++) {
        for (size_t i = 0; i < descriptions[rank].values.count; i++)
            SV_TRY(add_value(m, &descriptions[rank].values.items[i].value, rank));
    }
    SV_TRY(sv_copies_list_holders(&m->copies, &root->arena));
    for (size_t name = 0; name < m->names.count; name++) {
        const sv_item_copies *item = &m->names.items[name];
        for (size_t i = 0, at = item->first; i < item->count; i++) {
            const sv_copy *copy = &m->copies.all.items[at];
            sv_value_info info = {.value = *value_of(m, at)};
            if (item->count > 1 || info.value.per_rank) {
                info.holders = copy->holders;
                info.holder_count = copy->holder_count;
            }
            SV_TRY(SV_PUSH(&root->values, info));
            at = copy->next;
        }
    }
    return SV_OK;
}

sv_status sv_merge_values(const sv_manifest *descriptions, uint32_t rank_count, sv_manifest *root) {
    merging m = {0};
    sv_status status = merge(&m, descriptions, rank_count, root);
    free(m.names.items);
    free(m.holdings.items);
    sv_table_free(&m.name_table);
    sv_copies_free(&m.copies);
    return status;
}
