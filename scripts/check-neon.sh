#!/usr/bin/env bash
# On an x86 machine, checks under emulation that the NEON path gives the portable path's bytes.
# On an Arm machine the ordinary tests do that.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

cd "$root"
install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross libcmocka-dev qemu-user
mkdir -p build/neon
# The linker drops the test helpers that need cmocka, so only its header is used.
aarch64-linux-gnu-gcc -std=gnu11 -O2 -Wall -Wextra -Wshadow -Werror -D_GNU_SOURCE \
    -DSTEPVAULT_VERSION='""' -I. -Iinclude -Itests/c -idirafter /usr/include \
    -static -ffunction-sections -Wl,--gc-sections -o build/neon/check \
    tests/cross/neon.c tests/c/support/{testing,values}.c \
    format/{cpu,dtype,floats,health}.c format/{tiered,vector}/*.c -lm
qemu-aarch64 build/neon/check
