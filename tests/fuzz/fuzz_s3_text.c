/* The text that the S3 back end reads: AWS's INI files, a credential_process's output, replies. */
#include "store/s3/credentials.h"
#include "store/s3/xml.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sv_view text = {data, size};
    sv_profile profile = {.name = "default"};
    if (sv_ini_parse(&profile.config, text) == SV_OK)
        sv_profile_service(&profile, "endpoint_url");
    sv_profile_free(&profile);

    sv_credentials credentials;
    sv_credentials_parse(text, &credentials);
    char found[SV_XML_TEXT_SIZE];
    sv_xml_find(text, "Error", "Code", found);
    return 0;
}
