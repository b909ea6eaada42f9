/* Writing small files durably, as sv_backend's `put` describes. */
#ifndef SV_STORE_IO_PUT_H
#define SV_STORE_IO_PUT_H

#include "store/io/folders.h"

sv_status sv_folders_put(sv_folders *folders, const sv_object *objects, size_t count,
                         sv_put_mode mode);

#endif
