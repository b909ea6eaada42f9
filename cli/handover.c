#include "handover.h"

sv_status cli_hand_over(cli_call *call, const char *job, const char *way_out) {
    (void)call;
    return cli_fail(SV_ERR_INVALID, "cannot %s: only safetensors is supported. %s", job, way_out);
}
