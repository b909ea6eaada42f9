/* The contents of a file system in memory: what programs see, and what of that is on the platter.
 * Only fsync promises anything. There is one disk, and its callers take turns. */
#ifndef SV_TESTS_SIMULATED_DISK_H
#define SV_TESTS_SIMULATED_DISK_H

#include "format/memory.h"

/* Node 0 stands for none. */
enum { DISK_ROOT = 1, DISK_MOST_NODES = 1024 };

/* Bytes are never changed in place, so images can share them. */
typedef struct disk_node {
    bool is_folder;
    bool lost_its_pages; /* a failed fsync marked them clean */
    int64_t modified_ms;
    sv_view cached, synced;
} disk_node;

typedef struct disk_name {
    const char *text;
    uint16_t length, folder;
    /* Where it leads now, as of the folder's last fsync, and at some time in between. */
    uint16_t cached, synced, between;
} disk_name;

typedef struct disk_image {
    disk_node *nodes;
    disk_name *names;
    size_t node_count, name_count;
    int64_t clock_ms;
} disk_image;

extern disk_image disk;

/* Leaves an empty root folder, and ends the life of all images. */
void disk_format(void);
disk_image disk_snapshot(void);
void disk_restore(const disk_image *image);
/* Frees the images and bytes that were made after the mark. The disk must then be restored. */
size_t disk_mark(void);
void disk_release(size_t mark);

/* Keeps, drops or tears each unsynced sector, size and name, each without regard to the others. */
void disk_cut_power(uint64_t *seed);
void disk_sync_all(void);

unsigned disk_new_node(bool is_folder);
/* Returns the name, which may lead nowhere, or NULL. */
disk_name *disk_find(unsigned folder, const char *text, size_t length);
void disk_set_name(unsigned folder, const char *text, unsigned node);
void disk_write(unsigned file, const void *data, size_t size, uint64_t offset);
void disk_resize(unsigned file, size_t size);
bool disk_is_dirty(unsigned node);
void disk_sync(unsigned node);

#endif
