#include "support/mending.h"

#include <stdio.h>
#include <unistd.h>

#include "store/log.h"

sv_store *store_with_steps(const char *folder, const char *name, sv_parity parity, int64_t count,
                           char path[256]) {
    sv_store *store;
    (void)snprintf(path, 256, "%s/%s", folder, name);
    assert_ok(open_store(path, NULL, NULL, &store));
    if (parity.spare > 0)
        assert_ok(sv_parity_set(store, parity));
    for (int64_t step = 1; step <= count; step++)
        assert_ok(model_save(store, NULL, step));
    return store;
}

void assert_loads(sv_store *store, const char *ref, int64_t step) {
    int64_t loaded;
    assert_ok(model_load(store, NULL, ref, &loaded));
    assert_int_equal(loaded, step);
}

const char *entry_path(const char *location, uint64_t sequence, bool twin) {
    static char path[512];
    (void)snprintf(path, sizeof path, "%s/%s%s", location, sv_log_name(sequence).text,
                   twin ? SV_TWIN_SUFFIX : "");
    return path;
}

void remove_entry(const char *location, uint64_t sequence) {
    assert_int_equal(unlink(entry_path(location, sequence, false)), 0);
    assert_int_equal(unlink(entry_path(location, sequence, true)), 0);
}
