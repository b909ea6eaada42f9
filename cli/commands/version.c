#include "output.h"

static json_t *names_json(const char *const *names) {
    json_t *list = json_array();
    for (; *names; names++)
        cli_json_append(&list, json_string(*names));
    return list;
}

static json_t *cuda_json(int version, int devices) {
    if (version == 0)
        return json_null();
    return json_pack("{so si}", "driver",
                     json_sprintf("%d.%d", version / 1000, version % 1000 / 10), "devices",
                     devices);
}

static json_t *nccl_json(int version) {
    if (version == 0)
        return json_null();
    return json_sprintf("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

static sv_status print_all(void) {
    sv_machine found;
    sv_status status = sv_machine_probe(&found);
    if (status != SV_OK)
        return status;
    return cli_print_json(json_pack(
        "{ss si so so ss so so}", "version", sv_version(), "format", SV_FORMAT_VERSION, "engines",
        names_json(found.engines), "vector_paths", names_json(found.vector_paths), "hashing",
        found.hashing, "cuda", cuda_json(found.cuda_version, found.cuda_devices), "nccl",
        nccl_json(found.nccl_version)));
}

static sv_status run(cli_call *call) {
    if (cli_has(call, "json"))
        return print_all();
    printf("stepvault %s (store format %d)\n", sv_version(), SV_FORMAT_VERSION);
    return SV_OK;
}

const cli_command cli_command_version = {
    .name = "version",
    .summary = "print the version",
    .description = "Prints the version, and the newest store format that it reads. With --json, "
                   "also the I/O engines, vector paths, CUDA driver and NCCL that work here.",
    .example = "stepvault version --json",
    .options = {CLI_OPTION_JSON},
    .run = run,
};
