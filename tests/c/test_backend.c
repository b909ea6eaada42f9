/* The contract of backend.h. Without arguments it runs for each engine, on disk and in memory.
 * Given an unused location, such as s3://bucket/prefix, it runs there, but for the tests that a
 * second argument matches. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "store/io/contract.h"
#include "support/backends.h"
#include "support/testing.h"

#define MIB ((size_t)1 << 20)
#define THREADS 4

static const char *base, *engine;
static char location[4096];

static int open_backend(void **state) {
    char nonce[SV_RANDOM_NAME_SIZE];
    assert_ok(sv_random_name(nonce));
    snprintf(location, sizeof location, "%s/%s/run 1 (é+&=%%20?#)", base, nonce);
    assert_ok(sv_backend_open(location, engine, (sv_backend **)state));
    return 0;
}

static int free_backend(void **state) {
    sv_backend *backend = *state;
    backend->free(backend);
    return 0;
}

static void what_is_missing_is_not_found(void **state) {
    sv_backend *backend = *state;
    sv_buffer buffer = {0};
    sv_file_info info;
    sv_file *file;
    assert_fails(backend->get(backend, "log/7", 9, &buffer), SV_ERR_NOT_FOUND, "log/7");
    assert_fails(backend->stat(backend, "log/7", &info), SV_ERR_NOT_FOUND, "log/7");
    assert_fails(backend->open(backend, "log/7", &file), SV_ERR_NOT_FOUND, "log/7");
    assert_ok(backend->remove(backend, "log/7"));
    assert_listing(backend, "log", "");
    assert_listing(backend, "", "");
    sv_buffer_free(&buffer);
}

static void small_files_come_back(void **state) {
    sv_backend *backend = *state;
    sv_object objects[] = {text_object("a/b/one", "first"), text_object("a/empty", ""),
                           text_object("top", "third"), text_object("a/.dot <&>+", "fourth"),
                           text_object("a/b-", "fifth")};
    assert_ok(backend->put(backend, objects, SV_COUNT_OF(objects), SV_PUT_FRESH));
    for (size_t i = 0; i < SV_COUNT_OF(objects); i++)
        assert_text(backend, objects[i].name, (const char *)objects[i].bytes.data);
    assert_listing(backend, "", "a top");
    assert_listing(backend, "a", ".dot <&>+ b b- empty");

    sv_file_info info;
    assert_ok(backend->stat(backend, "top", &info));
    assert_int_equal(info.size, 5);
    assert_in_range(info.modified_ms / 1000, time(NULL) - 60, time(NULL) + 1);
    sv_buffer buffer = {0};
    assert_fails(backend->get(backend, "top", 4, &buffer), SV_ERR_CORRUPT, "limit of 4 bytes");
    sv_buffer_free(&buffer);

    assert_ok(put_text(backend, "top", "new", SV_PUT_REPLACE));
    assert_text(backend, "top", "new");
    assert_ok(backend->remove(backend, "top"));
    assert_listing(backend, "", "a");
}

static void many_files_are_put_and_listed(void **state) {
    sv_backend *backend = *state;
    static char names[1100][16];
    static sv_object objects[SV_COUNT_OF(names)];
    size_t count = engine ? 40 : SV_COUNT_OF(names); /* S3 lists 1000 to a page */
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], i % 10 ? "a/%04zu" : "a/%04zu/x", i);
        objects[i] = text_object(names[i], names[i]);
    }
    assert_ok(backend->put(backend, objects, count, SV_PUT_REPLACE));
    sv_listing listing;
    assert_ok(backend->list(backend, "a", &listing));
    assert_int_equal(listing.names.count, count);
    for (size_t i = 0; i < count; i++)
        assert_memory_equal(listing.names.items[i], names[i] + 2, 4);
    for (size_t i = 0; i < count; i += count / 40)
        assert_text(backend, names[i], names[i]);
    sv_listing_free(&listing);
}

static void names_stay_inside_the_store(void **state) {
    const char *names[] = {"../x", "/x", "a/../../x", "a//x", "a/", "", "."};
    for (size_t i = 0; i < SV_COUNT_OF(names); i++)
        assert_fails(put_text(*state, names[i], "x", SV_PUT_FRESH), SV_ERR_INVALID, "inside");
}

static void a_claim_succeeds_once(void **state) {
    sv_backend *backend = *state;
    assert_ok(put_text(backend, "log/1.copy", "left by a crash", SV_PUT_FRESH));
    sv_object winner[] = {text_object("log/1", "won"), text_object("log/1.copy", "won")};
    sv_object loser[] = {text_object("log/1", "lost"), text_object("log/1.copy", "lost")};
    assert_ok(backend->put(backend, winner, 2, SV_PUT_CLAIM));
    assert_fails(backend->put(backend, loser, 2, SV_PUT_CLAIM), SV_ERR_EXISTS, "log/1");
    assert_fails(backend->put(backend, winner, 2, SV_PUT_CLAIM), SV_ERR_EXISTS, "log/1");
    assert_text(backend, "log/1", "won");
    assert_text(backend, "log/1.copy", "won");
    assert_listing(backend, "log", "1 1.copy");
}

#define ROUNDS 8

typedef struct worker {
    sv_backend *backend;
    pthread_barrier_t *barrier;
    size_t index;
    sv_status results[ROUNDS];
    sv_file *file;
    uint8_t *data;
} worker;

static void run_workers(worker workers[THREADS], worker model, void *(*job)(void *)) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = model;
        workers[i].barrier = &barrier;
        workers[i].index = i;
        assert_int_equal(pthread_create(&threads[i], NULL, job, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&barrier);
}

static const char *const digits[] = {"0", "1", "2", "3", "4", "5", "6", "7"};

/* SeaweedFS makes each rival wait a second or more. */
static size_t claim_rounds(void) {
    return engine ? ROUNDS : 1;
}

static void *claim_each_round(void *context) {
    worker *self = context;
    for (size_t round = 0; round < claim_rounds(); round++) {
        pthread_barrier_wait(self->barrier);
        self->results[round] =
            put_text(self->backend, digits[round], digits[self->index], SV_PUT_CLAIM);
    }
    return NULL;
}

static void many_claimants_have_one_winner(void **state) {
    worker workers[THREADS];
    run_workers(workers, (worker){.backend = *state}, claim_each_round);
    for (size_t round = 0; round < claim_rounds(); round++) {
        size_t winner_count = 0;
        for (size_t i = 0; i < THREADS; i++) {
            if (workers[i].results[round] == SV_ERR_EXISTS)
                continue;
            assert_int_equal(workers[i].results[round], SV_OK);
            assert_text(*state, digits[round], digits[i]);
            winner_count++;
        }
        assert_int_equal(winner_count, 1);
    }
}

static void large_files_come_back_at_any_size(void **state) {
    sv_backend *backend = *state;
    const size_t sizes[] = {0, 1, BLOCK, BLOCK + 1, 3 * MIB - 7, 16 * MIB, 17 * MIB + 5};
    uint8_t *data = random_blocks(1, 18 * MIB);
    for (size_t i = 0; i < SV_COUNT_OF(sizes); i++) {
        assert_ok(write_large(backend, digits[i], data, sizes[i], MIB + BLOCK));
        sv_file_info info;
        assert_ok(backend->stat(backend, digits[i], &info));
        assert_int_equal(info.size, sizes[i]);
        assert_ok(read_and_compare(backend, digits[i], data, sizes[i], 2 * MIB));
    }
    free(data);
}

#define STRIPE_BYTES (MIB + 3 * BLOCK)
#define STRIPED_BYTES (STRIPE_BYTES * ROUNDS * THREADS)

/* Every thread's stripes, from the last to the first. */
static void *write_stripes(void *context) {
    worker *self = context;
    sv_queue *queue;
    if ((self->results[0] = self->backend->new_queue(self->backend, ROUNDS, &queue)) != SV_OK)
        return NULL;
    sv_transfer transfers[ROUNDS], *done;
    for (size_t i = ROUNDS; i-- > 0;) {
        size_t at = (i * THREADS + self->index) * STRIPE_BYTES;
        transfers[i] =
            (sv_transfer){self->file, true, self->data + at, at, STRIPE_BYTES, .owner = self};
        self->results[i] = queue->submit(queue, &transfers[i]);
    }
    for (size_t i = 0; i < ROUNDS; i++) {
        if (self->results[i] == SV_OK && (self->results[i] = queue->reap(queue, &done)) == SV_OK)
            self->results[i] =
                done->done == STRIPE_BYTES && done->owner == self ? SV_OK : SV_ERR_IO;
    }
    queue->free(queue);
    return NULL;
}

static void threads_write_one_file_in_any_order(void **state) {
    sv_backend *backend = *state;
    worker workers[THREADS], model = {.backend = backend, .data = random_blocks(2, STRIPED_BYTES)};
    assert_ok(backend->create(backend, "packs/p", STRIPED_BYTES, &model.file));
    run_workers(workers, model, write_stripes);
    for (size_t i = 0; i < THREADS * ROUNDS; i++)
        assert_int_equal(workers[i / ROUNDS].results[i % ROUNDS], SV_OK);
    assert_ok(backend->seal(backend, model.file, STRIPED_BYTES - 100));
    assert_fails(backend->seal(backend, model.file, 1), SV_ERR_INVALID, "again");
    backend->close(backend, model.file);
    assert_ok(read_and_compare(backend, "packs/p", model.data, STRIPED_BYTES - 100, 2 * MIB));
    free(model.data);
}

static void an_unsealed_file_is_removed(void **state) {
    sv_backend *backend = *state;
    uint8_t *data = random_blocks(3, 20 * MIB);
    sv_file *file;
    assert_ok(backend->create(backend, "packs/p", 20 * MIB, &file));
    assert_ok(move_blocks(backend, file, true, data, 20 * MIB, 2 * MIB));
    backend->close(backend, file);
    assert_listing(backend, "packs", "");
    free(data);
}

static void reads_stop_at_the_end_and_queues_at_their_depth(void **state) {
    sv_backend *backend = *state;
    uint8_t *data = random_blocks(4, 2 * BLOCK), *got = random_blocks(5, 4 * BLOCK);
    assert_ok(write_large(backend, "p", data, BLOCK + 10, BLOCK));
    sv_file *file;
    sv_queue *queue;
    assert_ok(backend->open(backend, "p", &file));
    assert_fails(backend->new_queue(backend, 0, &queue), SV_ERR_INVALID, "not 0");
    assert_ok(backend->new_queue(backend, 2, &queue));
    sv_transfer across = {file, false, got, BLOCK, 2 * BLOCK, .done = 99};
    sv_transfer beyond = {file, false, got + 2 * BLOCK, (uint64_t)5 << 32, BLOCK, .done = 99};
    sv_transfer crooked = {file, false, got, 1, .size = BLOCK}, *first, *second;
    assert_fails(queue->submit(queue, &crooked), SV_ERR_INVALID, "aligned");
    assert_ok(queue->submit(queue, &across));
    assert_ok(queue->submit(queue, &beyond));
    assert_fails(queue->submit(queue, &crooked), SV_ERR_INVALID, "full");
    assert_ok(queue->reap(queue, &first));
    assert_ok(queue->reap(queue, &second));
    assert_ptr_not_equal(first, second);
    assert_fails(queue->reap(queue, &first), SV_ERR_INVALID, "no transfer");
    assert_int_equal(across.done, 10);
    assert_memory_equal(got, data + BLOCK, 10);
    assert_int_equal(beyond.done, 0);
    queue->free(queue);
    backend->close(backend, file);
    free(data);
    free(got);
}

#define contract_test(test) cmocka_unit_test_setup_teardown(test, open_backend, free_backend)

static int run_contract(const char *title) {
    const struct CMUnitTest tests[] = {
        contract_test(what_is_missing_is_not_found),
        contract_test(small_files_come_back),
        contract_test(many_files_are_put_and_listed),
        contract_test(names_stay_inside_the_store),
        contract_test(a_claim_succeeds_once),
        contract_test(many_claimants_have_one_winner),
        contract_test(large_files_come_back_at_any_size),
        contract_test(threads_write_one_file_in_any_order),
        contract_test(an_unsealed_file_is_removed),
        contract_test(reads_stop_at_the_end_and_queues_at_their_depth),
    };
    print_message("%s in %s\n", title, base);
    return cmocka_run_group_tests_name(title, tests, NULL, NULL);
}

static void engine_is_unavailable(void **state) {
    (void)state;
    print_message("%s\n", sv_error_message());
    skip();
}

static int run_engine(void) {
    void *scratch;
    if (scratch_setup(&scratch) != 0)
        return 1;
    base = scratch;
    sv_backend *probe;
    const struct CMUnitTest skipped[] = {cmocka_unit_test(engine_is_unavailable)};
    int failed_count = sv_backend_open(base, engine, &probe) == SV_OK
                           ? run_contract(probe->engine)
                           : cmocka_run_group_tests_name(engine, skipped, NULL, NULL);
    if (probe)
        probe->free(probe);
    return failed_count + (scratch_teardown(&scratch) != 0);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        base = argv[1];
        cmocka_set_skip_filter(argv[2]);
        return run_contract("contract");
    }
    const char *engines[] = {"io_uring", "libaio", "threads"};
    int failed_count = 0;
    for (size_t i = 0; i < 2 * SV_COUNT_OF(engines); i++) {
        if (i == SV_COUNT_OF(engines))
            setenv("TMPDIR", "/dev/shm", 1);
        engine = engines[i % SV_COUNT_OF(engines)];
        failed_count += run_engine();
    }
    return failed_count != 0;
}
