/* The back end for a directory on a local or network file system. */
#ifndef SV_STORE_IO_DIRECTORY_H
#define SV_STORE_IO_DIRECTORY_H

#include "store/io/backend.h"

sv_status sv_directory_open(const char *location, const char *engine, sv_backend **backend);

#endif
