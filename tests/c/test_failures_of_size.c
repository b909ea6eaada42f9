/* Files that claim huge sizes and counts, with every hash made right, must cost neither memory nor
 * time. A claim is put at each place in each kind of file. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "format/text.h"
#include "store/log.h"
#include "store/places.h"
#include "support/simulated/allocations.h"
#include "support/simulated/trial.h"

enum { HEAP_CAP_BYTES = 8 << 20, MAPPING_CAP_BYTES = 64 << 20, MOST_CALLS = 10000 };

static const uint64_t claims[] = {UINT32_MAX / 16, UINT64_C(1) << 45, INT64_MAX};

/* Its log: 0 create, 1 and 2 commit, 3 collect. Only step 2 is left, and one of its packs was
 * moved. */
enum { COMMIT = 2, COLLECTION = 3 };
static disk_image sound;
static size_t sound_mark;
static unsigned refused_count, malformed_count, tried_count;
static sv_store *forger;

static void start_again(void) {
    disk_release(sound_mark);
    disk_restore(&sound);
}

static int set_up(void **state) {
    (void)state;
    const scenario *plot = scenarios;
    while (strcmp(plot->name, "resume_from_a_compacted_pack") != 0)
        plot++;
    trial_prepare(plot);
    sound = disk_snapshot();
    sound_mark = disk_mark();
    refused_count = malformed_count = tried_count = 0;
    return sv_store_open(JOB_STORE, NULL, &forger);
}

static int tear_down(void **state) {
    (void)state;
    print_message("%u forged stores, %u refused\n", tried_count, refused_count);
    return sv_store_close(forger) != SV_OK || refused_count == 0;
}

static void count_malformed(void *context, const sv_damage *damage) {
    (void)context;
    malformed_count += strstr(damage->cause, "malformed") != NULL;
}

static sv_status use_store(sv_store *store) {
    job_text found;
    sv_verify_result result;
    bool refused = job_describe(store, &found) != SV_OK;
    refused |=
        sv_verify(store, &(sv_verify_options){.on_damage = count_malformed}, &result) != SV_OK;
    refused_count += refused;
    (void)sv_gc(store, NULL, NULL);
    (void)job_save(store, 3, false);
    return SV_OK;
}

static void try_forgery(const char *file, size_t at) {
    calls = (simulated_calls){.fault = {CALL_ANY, NULL, MOST_CALLS, FOREVER, EIO, false}};
    allocations_refuse((refusal){.heap_bytes = HEAP_CAP_BYTES, .mapping_bytes = MAPPING_CAP_BYTES});
    refused_count += process_run(&(process){.act = use_store}) != SV_OK;
    tried_count++;
    if (allocations_allow() > 0 || calls.failed_count > 0)
        fail_msg("a claim at byte %zu of %s took too %s", at, file,
                 calls.failed_count > 0 ? "many calls" : "much memory");
    calls = (simulated_calls){0};
    start_again();
}

static const disk_name *find_file(const char *suffix) {
    for (const disk_name *name = sound.names; name < sound.names + sound.name_count; name++) {
        if (name->length >= strlen(suffix) &&
            strcmp(name->text + name->length - strlen(suffix), suffix) == 0)
            return name;
    }
    fail_msg("no file ends in %s", suffix);
    abort();
}

static sv_view bytes_of(const char *suffix) {
    return sound.nodes[find_file(suffix)->cached].cached;
}

static sv_buffer spliced(sv_view bytes, size_t at, size_t cut_count, const void *data,
                         size_t size) {
    sv_buffer out = {0};
    sv_buffer_append(&out, bytes.data, at);
    sv_buffer_append(&out, data, size);
    sv_buffer_append(&out, bytes.data + at + cut_count, bytes.size - at - cut_count);
    return out;
}

static sv_buffer replaced(sv_view bytes, const void *old, const void *new, size_t size) {
    const uint8_t *at = memmem(bytes.data, bytes.size, old, size);
    assert_non_null(at);
    return spliced(bytes, (size_t)(at - bytes.data), size, new, size);
}

static sv_view entry_line(uint64_t sequence) {
    sv_view bytes = bytes_of(strrchr(sv_log_name(sequence).text, '/') + 1);
    return (sv_view){bytes.data, bytes.size - SV_ID_TEXT_SIZE};
}

/* These take over the bytes, and put them where readers will find and believe them. */
static void plant_entry(uint64_t sequence, sv_buffer line) {
    sv_digest hash;
    char hex[SV_ID_TEXT_SIZE];
    assert_ok(sv_sha256(line.data, line.size, &hash));
    sv_hex_encode(hash.bytes, sizeof hash, hex);
    hex[sizeof hex - 1] = '\n';
    sv_buffer_append(&line, hex, sizeof hex);
    assert_ok(
        sv_twins_write(forger, sv_log_name(sequence).text, sv_buffer_view(&line), SV_PUT_REPLACE));
    sv_buffer_free(&line);
}

static void plant_root(sv_buffer bytes) {
    sv_digest id;
    char hex[SV_ID_TEXT_SIZE];
    assert_ok(sv_manifest_file_write(forger, sv_buffer_view(&bytes), SV_ROOT_SUFFIX, &id));
    sv_hex_encode(id.bytes, sizeof id, hex);
    plant_entry(COMMIT, replaced(entry_line(COMMIT), find_file(".root")->text, hex, 2 * sizeof id));
    sv_buffer_free(&bytes);
}

static void plant_part(sv_buffer bytes) {
    sv_digest old, id;
    assert_true(sv_hex_decode(find_file(".part")->text, old.bytes, sizeof old));
    assert_ok(sv_manifest_file_write(forger, sv_buffer_view(&bytes), SV_PART_SUFFIX, &id));
    plant_root(replaced(bytes_of(".root"), &old, &id, sizeof id));
    sv_buffer_free(&bytes);
}

static void plant_map(sv_buffer bytes) {
    sv_digest hash;
    char name[128];
    bytes.size -= sizeof hash;
    assert_ok(sv_sha256(bytes.data, bytes.size, &hash));
    sv_buffer_append(&bytes, &hash, sizeof hash);
    (void)snprintf(name, sizeof name, "packs/%s", find_file(SV_MAP_SUFFIX)->text);
    assert_ok(sv_twins_write(forger, name, sv_buffer_view(&bytes), SV_PUT_REPLACE));
    sv_buffer_free(&bytes);
}

/* Any byte may be where a number starts. */
static void forge_numbers(const char *suffix, void (*plant)(sv_buffer)) {
    sv_view bytes = bytes_of(suffix);
    for (size_t at = 0; at < bytes.size; at++) {
        size_t end = at;
        while (end + 1 < bytes.size && bytes.data[end] >= 0x80)
            end++;
        for (size_t i = 0; i < (TRIAL_IS_SLOW ? 1 : SV_COUNT_OF(claims)); i++) {
            sv_buffer number = {0};
            sv_put_uint(&number, claims[i]);
            plant(spliced(bytes, at, end + 1 - at, number.data, number.size));
            sv_buffer_free(&number);
            try_forgery(suffix, at);
        }
    }
    assert_true(malformed_count > 0); /* so the forgeries got past the hashes */
}

static void in_a_root(void **state) {
    (void)state;
    forge_numbers(".root", plant_root);
}

static void in_a_part(void **state) {
    (void)state;
    forge_numbers(".part", plant_part);
}

static void in_a_map(void **state) {
    (void)state;
    forge_numbers(SV_MAP_SUFFIX, plant_map);
}

static void in_log_entries(void **state) {
    (void)state;
    for (uint64_t sequence = COMMIT; sequence <= COLLECTION; sequence++) {
        sv_view line = entry_line(sequence);
        for (size_t at = 1; at < line.size; at++) {
            size_t digits = strspn((const char *)line.data + at, "0123456789");
            for (size_t i = 0;
                 digits && strchr(":[,", line.data[at - 1]) && i < SV_COUNT_OF(claims); i++) {
                char number[32];
                int length = snprintf(number, sizeof number, "%" PRIu64, claims[i]);
                plant_entry(sequence, spliced(line, at, digits, number, (size_t)length));
                try_forgery(sv_log_name(sequence).text, at);
            }
        }
    }
}

static void in_the_length_of_the_log(void **state) {
    (void)state;
    const char number[] = "999999999999", key[] = "\"sequence\":";
    sv_view line = entry_line(COLLECTION);
    size_t at = (size_t)(strstr((const char *)line.data, key) - (const char *)line.data);
    plant_entry(strtoull(number, NULL, 10),
                spliced(line, at + strlen(key), 1, number, strlen(number)));
    try_forgery("a log entry far ahead", at);
    plant_entry(strtoull(number, NULL, 10), spliced(line, 0, 0, "", 0));
    try_forgery("a log entry under a name far ahead", 0);
}

static void in_the_records_of_a_pack(void **state) {
    (void)state;
    for (size_t at = 0; at < 64; at += sizeof(uint32_t)) {
        disk_write(find_file(".pack")->cached, &(uint32_t){0x00ffffff}, sizeof(uint32_t), at);
        try_forgery(".pack", at);
    }
}

/* As a sparse file does. There are no bytes behind the size, so reading them all would crash. */
static void in_the_size_of_a_file(void **state) {
    (void)state;
    const char *suffixes[] = {".root", ".part", SV_MAP_SUFFIX, "000000000003"};
    for (size_t i = 0; i < SV_COUNT_OF(suffixes); i++) {
        disk_node *file = &disk.nodes[find_file(suffixes[i])->cached];
        file->cached.size = UINT64_C(1) << 40;
        try_forgery(suffixes[i], 0);
    }
}

#define forgery_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        forgery_test(in_a_root),
        forgery_test(in_a_part),
        forgery_test(in_a_map),
        forgery_test(in_log_entries),
        forgery_test(in_the_length_of_the_log),
        forgery_test(in_the_records_of_a_pack),
        forgery_test(in_the_size_of_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
