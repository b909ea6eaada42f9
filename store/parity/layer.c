#include <stdio.h>
#include <string.h>

#include "store/pack.h"
#include "store/parity/file.h"

static const sv_watcher silent = {0};

static sv_parity_layer *layer_of(sv_backend *backend) {
    return (sv_parity_layer *)backend;
}

static sv_backend *inner_of(sv_backend *backend) {
    return layer_of(backend)->inner;
}

sv_parity sv_parity_in_force(const sv_store *store) {
    return atomic_load(&store->parity_layer->parity);
}

void sv_parity_adopt(sv_store *store, sv_parity parity) {
    atomic_store(&store->parity_layer->parity, parity);
}

uint32_t sv_file_width(const sv_file *file) {
    const sv_layer_file *self = (const sv_layer_file *)file;
    return self->plain ? 1 : sv_stripe_count(&self->stripes);
}

uint64_t sv_file_stored_bytes(const sv_file *file, uint64_t size) {
    const sv_layer_file *self = (const sv_layer_file *)file;
    return self->plain ? size
                       : sv_file_width(file) * self->stripes.stripe_bytes + 2 * self->list_bytes;
}

sv_file_name sv_stripe_name(const sv_nonce *pack, uint32_t index) {
    char suffix[24];
    (void)snprintf(suffix, sizeof suffix, ".%u" SV_PACK_SUFFIX, index);
    return sv_pack_file_name(pack, suffix);
}

typedef struct wanted_stripes {
    const sv_nonce *pack;
    sv_stripes *stripes;
} wanted_stripes;

static sv_status check_stripes(void *context, sv_view bytes) {
    const wanted_stripes *wanted = context;
    SV_TRY(sv_stripes_decode(bytes, wanted->stripes));
    if (memcmp(&wanted->stripes->pack, wanted->pack, sizeof(sv_nonce)) != 0)
        return sv_fail(SV_ERR_CORRUPT, "it lists the stripes of another pack");
    return SV_OK;
}

sv_status sv_stripes_read(sv_store *store, const sv_nonce *pack, const sv_watcher *watcher,
                          sv_stripes *stripes) {
    sv_file_name name = sv_pack_file_name(pack, SV_STRIPES_SUFFIX);
    bool exists;
    SV_TRY(sv_twins_exist(store, name.text, &exists));
    if (!exists)
        return sv_fail(SV_ERR_NOT_FOUND, "%s is missing", sv_pack_name(pack).text);
    sv_buffer bytes = {0};
    wanted_stripes wanted = {pack, stripes};
    sv_twins twins = {name.text, SV_MAX_STRIPES_FILE_BYTES, check_stripes, &wanted};
    sv_status status = sv_twins_read(store, &twins, watcher, &bytes);
    sv_buffer_free(&bytes);
    return status;
}

static sv_status layer_put(sv_backend *backend, const sv_object *objects, size_t count,
                           sv_put_mode mode) {
    return inner_of(backend)->put(inner_of(backend), objects, count, mode);
}

static sv_status layer_get(sv_backend *backend, const char *name, size_t limit, sv_buffer *out) {
    return inner_of(backend)->get(inner_of(backend), name, limit, out);
}

static sv_status layer_list(sv_backend *backend, const char *folder, sv_listing *listing) {
    return inner_of(backend)->list(inner_of(backend), folder, listing);
}

static sv_status layer_settle(sv_backend *backend, const char *name) {
    return sv_backend_settle(inner_of(backend), name);
}

/* A pack that has lost more stripes than it can spare counts as empty. */
static sv_status stat_stripes(sv_backend *inner, const sv_stripes *stripes, sv_file_info *info) {
    uint32_t whole = 0;
    *info = (sv_file_info){0};
    for (uint32_t i = 0; i < sv_stripe_count(stripes); i++) {
        sv_file_info one = {0};
        sv_status status = inner->stat(inner, sv_stripe_name(&stripes->pack, i).text, &one);
        if (status == SV_ERR_NO_MEMORY)
            return status;
        if (status != SV_OK && status != SV_ERR_NOT_FOUND && status != SV_ERR_CORRUPT &&
            i - whole >= stripes->parity.spare)
            return status;
        whole += status == SV_OK && one.size >= stripes->stripe_bytes;
        info->modified_ms = SV_MAX(info->modified_ms, one.modified_ms);
    }
    if (whole >= stripes->parity.data) {
        info->size = stripes->size;
        info->spare_count = whole - stripes->parity.data;
    }
    return SV_OK;
}

static sv_status layer_stat(sv_backend *backend, const char *name, sv_file_info *info) {
    sv_nonce pack;
    sv_status status = inner_of(backend)->stat(inner_of(backend), name, info);
    info->spare_count = 0;
    if (status != SV_ERR_NOT_FOUND || !sv_pack_name_parse(name, &pack))
        return status;
    sv_stripes stripes = {0};
    status = sv_stripes_read(layer_of(backend)->store, &pack, &silent, &stripes);
    if (status == SV_OK)
        status = stat_stripes(inner_of(backend), &stripes, info);
    free(stripes.rows.items);
    return status;
}

/* The list goes first, durably: without it the pack is gone, and its stripes are leftovers. */
static sv_status remove_stripes(sv_backend *inner, const sv_stripes *stripes) {
    sv_file_name list = sv_pack_file_name(&stripes->pack, SV_STRIPES_SUFFIX);
    SV_TRY(inner->remove(inner, list.text));
    SV_TRY(inner->remove(inner, sv_twin_name(list.text).text));
    SV_TRY(sv_backend_settle(inner, list.text));
    for (uint32_t i = 0; i < sv_stripe_count(stripes); i++)
        SV_TRY(inner->remove(inner, sv_stripe_name(&stripes->pack, i).text));
    return SV_OK;
}

static sv_status layer_remove(sv_backend *backend, const char *name) {
    sv_nonce pack;
    SV_TRY(inner_of(backend)->remove(inner_of(backend), name));
    if (!sv_pack_name_parse(name, &pack))
        return SV_OK;
    sv_stripes stripes = {0};
    sv_status status = sv_stripes_read(layer_of(backend)->store, &pack, &silent, &stripes);
    free(stripes.rows.items);
    if (status == SV_ERR_CORRUPT)
        stripes = (sv_stripes){pack, .parity = {SV_MAX_DATA_STRIPES, SV_MAX_PARITY_STRIPES}};
    if (status == SV_OK || status == SV_ERR_CORRUPT)
        return remove_stripes(inner_of(backend), &stripes);
    return status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

static void layer_close(sv_backend *backend, sv_file *file) {
    sv_layer_file *self = (sv_layer_file *)file;
    sv_backend *inner = inner_of(backend);
    if (!self)
        return;
    if (self->plain)
        inner->close(inner, self->plain);
    for (uint32_t i = 0; i < SV_MOST_STRIPES; i++) {
        if (self->files[i])
            inner->close(inner, self->files[i]);
    }
    if (self->is_unfinished) {
        sv_failure cause = {0};
        sv_failure_keep(&cause, SV_ERR_IO);
        (void)remove_stripes(inner, &self->stripes);
        (void)sv_failure_raise(&cause);
    }
    free(self->stripes.rows.items);
    free(self);
}

static sv_status hand_over(sv_backend *backend, sv_layer_file *self, sv_status status,
                           sv_file **file) {
    if (status == SV_OK)
        *file = (sv_file *)self;
    else
        layer_close(backend, (sv_file *)self);
    return status;
}

static sv_status create_stripes(sv_backend *inner, sv_layer_file *self, uint64_t size_bound) {
    /* Every write pads each stripe by under 4 KiB, and few writes are under a megabyte. */
    uint64_t padding = size_bound / 256 + (16 << 20);
    uint64_t bound = SV_MIN(size_bound, size_bound / self->stripes.parity.data + padding);
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->is_unfinished = true;
    for (uint32_t i = 0; i < sv_stripe_count(&self->stripes); i++)
        SV_TRY(inner->create(inner, sv_stripe_name(&self->stripes.pack, i).text,
                             sv_round_up(bound, SV_IO_ALIGNMENT), &self->files[i]));
    return SV_OK;
}

static sv_status layer_create(sv_backend *backend, const char *name, uint64_t size_bound,
                              sv_file **file) {
    sv_backend *inner = inner_of(backend);
    sv_layer_file *self = calloc(1, sizeof *self);
    if (!self)
        return sv_fail_memory();
    self->stripes.parity = atomic_load(&layer_of(backend)->parity);
    sv_status status = self->stripes.parity.spare && sv_pack_name_parse(name, &self->stripes.pack)
                           ? create_stripes(inner, self, size_bound)
                           : inner->create(inner, name, size_bound, &self->plain);
    return hand_over(backend, self, status, file);
}

static sv_status layer_seal(sv_backend *backend, sv_file *file, uint64_t size) {
    sv_layer_file *self = (sv_layer_file *)file;
    sv_backend *inner = inner_of(backend);
    if (self->plain)
        return inner->seal(inner, self->plain, size);
    for (uint32_t i = 0; i < sv_stripe_count(&self->stripes); i++)
        SV_TRY(inner->seal(inner, self->files[i], self->stripes.stripe_bytes));
    self->stripes.size = size;
    sv_buffer list = {0};
    sv_status status = sv_stripes_encode(&self->stripes, &list);
    if (status == SV_OK)
        status = sv_twins_write(layer_of(backend)->store,
                                sv_pack_file_name(&self->stripes.pack, SV_STRIPES_SUFFIX).text,
                                sv_buffer_view(&list), SV_PUT_FRESH);
    self->list_bytes = list.size;
    self->is_unfinished = status != SV_OK;
    sv_buffer_free(&list);
    return status;
}

static sv_status open_stripes(sv_parity_layer *layer, const sv_nonce *pack, sv_layer_file *self) {
    SV_TRY(sv_stripes_read(layer->store, pack, &silent, &self->stripes));
    for (uint32_t i = 0, lost = 0; i < sv_stripe_count(&self->stripes); i++) {
        sv_status status =
            layer->inner->open(layer->inner, sv_stripe_name(pack, i).text, &self->files[i]);
        if (status == SV_OK)
            continue;
        self->files[i] = NULL;
        bool may_pass = status != SV_ERR_NOT_FOUND && status != SV_ERR_CORRUPT;
        sv_failure_keep(&self->unreachable, may_pass ? status : SV_OK);
        if (status == SV_ERR_NO_MEMORY || (++lost > self->stripes.parity.spare && may_pass))
            return status;
    }
    return SV_OK;
}

static sv_status layer_open(sv_backend *backend, const char *name, sv_file **file) {
    sv_layer_file *self = calloc(1, sizeof *self);
    if (!self)
        return sv_fail_memory();
    sv_nonce pack;
    sv_status status = inner_of(backend)->open(inner_of(backend), name, &self->plain);
    if (status != SV_OK)
        self->plain = NULL;
    if (status == SV_ERR_NOT_FOUND && sv_pack_name_parse(name, &pack))
        status = open_stripes(layer_of(backend), &pack, self);
    return hand_over(backend, self, status, file);
}

static void layer_free(sv_backend *backend) {
    inner_of(backend)->free(inner_of(backend));
    free(backend);
}

sv_status sv_parity_layer_add(sv_store *store) {
    sv_parity_layer *layer = calloc(1, sizeof *layer);
    if (!layer)
        return sv_fail_memory();
    layer->inner = store->backend;
    layer->store = store;
    layer->base = (sv_backend){.engine = store->backend->engine,
                               .put = layer_put,
                               .get = layer_get,
                               .stat = layer_stat,
                               .list = layer_list,
                               .settle = layer_settle,
                               .remove = layer_remove,
                               .create = layer_create,
                               .seal = layer_seal,
                               .open = layer_open,
                               .close = layer_close,
                               .new_queue = sv_layer_new_queue,
                               .free = layer_free};
    store->parity_layer = layer;
    store->backend = &layer->base;
    return SV_OK;
}
