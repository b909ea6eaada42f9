#include "format/table.h"

#include <string.h>

#include "format/hash.h"

struct sv_table_slot {
    sv_key key;
    uint32_t hash; /* 0 in an empty slot */
    uint32_t index;
};

sv_key sv_text_key(const char *text, uint32_t scope) {
    return (sv_key){text, (uint32_t)strlen(text), scope};
}

static uint32_t hash_of(sv_key key) {
    return (uint32_t)sv_fingerprint_of(key.bytes, key.size, key.scope).low | 1U << 31;
}

static struct sv_table_slot *slot_for(const sv_table *table, sv_key key, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct sv_table_slot *slot = &table->slots[at & (table->capacity - 1)];
        if (slot->hash == 0 ||
            (slot->hash == hash && slot->key.size == key.size && slot->key.scope == key.scope &&
             memcmp(slot->key.bytes, key.bytes, key.size) == 0))
            return slot;
    }
}

sv_status sv_table_reserve(sv_table *table, size_t more) {
    size_t needed = (table->count + more) / 2 * 3 + 4;
    if (needed <= table->capacity)
        return SV_OK;
    sv_table grown = {.count = table->count, .capacity = 16};
    while (grown.capacity < needed)
        grown.capacity *= 2;
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return sv_fail_memory();
    for (size_t i = 0; i < table->capacity; i++) {
        if (table->slots[i].hash)
            *slot_for(&grown, table->slots[i].key, table->slots[i].hash) = table->slots[i];
    }
    free(table->slots);
    *table = grown;
    return SV_OK;
}

size_t sv_table_find(const sv_table *table, sv_key key) {
    if (table->count == 0)
        return SV_ABSENT;
    const struct sv_table_slot *slot = slot_for(table, key, hash_of(key));
    return slot->hash ? slot->index : SV_ABSENT;
}

sv_status sv_table_add(sv_table *table, sv_key key, size_t index, size_t *found) {
    *found = index;
    if (index > INT32_MAX)
        return sv_fail(SV_ERR_INVALID, "more than %d tensors, pieces or chunks", INT32_MAX);
    SV_TRY(sv_table_reserve(table, 1));
    uint32_t hash = hash_of(key);
    struct sv_table_slot *slot = slot_for(table, key, hash);
    if (slot->hash == 0) {
        *slot = (struct sv_table_slot){key, hash, (uint32_t)index};
        table->count++;
    }
    *found = slot->index;
    return SV_OK;
}

void sv_table_free(sv_table *table) {
    free(table->slots);
    *table = (sv_table){0};
}
