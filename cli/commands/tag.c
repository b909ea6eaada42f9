#include "output.h"

static json_t *tag_json(const sv_tag_info *tag) {
    return json_pack("{ss ss sI}", "name", tag->name, "id", tag->id, "step", (json_int_t)tag->step);
}

static sv_status list_tags(cli_call *call) {
    sv_tag_info *tags;
    size_t count;
    CLI_TRY(sv_tags_list(call->store, &tags, &count));
    bool json = cli_has(call, "json");
    json_t *list = json ? json_array() : NULL;
    for (size_t i = 0; i < count; i++) {
        if (json)
            cli_json_append(&list, tag_json(&tags[i]));
        else
            printf("%-24s  %s\n", CLI_SAFE(tags[i].name), CLI_NAME(tags[i].step, tags[i].id));
    }
    if (count == 0 && !json)
        puts("No tags yet");
    sv_tags_free(tags);
    return json ? cli_print_json(list) : SV_OK;
}

static sv_status run(cli_call *call) {
    sv_tag_options options = {.name = call->arguments[1],
                              .ref = call->arguments[2],
                              .replace = cli_has(call, "force"),
                              .remove = cli_has(call, "delete"),
                              .dry_run = cli_has(call, "dry-run")};
    if (options.remove && (!options.name || options.ref))
        return cli_misuse(call, "--delete takes a NAME, and no REF");
    CLI_TRY(cli_open_store(call, call->arguments[0], 0));
    if (!options.name)
        return list_tags(call);
    sv_tag_info tag;
    CLI_TRY(sv_tag(call->store, &options, &tag));
    if (cli_has(call, "json"))
        return cli_print_json(tag_json(&tag));
    if (options.remove)
        printf("%s the tag %s of %s\n", options.dry_run ? "Would delete" : "Deleted", tag.name,
               CLI_NAME(tag.step, tag.id));
    else
        printf("%s %s as %s\n", options.dry_run ? "Would tag" : "Tagged",
               CLI_NAME(tag.step, tag.id), tag.name);
    return SV_OK;
}

const cli_command cli_command_tag = {
    .name = "tag",
    .arguments = "STORE [NAME] [REF]",
    .summary = "name and protect a checkpoint, or list the tags",
    .description = "Gives a checkpoint a name that serves as a REF, and keeps retention from "
                   "removing it. Running jobs are not disturbed. Without NAME, lists the tags.",
    .example = "stepvault tag runs/gpt before-anneal 50000\n"
               "stepvault tag runs/gpt before-anneal --delete",
    .options = {{"force", CLI_FLAG, NULL, "move the tag if it exists", false},
                {"delete", CLI_FLAG, NULL, "delete the tag, but not its checkpoint", false},
                CLI_OPTION_DRY_RUN,
                CLI_OPTION_JSON},
    .run = run,
};
