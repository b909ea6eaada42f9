/* Saves and loads through the public API, beside raw direct I/O and a buffered write. */
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/fio.h"
#include "support/gpt_state.h"
#include "support/host.h"
#include "support/timing.h"

#define STORE "store"
#define PLAIN_FILE "plain.data"
#define GB 1e9
#define MIB 1048576.0

static const char usage[] =
    "Usage: bench_store [OPTION...]\n"
    "  --dir FOLDER   where to write (default: the working directory)\n"
    "  --rounds N     (default: 7)\n"
    "  --scale X      the state's size, as a multiple of 1.74 GB (default: 1)\n"
    "  --only CASES   some of fio,buffered,save,load,verify,async (default: all)\n"
    "  --no-tune      run fio with libaio, 1 MiB, 32 deep, instead of finding its best settings\n"
    "  --parity K+M   give the store parity, such as 8+2\n"
    "  --engine NAME  --threads N   as in sv_options\n";

typedef enum figure {
    FIO_WRITE,
    BUFFERED_WRITE,
    FIRST_SAVE,
    SAVE,
    SAVE_TO_FIO,
    SAVE_TO_BUFFERED,
    FIO_READ,
    LOAD,
    LOAD_TO_FIO,
    VERIFY,
    VERIFY_TO_FIO,
    STORED,
    UNCHANGED_STORED,
    UNCHANGED_SAVE,
    FIRST_STALL,
    STALL,
    ASYNC_TOTAL,
    SAVE_MEMORY,
    LOAD_MEMORY,
    ASYNC_MEMORY,
    FIGURE_COUNT
} figure;

typedef struct row {
    const char *name, *unit;
    int decimals;
    double at_least, at_most; /* its target; 0 for none */
} row;

static const row rows[FIGURE_COUNT] = {
    [FIO_WRITE] = {"fio direct write + fsync", "GB/s", 2, 0, 0},
    [BUFFERED_WRITE] = {"buffered write + fsync", "GB/s", 2, 0, 0},
    [FIRST_SAVE] = {"durable save, new store", "GB/s", 2, 0, 0},
    [SAVE] = {"durable save, all changed", "GB/s", 2, 0, 0},
    [SAVE_TO_FIO] = {"save / fio write", "x", 2, 0.85, 0},
    [SAVE_TO_BUFFERED] = {"save / buffered write", "x", 2, 0, 0},
    [FIO_READ] = {"fio direct read", "GB/s", 2, 0, 0},
    [LOAD] = {"cold verified load", "GB/s", 2, 0, 0},
    [LOAD_TO_FIO] = {"load / fio read", "x", 2, 1, 0},
    [VERIFY] = {"cold verify, of stored bytes", "GB/s", 2, 0, 0},
    [VERIFY_TO_FIO] = {"verify / fio read", "x", 2, 0.85, 0},
    [STORED] = {"stored / logical", "x", 3, 0, 0.82},
    [UNCHANGED_STORED] = {"unchanged save adds", "%", 3, 0, 1},
    [UNCHANGED_SAVE] = {"unchanged save", "GB/s", 2, 0, 0},
    [FIRST_STALL] = {"async stall, first save", "ms", 0, 0, 0},
    [STALL] = {"async stall, later saves", "ms", 0, 0, 0},
    [ASYNC_TOTAL] = {"async save until durable", "ms", 0, 0, 0},
    [SAVE_MEMORY] = {"save: peak beyond the tensors", "MiB", 0, 0, 256},
    [LOAD_MEMORY] = {"load: peak beyond the tensors", "MiB", 0, 0, 256},
    [ASYNC_MEMORY] = {"async: peak beyond one more copy", "MiB", 0, 0, 256},
};

typedef struct bench {
    const char *folder, *cases;
    unsigned rounds;
    double scale;
    bool tune;
    sv_options options;
    sv_parity parity;
    fio_settings fio_writing, fio_reading;
    gpt_state gpt;
    int64_t step;
    uint64_t idle_bytes; /* resident with the tensors and no store */
    samples figures[FIGURE_COUNT];
} bench;

static bool wanted(const bench *run, const char *name) {
    return strstr(run->cases, name) != NULL;
}

static void record(bench *run, figure which, double value) {
    samples_add(&run->figures[which], value);
}

static void record_rate(bench *run, figure which, double seconds) {
    record(run, which, (double)run->gpt.bytes / seconds / GB);
}

static void record_peak(bench *run, figure which, uint64_t allowed_bytes) {
    double expected = (double)(run->idle_bytes + allowed_bytes);
    record(run, which, ((double)peak_resident_bytes() - expected) / MIB);
}

/* Ratios are taken within a round, because a disk's speed drifts. */
static void record_ratios(bench *run, figure ratio, figure ours, figure theirs) {
    const samples *above = &run->figures[ours], *below = &run->figures[theirs];
    for (size_t i = 0; i < above->count && i < below->count; i++)
        record(run, ratio, above->values[i] / below->values[i]);
}

static sv_store *open_store(const bench *run) {
    sv_store *store;
    malloc_trim(0);
    reset_peak_resident();
    require_ok(sv_store_open(STORE, &run->options, &store));
    return store;
}

static void time_fio(bench *run) {
    double write_rate = fio_write_rate(run->fio_writing, run->gpt.bytes);
    double read_rate = fio_read_rate(run->fio_reading, run->gpt.bytes);
    if (write_rate <= 0 || read_rate <= 0)
        give_up("fio failed; does this file system take direct I/O?");
    record(run, FIO_WRITE, write_rate / GB);
    record(run, FIO_READ, read_rate / GB);
    fio_remove_file();
}

static void time_buffered(bench *run) {
    settle_disk();
    warm_free_memory(run->gpt.bytes * 3 / 2);
    double start = clock_seconds();
    FILE *file = fopen(PLAIN_FILE, "w");
    if (!file)
        give_up("cannot create " PLAIN_FILE);
    for (size_t i = 0; i < run->gpt.tensor_count; i++) {
        const gpt_tensor *tensor = &run->gpt.tensors[i];
        require(fwrite(tensor->data, tensor->bytes, 1, file) == 1, "write " PLAIN_FILE);
    }
    require(fflush(file) == 0 && fsync(fileno(file)) == 0, "sync " PLAIN_FILE);
    record_rate(run, BUFFERED_WRITE, clock_seconds() - start);
    fclose(file);
    remove_tree(PLAIN_FILE);
}

/* Returns how much the store's files grew, as a share of the logical bytes. */
static double time_save(bench *run, sv_store *store, figure which) {
    uint64_t before = which == FIRST_SAVE ? 0 : tree_bytes(STORE);
    settle_disk();
    double start = clock_seconds();
    require_ok(sv_save(store, ++run->step, run->gpt.state, NULL));
    record_rate(run, which, clock_seconds() - start);
    return (double)(tree_bytes(STORE) - before) / (double)run->gpt.bytes;
}

static void time_saves(bench *run) {
    sv_store *store = open_store(run);
    if (run->parity.spare > 0)
        require_ok(sv_parity_set(store, run->parity));
    time_save(run, store, FIRST_SAVE);
    if (wanted(run, "save")) {
        gpt_state_change(&run->gpt);
        record(run, STORED, time_save(run, store, SAVE));
        record(run, UNCHANGED_STORED, 100 * time_save(run, store, UNCHANGED_SAVE));
    }
    record_peak(run, SAVE_MEMORY, 0);
    require_ok(sv_store_close(store));
}

static void time_load(bench *run) {
    uint64_t saved = gpt_state_fingerprint(&run->gpt);
    gpt_state_erase(&run->gpt);
    evict_tree(STORE);
    settle_disk();
    double start = clock_seconds();
    sv_store *store = open_store(run);
    require_ok(sv_load(store, "latest", run->gpt.state, 0, NULL));
    record_rate(run, LOAD, clock_seconds() - start);
    record_peak(run, LOAD_MEMORY, 0);
    require_ok(sv_store_close(store));
    if (gpt_state_fingerprint(&run->gpt) != saved)
        give_up("the loaded state differs from the saved one");
}

static void time_verify(bench *run) {
    evict_tree(STORE);
    settle_disk();
    sv_verify_result result;
    double start = clock_seconds();
    sv_store *store = open_store(run);
    require_ok(sv_verify(store, NULL, &result));
    record(run, VERIFY, (double)result.read_bytes / (clock_seconds() - start) / GB);
    require_ok(sv_store_close(store));
}

static void time_async(bench *run) {
    sv_store *store = open_store(run);
    for (int later = 0; later < 2; later++) {
        gpt_state_change(&run->gpt);
        settle_disk();
        sv_pending *pending;
        double start = clock_seconds();
        require_ok(sv_save_async(store, ++run->step, run->gpt.state, &pending));
        record(run, later ? STALL : FIRST_STALL, (clock_seconds() - start) * 1e3);
        require_ok(sv_pending_wait(pending, NULL));
        if (later)
            record(run, ASYNC_TOTAL, (clock_seconds() - start) * 1e3);
        sv_pending_free(pending);
    }
    record_peak(run, ASYNC_MEMORY, run->gpt.bytes);
    require_ok(sv_store_close(store));
}

static void run_round(bench *run) {
    if (wanted(run, "fio"))
        time_fio(run);
    if (wanted(run, "save") || wanted(run, "load") || wanted(run, "verify"))
        time_saves(run);
    if (wanted(run, "load"))
        time_load(run);
    if (wanted(run, "verify"))
        time_verify(run);
    remove_tree(STORE);
    if (wanted(run, "buffered"))
        time_buffered(run);
    if (wanted(run, "async"))
        time_async(run);
    remove_tree(STORE);
}

static void print_row(const row *about, const samples *series) {
    spread values = samples_spread(series);
    char target[32] = "";
    if (about->at_least > 0)
        snprintf(target, sizeof(target), ">= %g %s", about->at_least,
                 values.median >= about->at_least ? "met" : "MISSED");
    else if (about->at_most > 0)
        snprintf(target, sizeof(target), "<= %g %s", about->at_most,
                 values.median <= about->at_most ? "met" : "MISSED");
    printf("| %-32s | %-4s | %6.*f | %6.*f | %6.*f | %-14s |\n", about->name, about->unit,
           about->decimals, values.median, about->decimals, values.least, about->decimals,
           values.most, target);
}

static void print_fio(const char *direction, fio_settings settings) {
    printf("fio %s: %s, %u KiB blocks, %u deep, %u job(s)\n", direction, settings.engine,
           settings.block_kib, settings.depth, settings.jobs);
}

static void print_report(const bench *run) {
    printf("%.2f GB in %zu tensors, %u rounds; rates count logical bytes\n",
           (double)run->gpt.bytes / GB, run->gpt.tensor_count, run->rounds);
    if (wanted(run, "fio")) {
        print_fio("write", run->fio_writing);
        print_fio("read", run->fio_reading);
    }
    printf("\n| %-32s | unit | median |  least |   most | %-14s |\n", "figure", "target");
    printf("| --- | --- | ---: | ---: | ---: | --- |\n");
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        if (run->figures[i].count)
            print_row(&rows[i], &run->figures[i]);
}

static _Noreturn void fail_usage(void) {
    fputs(usage, stderr);
    exit(2);
}

static double parse_number(const char *text, double least, double most) {
    char *end;
    double number = strtod(text, &end);
    if (*end || !(number >= least && number <= most))
        fail_usage();
    return number;
}

static void parse_options(int argc, char **argv, bench *run) {
    static const struct option options[] = {
        {"dir", required_argument, NULL, 'd'},
        {"rounds", required_argument, NULL, 'r'},
        {"scale", required_argument, NULL, 's'},
        {"only", required_argument, NULL, 'o'},
        {"no-tune", no_argument, NULL, 'n'},
        {"engine", required_argument, NULL, 'e'},
        {"threads", required_argument, NULL, 't'},
        {"parity", required_argument, NULL, 'p'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'd')
            run->folder = optarg;
        else if (option == 'r')
            run->rounds = (unsigned)parse_number(optarg, 1, MAX_ROUNDS);
        else if (option == 's')
            run->scale = parse_number(optarg, 0.001, 1000);
        else if (option == 'o')
            run->cases = optarg;
        else if (option == 'n')
            run->tune = false;
        else if (option == 'e')
            run->options.engine = optarg;
        else if (option == 't')
            run->options.threads = (uint32_t)parse_number(optarg, 1, 1024);
        else if (option != 'p' || sv_parity_parse(optarg, &run->parity) != SV_OK)
            fail_usage();
    }
    if (optind < argc)
        fail_usage();
}

int main(int argc, char **argv) {
    static bench run = {.folder = ".",
                        .cases = "fio,buffered,save,load,verify,async",
                        .rounds = 7,
                        .scale = 1,
                        .tune = true,
                        .fio_writing = {"libaio", 1024, 32, 1},
                        .fio_reading = {"libaio", 1024, 32, 1}};
    parse_options(argc, argv, &run);
    scratch_enter(run.folder);
    run.gpt = gpt_state_new(run.scale);
    run.idle_bytes = resident_bytes();
    if (run.tune && wanted(&run, "fio"))
        fio_tune(run.gpt.bytes, &run.fio_writing, &run.fio_reading);
    for (unsigned round = 0; round < run.rounds; round++)
        run_round(&run);
    record_ratios(&run, SAVE_TO_FIO, SAVE, FIO_WRITE);
    record_ratios(&run, SAVE_TO_BUFFERED, SAVE, BUFFERED_WRITE);
    record_ratios(&run, LOAD_TO_FIO, LOAD, FIO_READ);
    record_ratios(&run, VERIFY_TO_FIO, VERIFY, FIO_READ);
    print_report(&run);
    gpt_state_free(&run.gpt);
    return 0;
}
