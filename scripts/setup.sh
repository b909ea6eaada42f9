# shellcheck shell=bash
# Sourced by the other scripts. Each install_ function installs only what is missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${STEPVAULT_VENV:-$root/.venv}

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "Not Debian or Ubuntu: assuming that the likes of these are installed: $*" >&2
        return
    fi
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    echo "Installing ${missing[*]}"
    "${apt[@]}" update
    "${apt[@]}" -o DPkg::Lock::Timeout=300 install -y --no-install-recommends --no-remove \
        "${missing[@]}" >/dev/null
}

install_build_tools() {
    local packages=(
        build-essential cmake ninja-build pkg-config
        libaio-dev libexpat1-dev libjansson-dev liblz4-dev libssl-dev liburing-dev libxxhash-dev
        libisal-dev libopenblas-dev libopenmpi-dev openmpi-bin
    )
    [[ $(uname -m) != x86_64 ]] || packages+=(libipsec-mb-dev)
    # Any of libcurl's flavours will do, and they conflict with each other.
    pkg-config --exists libcurl 2>/dev/null || packages+=(libcurl4-openssl-dev)
    install_packages "${packages[@]}"
}

install_test_tools() {
    install_build_tools
    install_packages clang clang-tidy libclang-rt-dev libcmocka-dev shellcheck \
        ca-certificates git python3-venv fish groff-base zsh
    install_packages e2fsprogs mount xfsprogs
}

# Leaves $venv with the pinned packages.
install_python_tools() {
    if [[ ! -x $venv/bin/pip ]]; then
        python3 -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else sys.argv[1])' \
            "The tests need Python 3.11 or later: make a venv of one, and set STEPVAULT_VENV to it"
        python3 -m venv "$venv"
    fi
    cmp -s "$root/requirements-dev.txt" "$venv/installed.txt" && return
    echo "Installing requirements-dev.txt into $venv"
    "$venv/bin/pip" install --quiet --requirement "$root/requirements-dev.txt"
    cp "$root/requirements-dev.txt" "$venv/installed.txt"
}

# configure FOLDER [CMAKE OPTION...]. A folder made earlier keeps its generator.
configure() {
    local folder=$1
    shift
    CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$folder" --log-level=WARNING "$@" >/dev/null
}

# build_release [CMAKE OPTION...] leaves the programs in build/bin.
build_release() {
    configure "$root/build" "$@"
    cmake --build "$root/build" --parallel "$(nproc)"
}
