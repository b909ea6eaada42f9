#include "store/protect.h"

#include <stdio.h>
#include <string.h>

#include "format/stripes.h"
#include "store/kept.h"
#include "store/signature.h"

#define STANDING_PARITY "parity"

sv_parity sv_parity_of(const sv_entry *entry) {
    const json_t *pair = json_object_get(entry->standing, STANDING_PARITY);
    sv_parity parity = {(uint32_t)json_integer_value(json_array_get(pair, 0)),
                        (uint32_t)json_integer_value(json_array_get(pair, 1))};
    return sv_parity_is_valid(parity) ? parity : (sv_parity){0};
}

static const char *signer_of(const sv_entry *entry) {
    return json_string_value(json_object_get(entry->standing, SV_STANDING_SIGNER));
}

sv_status sv_check_signer(const sv_store *store, const sv_entry *entry) {
    const char *signer = signer_of(entry);
    if (!signer || (store->key && strcmp(signer, sv_signing_key_id(store->key)) == 0))
        return SV_OK;
    return sv_fail(SV_ERR_INVALID,
                   "%s takes only log entries signed with key %.12s, and this process has %s. Set "
                   "STEPVAULT_SIGNING_KEY to that key's PEM file.",
                   store->location, signer, store->key ? "another" : "none");
}

sv_status sv_protection_get(sv_store *store, sv_protection *protection) {
    *protection = (sv_protection){0};
    SV_TRY(sv_store_usable(store));
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_fresh_head(store, &head, &exists);
    const char *signer = signer_of(&head);
    protection->parity = sv_parity_of(&head);
    (void)snprintf(protection->signer, sizeof protection->signer, "%s", signer ? signer : "");
    sv_entry_free(&head);
    return status;
}

static sv_status fail_parity(const char *text) {
    return sv_fail(SV_ERR_INVALID,
                   "parity is \"off\" or DATA+SPARE, such as 8+2, with 1 to %d data files and 1 to "
                   "%d spare ones; not \"%s\"",
                   SV_MAX_DATA_STRIPES, SV_MAX_PARITY_STRIPES, text);
}

sv_status sv_parity_parse(const char *text, sv_parity *parity) {
    char first[4], second[4], more;
    *parity = (sv_parity){0};
    if (sscanf(text, " %3s %c", first, &more) == 1 && strcasecmp(first, "off") == 0)
        return SV_OK;
    if (sscanf(text, " %3[0-9] + %3[0-9] %c", first, second, &more) == 2)
        *parity =
            (sv_parity){(uint32_t)strtoul(first, NULL, 10), (uint32_t)strtoul(second, NULL, 10)};
    return sv_parity_is_valid(*parity) ? SV_OK : fail_parity(text);
}

typedef struct setting {
    const char *kind, *key;
    json_t *value; /* NULL removes it */
} setting;

static sv_status compose(void *context, const sv_entry *head, sv_entry *entry) {
    const setting *wanted = context;
    (void)head;
    entry->kind = wanted->kind;
    return sv_set_standing(entry, wanted->key, json_incref(wanted->value));
}

static sv_status record(sv_store *store, setting wanted) {
    sv_entry entry;
    sv_status status = sv_log_append(store, compose, &wanted, &entry);
    sv_entry_free(&entry);
    json_decref(wanted.value);
    return status;
}

sv_status sv_parity_set(sv_store *store, sv_parity parity) {
    SV_TRY(sv_store_usable(store));
    json_t *value = NULL;
    if (parity.data || parity.spare) {
        char text[32];
        (void)snprintf(text, sizeof text, "%u+%u", parity.data, parity.spare);
        if (!sv_parity_is_valid(parity))
            return fail_parity(text);
        value = json_pack("[ii]", (int)parity.data, (int)parity.spare);
        if (!value)
            return sv_fail_memory();
    }
    return record(store, (setting){STANDING_PARITY, STANDING_PARITY, value});
}

sv_status sv_signing_set(sv_store *store, bool required) {
    SV_TRY(sv_store_usable(store));
    if (required && !store->key)
        return sv_fail(SV_ERR_INVALID, "signing needs a key. Set STEPVAULT_SIGNING_KEY to the file "
                                       "made by: openssl genpkey -algorithm ed25519 -out key.pem");
    json_t *value = required ? json_string(sv_signing_key_id(store->key)) : NULL;
    if (required && !value)
        return sv_fail_memory();
    return record(store, (setting){SV_ENTRY_SIGNING, SV_STANDING_SIGNER, value});
}
