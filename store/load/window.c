#include "store/load/window.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "format/text.h"

enum { NAME_BYTES = 2 * sizeof(sv_nonce) + 1, PATH_BYTES = 96 };

bool sv_windows_are_off;

static void map(int descriptor, size_t size, int protection, sv_pages *pages) {
    void *data = mmap(NULL, size, protection, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED)
        return;
    (void)madvise(data, size, MADV_DONTFORK);
    *pages = (sv_pages){data, size};
}

void sv_window_open(sv_window *window, size_t size) {
    *window = (sv_window){0};
    sv_nonce nonce;
    struct rlimit files; /* growing past this limit would raise a signal */
    if (sv_windows_are_off || getrlimit(RLIMIT_FSIZE, &files) != 0 || files.rlim_cur < size ||
        sv_nonce_new(&nonce) != SV_OK)
        return;
    char name[NAME_BYTES];
    sv_hex_encode(nonce.bytes, sizeof nonce.bytes, name);
    int descriptor = memfd_create(name, MFD_CLOEXEC);
    if (descriptor < 0)
        return;
    if (ftruncate(descriptor, (off_t)size) == 0)
        map(descriptor, size, PROT_READ | PROT_WRITE, &window->pages);
    if (window->pages.data)
        window->address = (sv_window_address){getpid(), descriptor, nonce};
    else
        (void)close(descriptor);
}

void sv_window_view(const sv_window_address *address, size_t size, sv_pages *view) {
    *view = (sv_pages){0};
    char name[NAME_BYTES];
    char path[PATH_BYTES];
    char target[PATH_BYTES] = {0};
    sv_hex_encode(address->nonce.bytes, sizeof address->nonce.bytes, name);
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", address->process, address->descriptor);
    /* On another machine, those numbers mean something else, which must not be opened. */
    if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, name))
        return;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    map(descriptor, size, PROT_READ, view);
    (void)close(descriptor);
}

void sv_window_close(sv_window *window) {
    if (window->pages.data)
        (void)close(window->address.descriptor);
    sv_pages_unmap(&window->pages);
}
