#!/usr/bin/env bash
# Builds Stepvault, and runs the GPU tests and benchmark. Needs a GPU, CMake, a C compiler, and a
# python3 with PyTorch and pytest; no network, and it installs nothing.
#   scripts/gpu-check.sh --pack FOLDER     on Debian 12 with a network: fetches all else it needs
#   scripts/gpu-check.sh [--with FOLDER] [build] [test] [bench [OPTION...]]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/gpu

pack() {
    mkdir -p "$1"
    cd "$1"
    apt-get download pkgconf pkgconf-bin libpkgconf3 libaio-dev libaio1 libexpat1-dev libexpat1 \
        libjansson-dev libjansson4 liblz4-dev liblz4-1 libssl-dev libssl3 liburing-dev liburing2 \
        libxxhash-dev libxxhash0 libipsec-mb-dev libipsec-mb1 libcurl4-openssl-dev \
        libisal-dev libisal2
    for version in 3.11 3.12 3.13; do
        python3 -m pip download --quiet --only-binary=:all: --python-version $version cffi
    done
}

# Programs find these libraries by their run path, so the machine's own programs keep theirs.
unpack() {
    local prefix=$build/prefix libraries
    libraries=$prefix/usr/lib/$(uname -m)-linux-gnu
    rm -rf "$prefix"
    mkdir -p "$prefix"
    for package in "$1"/*.deb; do dpkg-deb --extract "$package" "$prefix"; done
    # Debian keeps some libraries under /lib, and links to them by absolute path.
    [[ ! -d $prefix/lib ]] || cp -a "$prefix/lib" "$prefix/usr"
    find "$prefix/usr/lib" -lname '/*' | while read -r link; do
        ln -sf "$(basename "$(readlink "$link")")" "$link"
    done
    python3 -m pip install --quiet --no-index --find-links "$1" --target "$prefix/python" cffi
    printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$prefix/usr/bin/pkgconf" \
        >"$prefix/pkg-config"
    chmod +x "$prefix/pkg-config"
    export PKG_CONFIG=$prefix/pkg-config PKG_CONFIG_SYSROOT_DIR=$prefix \
        PKG_CONFIG_LIBDIR=$libraries/pkgconfig CMAKE_PREFIX_PATH=$prefix/usr \
        CPATH=$prefix/usr/include/${libraries##*/} LDFLAGS="-Wl,-rpath,$libraries -L$libraries" \
        PYTHONPATH=$prefix/python${PYTHONPATH:+:$PYTHONPATH}
}

case ${1:-} in
--pack) pack "${2:?--pack needs a folder}" && exit ;;
--with) unpack "$(realpath "${2:?--with needs the folder that --pack filled}")" && shift 2 ;;
esac
(($#)) || set -- build test bench
cd "$root"
export STEPVAULT_BUILD=$build PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

failed=0
while (($#)); do
    stage=$1
    shift
    case $stage in
    build)
        cmake -B "$build" --log-level=WARNING -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON >/dev/null
        cmake --build "$build" --parallel "$(nproc)" --target stepvault_python >/dev/null
        "$build/bin/stepvault" version --json
        ;;
    test)
        # Without a GPU the tests would all be skipped, and that is no success here.
        python3 -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "No GPU")'
        python3 -m pytest -q --tb=short tests/gpu || failed=1
        ;;
    bench)
        python3 bench/gpu.py "$@" || failed=1
        break
        ;;
    *) echo "No stage \"$stage\". The stages are: build test bench" >&2 && exit 2 ;;
    esac
done
echo "Took $SECONDS s"
exit $failed
