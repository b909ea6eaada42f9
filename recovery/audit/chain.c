/* Whether the log is the one that was written. The survey itself checks each link of the chain. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "format/text.h"
#include "recovery/audit/auditor.h"
#include "store/protect.h"

enum { FEWEST_HEAD_DIGITS = 16 };

sv_status sv_audit_begin_log(sv_auditor *auditor) {
    const char *head = auditor->options.expect_head;
    char more;
    if (head && (sscanf(head, " %64[0-9a-fA-F] %c", auditor->expected_head, &more) != 1 ||
                 strlen(auditor->expected_head) < FEWEST_HEAD_DIGITS))
        return sv_fail(SV_ERR_INVALID,
                       "the expected head is %d to 64 hex digits, as an earlier audit printed "
                       "them; not \"%s\"",
                       FEWEST_HEAD_DIGITS, head);
    const char *path = auditor->options.public_key;
    return path ? sv_public_key_read(path, &auditor->key) : SV_OK;
}

static void report_unsigned(sv_auditor *auditor) {
    uint64_t first = auditor->unsigned_first, count = auditor->unsigned_count;
    char which[64];
    if (count == 0)
        return;
    (void)snprintf(which, sizeof which, "entries %" PRIu64 " to %" PRIu64 " are", first,
                   first + count - 1);
    if (count == 1)
        (void)snprintf(which, sizeof which, "entry %" PRIu64 " is", first);
    sv_audit_report(
        auditor, "signature", !auditor->is_vouched, NULL, "%s not signed by this key%s", which,
        auditor->is_vouched ? "; the entry that turned signing on vouches for them" : "");
    auditor->unsigned_count = 0;
}

static sv_status check_signature(sv_auditor *auditor, const sv_entry *entry) {
    bool valid;
    SV_TRY(sv_entry_is_signed_by(entry, auditor->key, &valid));
    if (!valid) {
        auditor->unsigned_first = entry->sequence;
        auditor->unsigned_count++;
        return SV_OK;
    }
    report_unsigned(auditor);
    auditor->result.signed_count++;
    /* Any other entry was signed by a job that never looked at what it was building on. */
    auditor->is_vouched |= strcmp(entry->kind, SV_ENTRY_SIGNING) == 0 &&
                           json_object_get(entry->standing, SV_STANDING_SIGNER);
    return SV_OK;
}

sv_status sv_audit_entry(void *context, const sv_entry *entry) {
    sv_auditor *auditor = context;
    if (!entry->kind) {
        report_unsigned(auditor);
        auditor->is_vouched = false;
        return SV_OK;
    }
    char hash[SV_ID_TEXT_SIZE];
    sv_hex_encode(entry->hash.bytes, sizeof entry->hash.bytes, hash);
    uint64_t later = auditor->survey.result.entry_count - 1 - entry->sequence;
    const char *expected = auditor->expected_head;
    if (*expected && strncasecmp(hash, expected, strlen(expected)) == 0) {
        auditor->found_head = true;
        if (later > 0)
            sv_audit_report(auditor, "chain", false, NULL,
                            "the expected head is entry %" PRIu64 ", and %" PRIu64 " more followed",
                            entry->sequence, later);
    }
    if (strcmp(entry->kind, SV_ENTRY_LOST) == 0)
        sv_audit_report(auditor, "chain", false, NULL,
                        "entry %" PRIu64 " was lost, and a repair wrote it off", entry->sequence);
    if (later == 0 && entry->is_signed && !auditor->key)
        sv_audit_report(auditor, "signature", false, NULL,
                        "the log is signed, but no public key was given to check it with");
    return auditor->key ? check_signature(auditor, entry) : SV_OK;
}

void sv_audit_end_log(sv_auditor *auditor) {
    report_unsigned(auditor);
    if (auditor->expected_head[0] && !auditor->found_head)
        sv_audit_report(auditor, "chain", true, NULL,
                        "no entry has the expected hash %s: the log was cut off or rewritten",
                        auditor->expected_head);
}

/* Both keep the order in which the metrics were set. */
static bool has_same_metrics(const sv_summary *logged, const sv_manifest *root) {
    bool same = logged->metric_count == root->metrics.count;
    for (size_t i = 0; i < logged->metric_count && same; i++) {
        const sv_metric *a = &logged->metrics[i], *b = &root->metrics.items[i];
        same = strcmp(a->name, b->name) == 0 &&
               (a->value == b->value || (isnan(a->value) && isnan(b->value)));
    }
    return same;
}

void sv_audit_summary(sv_auditor *auditor, const sv_entry *commit) {
    const sv_summary *logged = &commit->checkpoint;
    const sv_manifest *root = &auditor->checkpoint->manifest;
    uint64_t logical_bytes = 0;
    for (size_t i = 0; i < root->tensors.count; i++)
        logical_bytes += root->tensors.items[i].info.logical_bytes;
    sv_digest parent = {0};
    (void)sv_hex_decode(logged->parent, parent.bytes, sizeof parent.bytes);
    const char *field = memcmp(&parent, &root->parent, sizeof parent) != 0 ? "parent"
                        : logged->ranks != root->ranks                     ? "number of ranks"
                        : logged->logical_bytes != logical_bytes           ? "size"
                        : !has_same_metrics(logged, root)                  ? "metrics"
                                                                           : NULL;
    if (field)
        sv_audit_report(auditor, "summary", true, NULL,
                        "log entry %" PRIu64 " and the manifest disagree about its %s",
                        commit->sequence, field);
}
