/* One tensor's hash cannot be split, so each thread takes tensors of its own. Threads take turns to
 * read, which is parallel in itself, and hash while the others read. */
#include "recovery/convert/digest.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "format/text.h"
#include "recovery/convert/window.h"
#include "store/crew.h"

#define WINDOW_BYTES ((size_t)16 << 20)
#define MAX_THREADS 8

typedef struct job {
    sv_checkpoint *checkpoint;
    const sv_item *items;
    size_t count;
    sv_digest *digests;
    pthread_mutex_t lock; /* over reading, and the fields below */
    size_t claimed_count;
    sv_read_progress progress;
    sv_failure failure;
} job;

typedef struct worker {
    job *job;
    sv_window_reader reader;
    EVP_MD_CTX *hash;
    sv_pages window;
    sv_view unhashed;
} worker;

static sv_status hash_status(int succeeded) {
    return succeeded ? SV_OK : sv_fail(SV_ERR_NO_MEMORY, "OpenSSL could not compute SHA-256");
}

static sv_status read_window(worker *self) {
    job *shared = self->job;
    self->unhashed.data = self->window.data;
    pthread_mutex_lock(&shared->lock);
    sv_status status = sv_failure_raise(&shared->failure);
    if (status == SV_OK)
        status =
            sv_window_read(&self->reader, self->window.data, WINDOW_BYTES, &self->unhashed.size);
    if (status == SV_OK)
        status = sv_read_advance(&shared->progress, self->unhashed.size);
    pthread_mutex_unlock(&shared->lock);
    return status;
}

static sv_status hash_item(worker *self, size_t index) {
    SV_TRY(hash_status(EVP_DigestInit_ex(self->hash, EVP_sha256(), NULL)));
    for (uint64_t left = sv_item_bytes(&self->job->items[index]); left > 0;) {
        if (self->unhashed.size == 0)
            SV_TRY(read_window(self));
        size_t size = SV_MIN(left, self->unhashed.size);
        SV_TRY(hash_status(EVP_DigestUpdate(self->hash, self->unhashed.data, size)));
        self->unhashed.data += size;
        self->unhashed.size -= size;
        left -= size;
    }
    return hash_status(EVP_DigestFinal_ex(self->hash, self->job->digests[index].bytes, NULL));
}

static sv_status hash_batches(worker *self) {
    job *shared = self->job;
    SV_TRY(sv_pages_reserve(&self->window, WINDOW_BYTES));
    for (;;) {
        pthread_mutex_lock(&shared->lock);
        size_t first = shared->claimed_count;
        size_t count = sv_items_fitting(shared->items + first, shared->count - first, WINDOW_BYTES);
        shared->claimed_count += count;
        pthread_mutex_unlock(&shared->lock);
        if (count == 0)
            return SV_OK;
        sv_window_start(&self->reader, shared->items + first, count);
        for (size_t i = first; i < first + count; i++)
            SV_TRY(hash_item(self, i));
    }
}

static void *work(void *argument) {
    job *shared = argument;
    worker self = {
        .job = shared, .reader.checkpoint = shared->checkpoint, .hash = EVP_MD_CTX_new()};
    sv_status status = self.hash ? hash_batches(&self) : sv_fail_memory();
    pthread_mutex_lock(&shared->lock);
    sv_failure_keep(&shared->failure, status);
    pthread_mutex_unlock(&shared->lock);
    sv_window_reader_free(&self.reader);
    EVP_MD_CTX_free(self.hash);
    sv_pages_unmap(&self.window);
    return NULL;
}

static void *assist(void *argument) {
    sv_thread_is_ours();
    return work(argument);
}

static size_t thread_count(const job *shared) {
    cpu_set_t cpus;
    size_t cpu_count =
        sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : MAX_THREADS;
    size_t useful = SV_MIN(shared->count, 1 + shared->progress.total_bytes / WINDOW_BYTES);
    /* One more than the CPUs, since one is always waiting for the disk. */
    return SV_MIN(SV_MIN(cpu_count + 1, MAX_THREADS), useful);
}

sv_status sv_digest_items(sv_checkpoint *checkpoint, const sv_item *items, size_t count,
                          const sv_read_options *options, sv_digest *digests) {
    job shared = {.checkpoint = checkpoint,
                  .items = items,
                  .count = count,
                  .digests = digests,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .progress = {.options = options, .total_bytes = sv_items_bytes(items, count)}};
    pthread_t threads[MAX_THREADS];
    size_t wanted = thread_count(&shared), started = 0;
    while (started + 1 < wanted && sv_thread_start(&threads[started], assist, &shared) == SV_OK)
        started++;
    work(&shared);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return sv_failure_raise(&shared.failure);
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(const sv_item *const *)a)->name, (*(const sv_item *const *)b)->name);
}

/* Reads in the checkpoint's order, which depends on the layout, and reports in one that does not.
 */
static sv_status digest_selection(sv_checkpoint *checkpoint, const sv_read_options *options,
                                  sv_selection *selection, sv_digest_fn each) {
    SV_TRY(sv_select_all(checkpoint, selection));
    SV_TRY(sv_select_only(selection, options));
    SV_TRY(sv_selection_check(selection, options));
    sv_digest *digests = sv_arena_alloc(&selection->arena, selection->count, sizeof *digests);
    const sv_item **order = sv_arena_alloc(&selection->arena, selection->count, sizeof *order);
    if (!digests || !order)
        return SV_ERR_NO_MEMORY;
    SV_TRY(sv_digest_items(checkpoint, selection->items, selection->count, options, digests));
    for (size_t i = 0; i < selection->count; i++)
        order[i] = &selection->items[i];
    qsort(order, selection->count, sizeof *order, by_name);
    for (size_t i = 0; i < selection->count; i++) {
        char hex[2 * SV_DIGEST_BYTES + 1];
        sv_hex_encode(digests[order[i] - selection->items].bytes, SV_DIGEST_BYTES, hex);
        SV_TRY(each(options->context, order[i]->name, hex));
    }
    return SV_OK;
}

sv_status sv_digest_tensors(sv_checkpoint *checkpoint, const sv_read_options *options,
                            sv_digest_fn each) {
    const sv_read_options chosen = options ? *options : (sv_read_options){0};
    sv_selection selection = {0};
    sv_status status = digest_selection(checkpoint, &chosen, &selection, each);
    sv_arena_free(&selection.arena);
    return status;
}
