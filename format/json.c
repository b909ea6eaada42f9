#include "format/json.h"

#include <errno.h>
#include <stdarg.h>

typedef struct feed {
    sv_view left;
    bool starved;
} feed;

/* Without memory Jansson reports a syntax error, or drops a character and goes on. Only errno
 * tells, and the next number would clear it, so it is looked at before each byte. */
static size_t feed_byte(void *out, size_t room, void *context) {
    (void)room;
    feed *in = context;
    in->starved |= errno == ENOMEM;
    if (in->starved || in->left.size == 0)
        return 0;
    *(uint8_t *)out = *in->left.data++;
    in->left.size--;
    return 1;
}

sv_status sv_json_parse(sv_view text, size_t flags, json_t **root) {
    feed in = {.left = text};
    errno = 0;
    *root = json_load_callback(feed_byte, &in, flags, NULL);
    if (!in.starved && errno != ENOMEM)
        return SV_OK;
    json_decref(*root);
    *root = NULL;
    return sv_fail_memory();
}

sv_status sv_json_unpack(json_t *value, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    errno = 0;
    int result = json_vunpack_ex(value, NULL, 0, format, arguments);
    va_end(arguments);
    return result == 0       ? SV_OK
           : errno == ENOMEM ? sv_fail_memory()
                             : sv_fail(SV_ERR_CORRUPT, "malformed log entry");
}
