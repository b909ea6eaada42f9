#include "support/simulated/disk.h"

#include <stdio.h>
#include <string.h>

#include "support/testing.h"

enum { SECTOR_BYTES = 512, POOL_BYTES = 64 << 20 };

static disk_node nodes[DISK_MOST_NODES];
static disk_name names[DISK_MOST_NODES];
disk_image disk = {.nodes = nodes, .names = names};

/* Not malloc, which tests make fail. */
static _Alignas(16) uint8_t pool[POOL_BYTES];
static size_t pool_used;

static void require_room(bool has_room) {
    if (has_room)
        return;
    (void)fputs("the simulated disk is too small for this test\n", stderr);
    abort();
}

/* A copy of `bytes`, cut or filled with zeros to `size`. */
static void *pool_copy(sv_view bytes, size_t size) {
    require_room(size + 16 <= POOL_BYTES - pool_used);
    uint8_t *copy = pool + pool_used;
    pool_used += (size / 16 + 1) * 16;
    size_t kept = SV_MIN(bytes.size, size);
    if (kept > 0)
        memcpy(copy, bytes.data, kept);
    memset(copy + kept, 0, size - kept);
    return copy;
}

size_t disk_mark(void) {
    return pool_used;
}

void disk_release(size_t mark) {
    pool_used = mark;
}

void disk_format(void) {
    disk_release(0);
    disk = (disk_image){.nodes = nodes, .names = names, .node_count = DISK_ROOT};
    disk_new_node(true);
}

disk_image disk_snapshot(void) {
    disk_image image = disk;
    size_t node_bytes = disk.node_count * sizeof *nodes;
    size_t name_bytes = disk.name_count * sizeof *names;
    image.nodes = pool_copy((sv_view){(uint8_t *)nodes, node_bytes}, node_bytes);
    image.names = pool_copy((sv_view){(uint8_t *)names, name_bytes}, name_bytes);
    return image;
}

void disk_restore(const disk_image *image) {
    disk = *image;
    disk.nodes = memcpy(nodes, image->nodes, image->node_count * sizeof *nodes);
    disk.names = memcpy(names, image->names, image->name_count * sizeof *names);
}

unsigned disk_new_node(bool is_folder) {
    require_room(disk.node_count < DISK_MOST_NODES);
    nodes[disk.node_count] = (disk_node){.is_folder = is_folder, .modified_ms = disk.clock_ms};
    return (unsigned)disk.node_count++;
}

disk_name *disk_find(unsigned folder, const char *text, size_t length) {
    for (disk_name *name = names; name < names + disk.name_count; name++) {
        if (name->folder == folder && name->length == length && !memcmp(name->text, text, length))
            return name;
    }
    return NULL;
}

void disk_set_name(unsigned folder, const char *text, unsigned node) {
    size_t length = strlen(text);
    disk_name *name = disk_find(folder, text, length);
    if (!name) {
        require_room(disk.name_count < DISK_MOST_NODES);
        name = &names[disk.name_count++];
        *name = (disk_name){.text = pool_copy((sv_view){(const uint8_t *)text, length}, length + 1),
                            .length = length,
                            .folder = folder};
    }
    name->between = name->cached;
    name->cached = node;
}

void disk_write(unsigned file, const void *data, size_t size, uint64_t offset) {
    disk_node *node = &nodes[file];
    size_t new_size = SV_MAX(node->cached.size, offset + size);
    if (new_size == 0)
        return;
    uint8_t *bytes = pool_copy(node->cached, new_size);
    if (size > 0)
        memcpy(bytes + offset, data, size);
    node->cached = (sv_view){bytes, new_size};
    node->modified_ms = disk.clock_ms;
}

void disk_resize(unsigned file, size_t size) {
    nodes[file].cached = (sv_view){pool_copy(nodes[file].cached, size), size};
}

static bool is_unsynced(const disk_name *name) {
    return name->cached != name->synced || name->between != name->synced;
}

bool disk_is_dirty(unsigned node) {
    for (size_t i = 0; i < disk.name_count; i++) {
        if (names[i].folder == node && is_unsynced(&names[i]))
            return true;
    }
    return nodes[node].cached.data != nodes[node].synced.data;
}

/* Folder 0 stands for all. */
static void sync_names(unsigned folder) {
    size_t kept = 0;
    for (size_t i = 0; i < disk.name_count; i++) {
        disk_name name = names[i];
        if (folder == 0 || name.folder == folder)
            name.synced = name.between = name.cached;
        if (name.cached || name.synced || name.between)
            names[kept++] = name;
    }
    disk.name_count = kept;
}

void disk_sync(unsigned node) {
    disk_node *file = &nodes[node];
    if (file->is_folder)
        sync_names(node);
    else if (file->lost_its_pages)
        file->synced = (sv_view){pool_copy(file->synced, file->cached.size), file->cached.size};
    else
        file->synced = file->cached;
}

void disk_sync_all(void) {
    sync_names(0);
    for (size_t i = DISK_ROOT; i < disk.node_count; i++)
        nodes[i].synced = nodes[i].cached;
}

static sv_view tear(const disk_node *file, uint64_t *seed) {
    size_t sizes[] = {file->synced.size, file->cached.size, file->cached.size,
                      random_below(seed, file->cached.size + 1)};
    size_t size = sizes[random_below(seed, SV_COUNT_OF(sizes))];
    uint8_t *bytes = pool_copy(file->synced, size);
    size_t end = SV_MIN(size, file->cached.size);
    for (size_t at = 0; at < end; at += SECTOR_BYTES) {
        size_t count = SV_MIN(end - at, SECTOR_BYTES);
        if (at + count <= file->synced.size && !memcmp(bytes + at, file->cached.data + at, count))
            continue;
        uint64_t fate = random_below(seed, 4);
        if (fate == 0)
            random_bytes(seed, bytes + at, count);
        if (fate != 1)
            memcpy(bytes + at, file->cached.data + at, fate ? count : random_below(seed, count));
    }
    return (sv_view){bytes, size};
}

void disk_cut_power(uint64_t *seed) {
    /* Some cuts lose nearly everything and others nearly nothing, so that a fault which needs many
     * things to go one way, and one thing the other, is still found. */
    uint64_t kept_in_8 = 1 + 3 * random_below(seed, 3);
    for (disk_node *file = nodes + DISK_ROOT; file < nodes + disk.node_count; file++) {
        if (file->lost_its_pages)
            file->cached = file->synced;
        else if (file->cached.data != file->synced.data && random_below(seed, 8) >= kept_in_8)
            file->cached = random_below(seed, 2) ? file->synced : tear(file, seed);
        file->lost_its_pages = false;
    }
    for (disk_name *name = names; name < names + disk.name_count; name++) {
        if (is_unsynced(name) && random_below(seed, 8) >= kept_in_8)
            name->cached = random_below(seed, 2) ? name->synced : name->between;
    }
    disk_sync_all();
}
