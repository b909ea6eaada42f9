/* Failing, the page cache, scratch files and this process's memory. */
#ifndef SV_BENCH_HOST_H
#define SV_BENCH_HOST_H

#include <stepvault/core.h>

/* These end the benchmark with a message. `require` adds errno's text. */
void require(bool condition, const char *action);
void require_ok(sv_status status);
_Noreturn void give_up(const char *message);

/* Makes a new folder inside `parent` the working directory, and removes it at exit. */
void scratch_enter(const char *parent);
void remove_tree(const char *path);
/* Drops every file under `path` from the page cache. */
void evict_tree(const char *path);
/* The sum of the sizes of the files under `path`. */
uint64_t tree_bytes(const char *path);
/* Finishes the write-back and discards that earlier work left, so the next timing has the disk. */
void settle_disk(void);
/* A virtual machine may hand idle memory back to its host, which slows the page cache's growth. */
void warm_free_memory(uint64_t bytes);

uint64_t resident_bytes(void);
void reset_peak_resident(void);
uint64_t peak_resident_bytes(void);

#endif
