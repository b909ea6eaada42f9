/* What this machine offers. */
#include <stepvault/device.h>

#include "format/cpu.h"
#include "format/hash.h"
#include "store/device/nccl.h"
#include "store/io/engine.h"

sv_status sv_machine_probe(sv_machine *machine) {
    *machine = (sv_machine){0};
    const sv_engine_kind *kinds[] = {&sv_engine_uring, &sv_engine_aio, &sv_engine_threads};
    for (size_t i = 0, count = 0; i < SV_COUNT_OF(kinds); i++) {
        if (sv_engine_choose(kinds[i]->name, &kinds[i]) == SV_OK)
            machine->engines[count++] = kinds[i]->name;
    }
    for (int path = (int)sv_path_in_use(), count = 0; path >= 0; path--) {
        if (sv_path_is_supported((sv_path)path))
            machine->vector_paths[count++] = sv_path_name((sv_path)path);
    }
    if (sv_cuda_load() == SV_OK && sv_cuda.cuDeviceGetCount(&machine->cuda_devices) == 0)
        (void)sv_cuda.cuDriverGetVersion(&machine->cuda_version);
    if (sv_nccl_load() == SV_OK)
        (void)sv_nccl.ncclGetVersion(&machine->nccl_version);
    sv_hasher *hasher;
    SV_TRY(sv_hasher_new(&hasher));
    machine->hashing = sv_hasher_name(hasher);
    sv_hasher_free(hasher);
    return SV_OK;
}
