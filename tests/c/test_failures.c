/* Makes the Nth file call or allocation of each scenario fail, for every N. See docs/proof.md.
 * Usage: test_failures [PATTERN] */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "support/simulated/allocations.h"
#include "support/simulated/trial.h"

/* ThreadSanitizer is slow, and races do not depend on which call fails. */
#ifdef __SANITIZE_THREAD__
enum { STRIDE = 17 };
#else
enum { STRIDE = 1 };
#endif

typedef struct mishap {
    const char *name;
    fault fault; /* with no calls, it is allocations that fail */
    sv_status status;
    const char *words;
} mishap;

enum {
    NEED_SPACE = CALL_CREATE | CALL_PWRITE | CALL_FSYNC | CALL_FALLOCATE | CALL_LINK | CALL_MKDIR
};
enum {
    HAVE_REPLIES = CALL_CREATE | CALL_PWRITE | CALL_LINK | CALL_RENAME | CALL_UNLINK | CALL_MKDIR
};

static const mishap mishaps[] = {
    {"EIO", {CALL_ANY, .number = EIO}, SV_ERR_IO, "Input/output error"},
    {"EIO from then on", {CALL_ANY, .repeats = FOREVER, .number = EIO}, SV_ERR_IO, "Input/output"},
    {"lost reply", {HAVE_REPLIES, .number = EIO, .takes_effect = true}, SV_ERR_IO, "Input/output"},
    {"ENOSPC", {NEED_SPACE, .repeats = FOREVER, .number = ENOSPC}, SV_ERR_NO_SPACE, "No space"},
    {"short", {.calls = CALL_PREAD | CALL_PWRITE}, SV_OK, "no message is due"},
    {"no memory", {0}, SV_ERR_NO_MEMORY, "memory"},
    {"no memory from then on", {.repeats = UINT32_MAX}, SV_ERR_NO_MEMORY, "memory"},
};

static sv_status check_result(const scenario *plot, const mishap *kind, sv_status status,
                              const job_text *heard) {
    /* A rank that fails before it joins the others looks dead to them. */
    bool peer_left = plot->ranks > 0 && status == SV_ERR_GROUP;
    if (status != SV_OK && !peer_left &&
        (status != kind->status || !strstr(sv_error_message(), kind->words)))
        return sv_fail_within(SV_ERR_MISMATCH, "status %d hides the cause", status);
    if (!plot->mends && heard->text[0] &&
        (!strstr(heard->text, kind->words) || strstr(heard->text, "DAMAGED") ||
         strstr(heard->text, "passing over")))
        return sv_fail(SV_ERR_MISMATCH, "a false alarm: %s", heard->text);
    for (size_t i = 0; i < disk.name_count && !plot->mends; i++) {
        if (strcmp(disk.names[i].text, "damaged") == 0)
            return sv_fail(SV_ERR_MISMATCH, "a sound pack was marked as damaged");
    }
    return calls.open_count == 0 ? SV_OK : sv_fail(SV_ERR_MISMATCH, "a file was left open");
}

static void count_change(void *count) {
    ++*(uint64_t *)count;
}

/* `*struck` is false once `nth` is past the scenario's last call. */
static sv_status run_with(const scenario *plot, const mishap *kind, uint64_t nth, bool *struck) {
    static uint64_t change_count;
    uint64_t count_before = change_count;
    change_count = 0;
    calls = (simulated_calls){kind->fault, .after_change = count_change, .context = &change_count};
    calls.fault.nth = nth;
    if (!kind->fault.calls)
        allocations_refuse((refusal){.first = nth, .last = nth + kind->fault.repeats});
    process job = {.act = plot->act, .ranks = plot->ranks};
    sv_status status = process_run(&job);
    *struck = allocations_allow() + calls.failed_count > 0;
    calls.fault = (fault){0};
    if (!*struck)
        SV_TRY(status);
    SV_TRY(check_result(plot, kind, status, &job.heard));
    calls.after_change = NULL;
    /* Neighbouring allocations mostly fail between the same two changes to the disk. */
    bool is_as_before = !kind->fault.calls && !job.acknowledged && change_count == count_before;
    if (plot->only_reads || is_as_before)
        return SV_OK;
    if (nth % 2 || job.acknowledged)
        disk_cut_power(&nth);
    return trial_judge(plot, job.acknowledged);
}

static uint64_t run_count;

static void survives_failures(void **state) {
    const scenario *plot = *state;
    trial_prepare(plot);
    disk_image start = disk_snapshot();
    size_t mark = disk_mark();
    unsigned fault_count = 0;
    for (const mishap *kind = mishaps; kind < mishaps + SV_COUNT_OF(mishaps); kind++) {
        bool struck = true;
        uint64_t count = 0;
        for (uint64_t nth = 1, shown = 0; struck; nth += STRIDE, count += struck) {
            disk_release(mark);
            disk_restore(&start);
            if (run_with(plot, kind, nth, &struck) != SV_OK && (fault_count++, shown++ < 3))
                print_error("%s, at %" PRIu64 ": %s\n", kind->name, nth, sv_error_message());
        }
        run_count += count;
        print_message("%s: %" PRIu64 ". ", kind->name, count);
    }
    print_message("\n");
    assert_int_equal(fault_count, 0);
}

int main(int argc, char **argv) {
    int failed =
        trial_run_group("failing", survives_failures, CHEAP_ONES, argc > 1 ? argv[1] : NULL);
    printf("%" PRIu64 " failures in all\n", run_count);
    return failed > 0;
}
