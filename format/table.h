/* A hash table from byte strings to indexes. All zeros is an empty table. */
#ifndef SV_FORMAT_TABLE_H
#define SV_FORMAT_TABLE_H

#include "format/memory.h"

#define SV_ABSENT SIZE_MAX

/* The bytes are borrowed for as long as the table lives. `scope` is a part of the key. */
typedef struct sv_key {
    const void *bytes;
    uint32_t size;
    uint32_t scope;
} sv_key;

typedef struct sv_table {
    struct sv_table_slot *slots;
    size_t count, capacity;
} sv_table;

sv_key sv_text_key(const char *text, uint32_t scope);
/* Makes room for `more` keys at once. */
sv_status sv_table_reserve(sv_table *table, size_t more);
size_t sv_table_find(const sv_table *table, sv_key key);
/* Sets `*found` to the key's index, which is `index` if the key was absent and is now added. */
sv_status sv_table_add(sv_table *table, sv_key key, size_t index, size_t *found);
void sv_table_free(sv_table *table);

#endif
