/* Stepvault: a checkpoint store for large-model training. Programs include this header alone. */
#ifndef STEPVAULT_STEPVAULT_H
#define STEPVAULT_STEPVAULT_H

#include <stepvault/audit.h>
#include <stepvault/checkpoint.h>
#include <stepvault/convert.h>
#include <stepvault/core.h>
#include <stepvault/device.h>
#include <stepvault/history.h>
#include <stepvault/layout.h>
#include <stepvault/protect.h>
#include <stepvault/recover.h>
#include <stepvault/repair.h>
#include <stepvault/retention.h>
#include <stepvault/state.h>
#include <stepvault/store.h>
#include <stepvault/supervise.h>
#include <stepvault/verify.h>

#endif
