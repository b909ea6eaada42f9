#include <string.h>

#include "output.h"

static sv_status print_protection(const cli_call *call, const sv_protection *now) {
    char parity[CLI_SHORT_BYTES] = "off";
    if (now->parity.spare > 0)
        (void)snprintf(parity, sizeof parity, "%u+%u", now->parity.data, now->parity.spare);
    if (cli_has(call, "json"))
        return cli_print_json(json_pack("{ss? so}", "parity", now->parity.spare ? parity : NULL,
                                        "signer",
                                        cli_json_text(now->signer[0] ? now->signer : NULL)));
    printf("Parity:  %s\n", parity);
    printf("Signing: %s%s\n", now->signer[0] ? "required, by key " : "not required",
           CLI_SAFE(now->signer));
    return SV_OK;
}

static sv_status run(cli_call *call) {
    const char *parity_text = cli_text(call, "parity", NULL);
    const char *signing = cli_text(call, "signing", NULL);
    sv_parity parity;
    if (parity_text && sv_parity_parse(parity_text, &parity) != SV_OK)
        return cli_misuse(call, "%s", sv_error_message());
    CLI_TRY(cli_open_store(call, call->arguments[0],
                           parity_text || signing ? CLI_STORE_MAY_CREATE : 0));
    if (signing)
        CLI_TRY(sv_signing_set(call->store, strcmp(signing, "on") == 0));
    if (parity_text)
        CLI_TRY(sv_parity_set(call->store, parity));
    sv_protection now;
    CLI_TRY(sv_protection_get(call->store, &now));
    return print_protection(call, &now);
}

const cli_command cli_command_protect = {
    .name = "protect",
    .arguments = "STORE",
    .summary = "show or set the store's parity and signing",
    .description =
        "With parity such as 8+2, each new pack is spread over 10 files, any 2 of which may be "
        "lost "
        "or damaged; loads read through it. Run repair to give it to the packs already there.\n"
        "With signing on, every change must be signed with the Ed25519 key in the PEM file that "
        "STEPVAULT_SIGNING_KEY names now. audit checks the signatures.\n"
        "Every job that saves to the store obeys these settings. Setting one creates the store.",
    .example = "stepvault protect runs/gpt --parity 8+2\nstepvault protect runs/gpt --signing on",
    .options = {{"parity", CLI_TEXT, "DATA+SPARE", "such as 8+2, or off", false},
                {"signing", CLI_CHOICE, "on|off", "require log entries to be signed", false},
                CLI_OPTION_JSON},
    .run = run,
};
