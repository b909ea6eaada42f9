#include "support/host.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/pages.h"

#define SETTLE_US 100000

static char *scratch;
static uint64_t counted_bytes;

void give_up(const char *message) {
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
    exit(1);
}

void require(bool condition, const char *action) {
    if (condition)
        return;
    char message[256];
    snprintf(message, sizeof(message), "cannot %s: %s", action, strerror(errno));
    give_up(message);
}

void require_ok(sv_status status) {
    if (status != SV_OK)
        give_up(sv_error_message());
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

void remove_tree(const char *path) {
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        perror(path);
}

static void remove_scratch(void) {
    remove_tree(scratch);
    free(scratch);
}

void scratch_enter(const char *parent) {
    char name[] = "stepvault-bench-XXXXXX";
    require(chdir(parent) == 0 && mkdtemp(name) && chdir(name) == 0, "make a scratch folder");
    scratch = getcwd(NULL, 0);
    require(scratch && atexit(remove_scratch) == 0, "remember the scratch folder");
}

static int evict_file(const char *path, const struct stat *info, int kind) {
    (void)info;
    if (kind != FTW_F)
        return 0;
    int file = open(path, O_RDONLY);
    if (file < 0)
        return -1;
    errno = posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    return errno ? -1 : close(file);
}

void evict_tree(const char *path) {
    require(ftw(path, evict_file, 16) == 0, "evict files from the page cache");
}

static int count_file(const char *path, const struct stat *info, int kind) {
    (void)path;
    counted_bytes += kind == FTW_F ? (uint64_t)info->st_size : 0;
    return 0;
}

uint64_t tree_bytes(const char *path) {
    counted_bytes = 0;
    require(ftw(path, count_file, 16) == 0, "measure a folder");
    return counted_bytes;
}

void settle_disk(void) {
    int folder = open(".", O_RDONLY);
    require(folder >= 0 && syncfs(folder) == 0 && close(folder) == 0, "sync the file system");
    usleep(SETTLE_US);
}

void warm_free_memory(uint64_t bytes) {
    sv_pages pages = {0};
    require_ok(sv_pages_reserve(&pages, bytes));
    memset(pages.data, 1, bytes);
    sv_pages_unmap(&pages);
}

static uint64_t status_bytes(const char *field) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        give_up("cannot read /proc/self/status");
    char line[256];
    uint64_t kibibytes = 0;
    while (fgets(line, sizeof(line), status))
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtoull(line + strlen(field), NULL, 10);
    fclose(status);
    return kibibytes * 1024;
}

uint64_t resident_bytes(void) {
    return status_bytes("VmRSS:");
}

void reset_peak_resident(void) {
    int file = open("/proc/self/clear_refs", O_WRONLY);
    require(file >= 0 && write(file, "5", 1) == 1 && close(file) == 0, "reset the memory peak");
}

uint64_t peak_resident_bytes(void) {
    return status_bytes("VmHWM:");
}
