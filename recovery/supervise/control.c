#include "recovery/supervise/control.h"

#include <jansson.h>
#include <string.h>

#define HEARTBEAT SV_CONTROL_FOLDER "heartbeat"
#define HEARTBEAT_FIELDS "{sI sI sb si sI sF sF}"

enum { MOST_HEARTBEAT_BYTES = 1024, DIRECTORY_POLL_MS = 200, BUCKET_POLL_MS = 1000 };

static const char *const switch_names[] = {SV_CONTROL_FOLDER "save", SV_CONTROL_FOLDER "stop",
                                           SV_CONTROL_FOLDER "kill"};

sv_status sv_heartbeat_write(sv_store *store, const sv_heartbeat *beat) {
    char text[MOST_HEARTBEAT_BYTES];
    json_t *object = json_pack("{sI sI sb si sI sf sf}", "serial", (json_int_t)beat->serial, "step",
                               (json_int_t)beat->step, "stopping", beat->stopping, "divergence",
                               (int)beat->divergence, "onset", (json_int_t)beat->onset, "step_s",
                               beat->step_s, "save_s", beat->save_s);
    size_t size = json_dumpb(object, text, sizeof text - 1, JSON_REAL_PRECISION(6));
    json_decref(object);
    if (size == 0 || size >= sizeof text)
        return sv_fail_memory();
    text[size++] = '\n';
    sv_object file = {HEARTBEAT, {(const uint8_t *)text, size}};
    return store->backend->put(store->backend, &file, 1, SV_PUT_REPLACE);
}

static sv_status decode(sv_view text, sv_heartbeat *beat) {
    json_int_t serial, step, onset;
    int stopping, divergence;
    double step_s, save_s;
    json_t *object = json_loadb((const char *)text.data, text.size, 0, NULL);
    int failed = json_unpack(object, HEARTBEAT_FIELDS, "serial", &serial, "step", &step, "stopping",
                             &stopping, "divergence", &divergence, "onset", &onset, "step_s",
                             &step_s, "save_s", &save_s);
    json_decref(object);
    if (failed || !sv_divergence_name((sv_divergence)divergence) || onset < 0 || onset > step ||
        step > INT64_MAX / 4)
        return sv_fail(SV_ERR_CORRUPT, HEARTBEAT " is not a heartbeat");
    *beat = (sv_heartbeat){serial, step, stopping, divergence, onset, step_s, save_s};
    return SV_OK;
}

sv_status sv_heartbeat_read(sv_store *store, sv_heartbeat *beat) {
    sv_buffer text = {0};
    *beat = (sv_heartbeat){0};
    sv_status status = store->backend->get(store->backend, HEARTBEAT, MOST_HEARTBEAT_BYTES, &text);
    if (status == SV_OK)
        status = decode(sv_buffer_view(&text), beat);
    sv_buffer_free(&text);
    return status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

sv_status sv_heartbeat_remove(sv_store *store) {
    return store->backend->remove(store->backend, HEARTBEAT);
}

sv_status sv_switch_get(sv_store *store, sv_switch which, bool *on) {
    sv_file_info info;
    sv_status status = store->backend->stat(store->backend, switch_names[which], &info);
    *on = status == SV_OK;
    return status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

sv_status sv_switch_set(sv_store *store, sv_switch which, bool on) {
    SV_TRY(sv_store_usable(store));
    if ((size_t)which >= SV_COUNT_OF(switch_names))
        return sv_fail(SV_ERR_INVALID, "there is no switch %d", (int)which);
    if (!on)
        return store->backend->remove(store->backend, switch_names[which]);
    sv_object file = {switch_names[which], {(const uint8_t *)"\n", 1}};
    return store->backend->put(store->backend, &file, 1, SV_PUT_REPLACE);
}

int64_t sv_control_poll_ms(const sv_store *store) {
    return strstr(store->location, "://") ? BUCKET_POLL_MS : DIRECTORY_POLL_MS;
}
