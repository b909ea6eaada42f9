#include "store/parity/scrub.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "store/crew.h"
#include "store/pack.h"
#include "store/parity/row.h"

typedef struct scrubber {
    sv_crew crew;
    sv_scrub *scrub;
    const sv_layer_file *file;
    SV_ARRAY(const sv_row *) rows;
    atomic_size_t next;
} scrubber;

static void blame(sv_scrub *scrub, uint32_t stripe, const char *what, uint64_t offset) {
    sv_stripe_fault *fault = &scrub->faults[stripe];
    if (!fault->cause[0])
        (void)snprintf(fault->cause, sizeof fault->cause, "%s %" PRIu64, what, offset);
}

static void note_lost(sv_scrub *scrub, sv_parity parity, sv_stripe_set lost) {
    scrub->is_beyond_parity |= (uint32_t)__builtin_popcountll(lost) > parity.spare;
}

static sv_status check_sizes(sv_store *store, const sv_stripes *stripes, sv_scrub *scrub) {
    sv_stripe_set lost = 0;
    for (uint32_t i = 0; i < sv_stripe_count(stripes); i++) {
        sv_stripe_fault *fault = &scrub->faults[i];
        sv_file_info info;
        fault->file = sv_stripe_name(&stripes->pack, i);
        sv_status status = store->backend->stat(store->backend, fault->file.text, &info);
        if (status == SV_ERR_NOT_FOUND || status == SV_ERR_CORRUPT)
            (void)snprintf(fault->cause, sizeof fault->cause, "the stripe is missing");
        else if (status != SV_OK)
            return status;
        else if (info.size < stripes->stripe_bytes)
            blame(scrub, i, "the stripe is cut short at", info.size);
        lost |= fault->cause[0] ? SV_STRIPE(i) : 0;
    }
    note_lost(scrub, stripes->parity, lost);
    return SV_OK;
}

static sv_status check_row(scrubber *s, sv_row_reader *reader, const sv_row *row) {
    const sv_stripes *stripes = &s->file->stripes;
    SV_TRY(sv_row_read(reader, s->file, row));
    if (reader->unreadable)
        SV_TRY(sv_row_read(reader, s->file, row));
    if (reader->may_pass)
        return sv_failure_raise(&reader->failure);
    (void)pthread_mutex_lock(&s->crew.lock);
    for (uint32_t i = 0; i < sv_stripe_count(stripes); i++) {
        if (reader->lost & SV_STRIPE(i))
            blame(s->scrub, i,
                  reader->unreadable & SV_STRIPE(i) ? "unreadable bytes in the unit at"
                                                    : "checksum mismatch in the unit at",
                  row->stripe_offset);
    }
    note_lost(s->scrub, stripes->parity, reader->lost);
    (void)pthread_mutex_unlock(&s->crew.lock);
    return SV_OK;
}

static sv_status work(sv_crew *crew) {
    scrubber *s = crew->context;
    sv_row_reader reader = {.inner = crew->store->parity_layer->inner};
    sv_status status = SV_OK;
    for (uint64_t bytes = 0; status == SV_OK && sv_crew_advance(crew, bytes);) {
        size_t index = atomic_fetch_add(&s->next, 1);
        if (index >= s->rows.count)
            break;
        bytes = (uint64_t)s->rows.items[index]->unit_bytes * sv_stripe_count(&s->file->stripes);
        status = check_row(s, &reader, s->rows.items[index]);
    }
    sv_row_reader_free(&reader);
    return status;
}

static sv_status check_rows(sv_store *store, const sv_layer_file *file, sv_scrub *scrub) {
    scrubber s = {
        .crew = {SV_CREW_INIT, .store = store, .work = work, .context = &s}, scrub, file, {0}, 0};
    sv_status status = SV_OK;
    for (size_t i = 0; i < file->stripes.rows.count && status == SV_OK; i++) {
        const sv_row *row = &file->stripes.rows.items[i];
        if (!scrub->wants_row(scrub->context))
            continue;
        s.crew.total_bytes += (uint64_t)row->unit_bytes * sv_stripe_count(&file->stripes);
        status = SV_PUSH(&s.rows, row);
    }
    if (status == SV_OK && s.rows.count > 0)
        status = sv_crew_run(&s.crew);
    scrub->read_bytes = s.crew.total_bytes;
    free(s.rows.items);
    return status;
}

sv_status sv_scrub_pack(sv_store *store, const sv_nonce *pack, sv_scrub *scrub) {
    sv_stripes stripes = {0};
    sv_file *file = NULL;
    sv_status status = sv_stripes_read(store, pack, scrub->watcher, &stripes);
    if (status == SV_ERR_NOT_FOUND || status == SV_ERR_CORRUPT) {
        free(stripes.rows.items);
        return SV_OK;
    }
    if (status == SV_OK)
        status = check_sizes(store, &stripes, scrub);
    free(stripes.rows.items);
    if (status == SV_OK)
        status = store->backend->open(store->backend, sv_pack_name(pack).text, &file);
    if (status == SV_OK) {
        status = check_rows(store, (const sv_layer_file *)file, scrub);
        store->backend->close(store->backend, file);
    }
    sv_failure failure = {0};
    sv_failure_keep(&failure, status);
    bool exists;
    SV_TRY(sv_twins_exist(store, sv_pack_file_name(pack, SV_STRIPES_SUFFIX).text, &exists));
    if (!exists)
        memset(scrub->faults, 0, sizeof scrub->faults);
    return exists || status == SV_ERR_CANCELLED ? sv_failure_raise(&failure) : SV_OK;
}
