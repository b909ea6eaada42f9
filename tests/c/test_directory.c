/* The directory back end on file systems that fail, lag or hold surprises. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "store/io/file.h"
#include "support/backends.h"
#include "support/faults.h"
#include "support/testing.h"

#define FILE_BYTES (5 * BLOCK + 3)

static faults layer;
static sv_backend *backend;
static uint8_t *data;

static void reopen(const char *location) {
    if (backend)
        backend->free(backend);
    faults_arm(&layer, (fault){0});
    assert_ok(sv_backend_open(location, NULL, &backend));
}

/* Tests run inside their scratch folder, with the store at runs/store. */
static int set_up(void **state) {
    if (scratch_setup(state) != 0 || chdir(*state) != 0)
        return -1;
    faults_install(&layer);
    layer.skip_fsync = true;
    data = random_blocks(1, FILE_BYTES);
    reopen("runs/store");
    return 0;
}

static int tear_down(void **state) {
    backend->free(backend);
    backend = NULL;
    free(data);
    faults_remove();
    assert_int_equal(layer.open_count, 0);
    return chdir("/") | scratch_teardown(state);
}

static sv_status write_and_read(const char *name) {
    SV_TRY(write_large(backend, name, data, FILE_BYTES, 2 * BLOCK));
    return read_and_compare(backend, name, data, FILE_BYTES, 2 * BLOCK);
}

static void bad_locations_are_refused(void **state) {
    (void)state;
    sv_backend *other;
    assert_int_equal(mknod("file", S_IFREG | 0600, 0), 0);
    assert_fails(sv_backend_open("file", NULL, &other), SV_ERR_NOT_STORE, "is a file");
    assert_fails(sv_backend_open("file/inside", NULL, &other), SV_ERR_NOT_STORE, "is a file");
    assert_fails(sv_backend_open("gs://bucket", NULL, &other), SV_ERR_INVALID, "\"gs:/");
    assert_fails(sv_backend_open("s3:/bucket", NULL, &other), SV_ERR_INVALID, "both slashes");
    assert_fails(sv_backend_open("", NULL, &other), SV_ERR_INVALID, "empty");
    char endless[2 * PATH_MAX] = {0};
    memset(endless, 'x', sizeof endless - 1);
    assert_fails(sv_backend_open(endless, NULL, &other), SV_ERR_INVALID, "bytes long");
    assert_int_equal(access("runs", F_OK), -1);
}

static void a_relative_location_survives_chdir(void **state) {
    (void)state;
    reopen(".//runs/./store/");
    assert_int_equal(mkdir("elsewhere", 0700) | chdir("elsewhere"), 0);
    assert_ok(put_text(backend, "a", "text", SV_PUT_FRESH));
    assert_int_equal(access("../runs/store/a", F_OK), 0);
}

static void what_is_no_file_is_damage(void **state) {
    (void)state;
    assert_ok(put_text(backend, "folder/file", "text", SV_PUT_FRESH));
    assert_int_equal(mkfifo("runs/store/fifo", 0600) | symlink("loop", "runs/store/loop"), 0);
    const char *names[] = {"fifo", "folder", "loop", "folder/file/inside"};
    for (size_t i = 0; i < SV_COUNT_OF(names); i++) {
        sv_buffer buffer = {0};
        sv_file *file;
        assert_fails(backend->get(backend, names[i], 9, &buffer), SV_ERR_CORRUPT, names[i]);
        assert_fails(backend->open(backend, names[i], &file), SV_ERR_CORRUPT, names[i]);
    }
    sv_listing listing;
    assert_fails(backend->list(backend, "fifo", &listing), SV_ERR_CORRUPT, "not a folder");
    assert_fails(put_text(backend, "fifo", "x", SV_PUT_CLAIM), SV_ERR_EXISTS, "fifo");
}

static uint64_t syncs_of_put(const char *path, const char *name) {
    faults_arm(&layer, (fault){.calls = CALL_FSYNC, .path = path});
    assert_ok(put_text(backend, name, "text", SV_PUT_FRESH));
    return layer.call_count;
}

static void new_folders_are_synced_once(void **state) {
    assert_int_equal(mkdir("runs", 0700) | mkdir("runs/store", 0700), 0); /* by another rank */
    assert_int_equal(syncs_of_put(*state, "a/b/1"), 6); /* 1, b, a, store, runs, scratch */
    assert_int_equal(syncs_of_put(NULL, "a/b/2"), 2);
    assert_int_equal(syncs_of_put(NULL, "c/1"), 3);
    assert_int_equal(rename("runs", "gone"), 0);
    assert_int_equal(syncs_of_put(*state, "c/1"), 5);

    sv_object pair[] = {text_object("c/2", "text"), text_object("c/2.copy", "text")};
    faults_arm(&layer, (fault){.calls = CALL_FSYNC});
    assert_ok(backend->put(backend, pair, 2, SV_PUT_CLAIM));
    assert_int_equal(layer.call_count, 4); /* each file, and the folder after each name */
}

static sv_status use_everything(void) {
    sv_object claimed[] = {text_object("log/1", "entry"), text_object("log/1.copy", "entry")};
    SV_TRY(write_and_read("packs/p"));
    SV_TRY(put_text(backend, "parts/m", "part", SV_PUT_FRESH));
    SV_TRY(backend->put(backend, claimed, 2, SV_PUT_CLAIM));
    SV_TRY(put_text(backend, "parts/m", "newer", SV_PUT_REPLACE));
    sv_listing listing = {0};
    SV_TRY(backend->list(backend, "log", &listing));
    sv_listing_free(&listing);
    return backend->remove(backend, "log/1.copy");
}

static void check_after_fault(sv_status status, int number) {
    bool sync_failed = number != 0 && (layer.failed_calls & CALL_FSYNC);
    if (status != SV_OK) {
        assert_int_not_equal(number, 0);
        assert_fails(status, sv_errno_status(number), strerror(number));
    }
    assert_false(status == SV_OK && sync_failed);
    assert_int_equal(layer.open_count, 0);
    faults_arm(&layer, (fault){0});
    sv_file_info info;
    if (status == SV_OK || backend->stat(backend, "log/1", &info) == SV_OK)
        assert_text(backend, "log/1", "entry");
    if (status == SV_OK) {
        assert_text(backend, "parts/m", "newer");
        assert_ok(read_and_compare(backend, "packs/p", data, FILE_BYTES, BLOCK));
    }
}

static void every_call_can_fail(void **state) {
    (void)state;
    const int numbers[] = {EIO, ENOSPC, 0};
    for (size_t kind = 0; kind < 2 * SV_COUNT_OF(numbers); kind++) {
        uint64_t nth = 1;
        for (bool struck = true; struck; nth++) {
            char location[64];
            snprintf(location, sizeof location, "%zu/%zu", kind, (size_t)nth);
            reopen(location);
            faults_arm(&layer, (fault){CALL_ANY, NULL, nth, 0, numbers[kind / 2], kind % 2});
            sv_status status = use_everything();
            struck = layer.failed_count > 0;
            check_after_fault(status, numbers[kind / 2]);
        }
        assert_true(nth > 60);
    }
}

static void short_and_interrupted_transfers_are_finished(void **state) {
    (void)state;
    faults_arm(&layer, (fault){.calls = CALL_PREAD | CALL_PWRITE, .nth = 1, .repeats = FOREVER});
    assert_ok(use_everything());
    assert_text(backend, "parts/m", "newer");
    faults_arm(&layer, (fault){CALL_PWRITE, NULL, 2, 20, EINTR, false});
    assert_ok(write_and_read("interrupted"));
    faults_arm(&layer, (fault){CALL_PREAD, NULL, 1, FOREVER, EAGAIN, false});
    assert_fails(write_and_read("stuck"), SV_ERR_IO, "temporarily unavailable");
}

static int refuse_direct(sv_system *self, int fd, bool direct) {
    return direct ? -EINVAL : sv_system_real()->set_direct(self, fd, false);
}

static ssize_t refuse_direct_write(sv_system *self, int fd, const void *bytes, size_t size,
                                   uint64_t offset) {
    if (fcntl(fd, F_GETFL) & O_DIRECT)
        return -EINVAL;
    return sv_system_real()->pwrite(self, fd, bytes, size, offset);
}

static void without_direct_io_the_page_cache_is_used(void **state) {
    (void)state;
    layer.system.pwrite = refuse_direct_write;
    assert_ok(write_and_read("refused late"));
    layer.system.set_direct = refuse_direct;
    assert_ok(write_and_read("refused early"));
    sv_file *file;
    assert_ok(backend->open(backend, "refused early", &file));
    assert_int_equal(fcntl(file->fd, F_GETFL) & (O_DIRECT | O_NONBLOCK), 0);
    assert_int_equal(fcntl(file->fd, F_GETFD), FD_CLOEXEC);
    backend->close(backend, file);
}

static void a_failed_reservation_keeps_no_space(void **state) {
    (void)state;
    const uint64_t bounds[] = {1 << 20, (uint64_t)1 << 60};
    for (size_t i = 0; i < SV_COUNT_OF(bounds); i++) {
        faults_arm(&layer, (fault){CALL_FALLOCATE, NULL, 1, 0, ENOSPC, true});
        sv_file *file;
        struct stat info;
        assert_ok(backend->create(backend, "p", bounds[i], &file));
        assert_int_equal(fstat(file->fd, &info), 0);
        assert_int_equal(info.st_blocks, 0);
        backend->close(backend, file);
    }
}

static void a_file_size_limit_does_not_kill(void **state) {
    (void)state;
    struct rlimit before, tight;
    getrlimit(RLIMIT_FSIZE, &before);
    tight = (struct rlimit){6 * BLOCK, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    sv_status fits = write_and_read("fits");
    tight.rlim_cur = 3;
    setrlimit(RLIMIT_FSIZE, &tight);
    sv_status small = put_text(backend, "small", "text", SV_PUT_FRESH);
    sv_status large = write_and_read("large");
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(fits, SV_OK);
    assert_int_equal(small, SV_ERR_IO);
    assert_fails(large, SV_ERR_IO, "too large");
    assert_listing(backend, "", "fits");
}

static void a_failed_sync_is_final(void **state) {
    (void)state;
    sv_file *file;
    assert_ok(backend->create(backend, "p", BLOCK, &file));
    faults_arm(&layer, (fault){CALL_FSYNC, NULL, 1, 0, EIO, false});
    assert_fails(backend->seal(backend, file, 0), SV_ERR_IO, "cannot sync");
    assert_fails(backend->seal(backend, file, 0), SV_ERR_INVALID, "again");
    backend->close(backend, file);
    assert_int_equal(layer.call_count, 1);
    assert_listing(backend, "", "");
}

static void a_link_whose_reply_was_lost_is_read_back(void **state) {
    (void)state;
    faults_arm(&layer, (fault){CALL_LINK, NULL, 1, FOREVER, EEXIST, true});
    assert_ok(put_text(backend, "1", "won", SV_PUT_CLAIM));
    assert_fails(put_text(backend, "1", "won", SV_PUT_CLAIM), SV_ERR_EXISTS, "exists");
    faults_arm(&layer, (fault){CALL_RENAME, NULL, 1, FOREVER, ENOENT, true});
    assert_ok(put_text(backend, "1", "new", SV_PUT_REPLACE));
    assert_listing(backend, "", "1");
}

static void claims_work_without_hard_links(void **state) {
    (void)state;
    faults_arm(&layer, (fault){CALL_LINK, NULL, 1, FOREVER, EPERM, false});
    assert_ok(put_text(backend, "1", "won", SV_PUT_CLAIM));
    assert_fails(put_text(backend, "1", "lost", SV_PUT_CLAIM), SV_ERR_EXISTS, "exists");
    assert_text(backend, "1", "won");
    faults_arm(&layer, (fault){CALL_LINK | CALL_RENAME, NULL, 1, FOREVER, ENOSYS, false});
    assert_fails(put_text(backend, "2", "x", SV_PUT_CLAIM), SV_ERR_IO, "neither hard links");
    assert_listing(backend, "", "1");
}

static bool miss_is_cached;
static int (*plain_open)(sv_system *self, const char *path, int flags);

/* Like an NFS client that looked for log/ too early: it is missing until its parent is opened. */
static int open_with_cached_miss(sv_system *self, const char *path, int flags) {
    miss_is_cached &= strcmp(strrchr(path, '/'), "/store") != 0;
    return miss_is_cached && strstr(path, "/store/log") ? -ENOENT : plain_open(self, path, flags);
}

static void nfs_is_asked_again_before_a_miss_is_believed(void **state) {
    (void)state;
    assert_ok(put_text(backend, "log/1", "entry", SV_PUT_CLAIM));
    layer.pretend_nfs = true;
    reopen("runs/store");
    plain_open = layer.system.open;
    layer.system.open = open_with_cached_miss;
    miss_is_cached = true;
    assert_text(backend, "log/1", "entry");
    miss_is_cached = true;
    assert_listing(backend, "log", "1");
    assert_listing(backend, "absent", "");
    assert_int_equal(layer.slept_ms, 0);
}

static void a_late_folder_is_awaited_on_nfs_only(void **state) {
    (void)state;
    layer.pretend_nfs = true;
    reopen("runs/store");
    faults_arm(&layer, (fault){CALL_CREATE, NULL, 1, 60, ENOENT, false});
    assert_ok(write_and_read("packs/late"));
    assert_in_range(layer.slept_ms, 50000, 60000);
    faults_arm(&layer, (fault){CALL_CREATE, NULL, 1, FOREVER, ENOENT, false});
    assert_fails(write_and_read("packs/never"), SV_ERR_IO, "packs/never");
    assert_in_range(layer.slept_ms, 60000, 70000);

    layer.pretend_nfs = false;
    sv_backend *local;
    assert_ok(sv_backend_open("/dev/shm/stepvault-never-made", NULL, &local));
    faults_arm(&layer, (fault){.calls = CALL_ANY});
    assert_listing(local, "log", "");
    assert_int_equal(layer.call_count, 1);
    local->free(local);
}

static void a_read_only_store_can_be_read(void **state) {
    (void)state;
    assert_ok(use_everything());
    unsigned changes = CALL_CREATE | CALL_MKDIR | CALL_UNLINK | CALL_FSYNC | CALL_PWRITE;
    faults_arm(&layer, (fault){changes, NULL, 1, FOREVER, EROFS, false});
    assert_text(backend, "log/1", "entry");
    assert_listing(backend, "", "log packs parts");
    assert_ok(read_and_compare(backend, "packs/p", data, FILE_BYTES, BLOCK));
    assert_int_equal(layer.failed_count, 0);
    assert_fails(put_text(backend, "log/2", "x", SV_PUT_CLAIM), SV_ERR_IO, "store is read-only");
    assert_fails(write_and_read("packs/q"), SV_ERR_IO, "store is read-only");
    assert_fails(backend->remove(backend, "log/1"), SV_ERR_IO, "store is read-only");
}

#define directory_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        directory_test(bad_locations_are_refused),
        directory_test(a_relative_location_survives_chdir),
        directory_test(what_is_no_file_is_damage),
        directory_test(new_folders_are_synced_once),
        directory_test(every_call_can_fail),
        directory_test(short_and_interrupted_transfers_are_finished),
        directory_test(without_direct_io_the_page_cache_is_used),
        directory_test(a_failed_reservation_keeps_no_space),
        directory_test(a_file_size_limit_does_not_kill),
        directory_test(a_failed_sync_is_final),
        directory_test(a_link_whose_reply_was_lost_is_read_back),
        directory_test(claims_work_without_hard_links),
        directory_test(nfs_is_asked_again_before_a_miss_is_believed),
        directory_test(a_late_folder_is_awaited_on_nfs_only),
        directory_test(a_read_only_store_can_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
