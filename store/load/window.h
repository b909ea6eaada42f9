/* Memory that other ranks on the same machine can read. It has no name in any file system, so
 * nothing is left behind, and the size of /dev/shm does not matter. */
#ifndef SV_STORE_LOAD_WINDOW_H
#define SV_STORE_LOAD_WINDOW_H

#include "store/handle.h"

/* Tells another process how to find a window. A `process` of 0 means that there is none. */
typedef struct sv_window_address {
    int32_t process, descriptor;
    sv_nonce nonce;
} sv_window_address;

typedef struct sv_window {
    sv_window_address address;
    sv_pages pages;
} sv_window;

/* Tests set this to act as ranks on separate machines. */
extern bool sv_windows_are_off;

/* These two leave their result empty where they fail, since messages will do as well. */
void sv_window_open(sv_window *window, size_t size);
void sv_window_view(const sv_window_address *address, size_t size, sv_pages *view);
/* Views stay valid. */
void sv_window_close(sv_window *window);

#endif
