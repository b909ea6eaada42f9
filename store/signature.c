#include "store/signature.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdio.h>

#include "format/text.h"

enum { PUBLIC_KEY_BYTES = 32, MOST_PEM_BYTES = 16384 };

struct sv_signing_key {
    EVP_PKEY *key;
    char id[2 * PUBLIC_KEY_BYTES + 1];
};

static sv_status parse_key(const char *pem, size_t size, bool is_private, sv_signing_key *out) {
    BIO *source = BIO_new_mem_buf(pem, (int)size);
    if (!source)
        return sv_fail_memory();
    /* With no passphrase at all, OpenSSL would prompt for one in the middle of a job. */
    char passphrase[] = "";
    (void)ERR_set_mark();
    out->key = is_private ? PEM_read_bio_PrivateKey(source, NULL, NULL, passphrase)
                          : PEM_read_bio_PUBKEY(source, NULL, NULL, passphrase);
    (void)ERR_pop_to_mark();
    BIO_free(source);
    uint8_t raw[PUBLIC_KEY_BYTES];
    if (!out->key || !EVP_PKEY_is_a(out->key, "ED25519") ||
        EVP_PKEY_get_raw_public_key(out->key, raw, &(size_t){sizeof raw}) != 1)
        return sv_fail(SV_ERR_INVALID, "it is not %s in PEM form. To make one: openssl %s",
                       is_private ? "an unencrypted Ed25519 private key" : "an Ed25519 public key",
                       is_private ? "genpkey -algorithm ed25519 -out key.pem"
                                  : "pkey -in key.pem -pubout -out key.pub");
    sv_hex_encode(raw, sizeof raw, out->id);
    return SV_OK;
}

static sv_status read_key(const char *path, bool is_private, sv_signing_key **out) {
    *out = NULL;
    FILE *file = fopen(path, "rbe");
    int number = errno;
    if (!file) {
        (void)sv_fail_errno(number, "cannot open the key %s", path);
        return SV_ERR_INVALID;
    }
    char pem[MOST_PEM_BYTES];
    (void)setvbuf(file, NULL, _IONBF, 0);
    size_t size = fread(pem, 1, sizeof pem, file);
    (void)fclose(file);
    sv_signing_key *key = calloc(1, sizeof *key);
    sv_status status = key ? parse_key(pem, size, is_private, key) : sv_fail_memory();
    OPENSSL_cleanse(pem, size);
    if (status != SV_OK) {
        sv_signing_key_free(key);
        return sv_fail_within(status, "the key %s", path);
    }
    *out = key;
    return SV_OK;
}

sv_status sv_private_key_read(const char *path, sv_signing_key **key) {
    return read_key(path, true, key);
}

sv_status sv_public_key_read(const char *path, sv_signing_key **key) {
    return read_key(path, false, key);
}

void sv_signing_key_free(sv_signing_key *key) {
    if (key)
        EVP_PKEY_free(key->key);
    free(key);
}

const char *sv_signing_key_id(const sv_signing_key *key) {
    return key->id;
}

sv_status sv_entry_sign(sv_entry *entry, const sv_signing_key *key) {
    sv_buffer bytes = {0};
    entry->is_signed = true;
    sv_status status = sv_entry_encode(entry, &bytes);
    sv_buffer_free(&bytes);
    SV_TRY(status);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool done = context && EVP_DigestSignInit(context, NULL, NULL, NULL, key->key) == 1 &&
                EVP_DigestSign(context, entry->signature, &(size_t){sizeof entry->signature},
                               entry->signed_hash.bytes, sizeof entry->signed_hash) == 1;
    EVP_MD_CTX_free(context);
    return done ? SV_OK : sv_fail(SV_ERR_NO_MEMORY, "OpenSSL could not sign the log entry");
}

sv_status sv_entry_is_signed_by(const sv_entry *entry, const sv_signing_key *key, bool *valid) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    (void)ERR_set_mark();
    bool ready = context && EVP_DigestVerifyInit(context, NULL, NULL, NULL, key->key) == 1;
    *valid = ready && entry->is_signed &&
             EVP_DigestVerify(context, entry->signature, sizeof entry->signature,
                              entry->signed_hash.bytes, sizeof entry->signed_hash) == 1;
    (void)ERR_pop_to_mark();
    EVP_MD_CTX_free(context);
    return ready ? SV_OK : sv_fail(SV_ERR_NO_MEMORY, "OpenSSL could not check a signature");
}
