/* Opening the store and the checkpoint that a command works on. */
#include "output.h"
#include "progress.h"

sv_status cli_open_store(cli_call *call, const char *location, unsigned flags) {
    sv_options options = {
        .must_exist = !(flags & CLI_STORE_MAY_CREATE),
        .warn = cli_warn,
        .progress = flags & CLI_STORE_NO_PROGRESS ? NULL : cli_progress,
    };
    return sv_store_open(location, &options, &call->store);
}

sv_status cli_open_checkpoint(cli_call *call, const char *location, const char *ref,
                              unsigned flags) {
    CLI_TRY(cli_open_store(call, location, flags));
    return sv_checkpoint_open(call->store, ref, &call->checkpoint);
}

sv_read_options cli_read_options(const cli_call *call) {
    cli_given only = cli_texts(call, "only");
    return (sv_read_options){
        .only = only.texts, .only_count = only.count, .warn = cli_warn, .progress = cli_progress};
}
