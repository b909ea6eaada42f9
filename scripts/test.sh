#!/usr/bin/env bash
# Installs what is missing, then runs every check. The last line counts the tests.
# Usage: scripts/test.sh [STAGE...]    Stages: release asan tsan fuzz neon demo lint pytest asan_cli
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
cd "$root"

all_stages=(release asan tsan fuzz neon demo lint pytest asan_cli)
reports=$root/build/reports
jobs=$(nproc)

# Older sanitizer runtimes crash under the address randomisation of newer kernels.
fixed_addresses=()
if setarch -R true 2>/dev/null; then fixed_addresses=(setarch -R); fi
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}

build() {
    configure "$@"
    cmake --build "$1" --parallel "$jobs" --target "${target:-all}" | sed '/^\[[0-9/]*\] /d'
}

build_plain() {
    build build -DSTEPVAULT_TESTS=ON -DSTEPVAULT_WERROR=ON
}

build_asan() {
    build build/asan -DSTEPVAULT_TESTS=ON -DSTEPVAULT_SANITIZE=address,undefined
}

run_ctest() {
    "${fixed_addresses[@]}" ctest --test-dir "$1" --parallel "$jobs" --timeout 600 \
        --no-tests=error --output-on-failure --output-junit "$reports/$stage.xml" \
        --test-output-size-passed 10000000 --test-output-size-failed 10000000 |
        sed '/^ *Start /d'
}

# A file stays on one worker, so the launches that its tests share are made once.
run_pytest() {
    PATH=$venv/bin:$PATH STEPVAULT_BUILD=$root/$1 "${fixed_addresses[@]}" "$venv/bin/python" \
        -m pytest -q --numprocesses "$jobs" --dist loadfile --durations 5 --show-capture=stderr \
        --junitxml "$reports/$stage.xml" "${@:2}"
}

stage_release() {
    build_plain
    run_ctest build
}

stage_asan() {
    build_asan
    run_ctest build/asan
}

stage_tsan() {
    target=c_tests build build/tsan -DSTEPVAULT_TESTS=ON -DSTEPVAULT_SANITIZE=thread
    run_ctest build/tsan
}

stage_fuzz() {
    CC=clang target=fuzzers build build/fuzz -DSTEPVAULT_FUZZ=ON -DSTEPVAULT_WERROR=ON \
        -DSTEPVAULT_SANITIZE=address,undefined -DSTEPVAULT_FUZZ_SECONDS="${FUZZ_SECONDS:-5}"
    run_ctest build/fuzz
}

stage_neon() {
    [[ $(uname -m) != x86_64 ]] || scripts/check-neon.sh
}

stage_demo() {
    build_plain
    timeout 600 scripts/demo.sh | sed '/^step /d'
}

stage_lint() {
    scripts/lint.sh
}

stage_pytest() {
    build_plain
    run_pytest build tests
}

stage_asan_cli() {
    build_plain
    build_asan
    run_pytest build/asan tests/cli
}

(($#)) || set -- "${all_stages[@]}"
for stage; do
    [[ " ${all_stages[*]} " == *" $stage "* ]] ||
        { echo "No stage \"$stage\". The stages are: ${all_stages[*]}" >&2 && exit 2; }
done

install_test_tools
rm -rf "$reports"
mkdir -p "$reports"
# PyTorch takes minutes to install, and the C stages do not need it.
install_python_tools &
installer=$!

outcomes=() times=()
for stage; do
    echo "== $stage"
    started=$SECONDS
    if [[ $installer && $stage =~ lint|pytest|asan_cli ]]; then
        wait "$installer"
        installer=
    fi
    # A condition such as `stage || ...` would switch off -e inside the stage.
    set +e
    (set -e && "stage_$stage")
    outcomes+=("$stage=$?")
    set -e
    times+=("$(printf '%-9s %4d s' "$stage" $((SECONDS - started)))")
done
[[ ! $installer ]] || wait "$installer"

printf '%s\n' "== summary" "${times[@]}" "$(printf '%-9s %4d s' total "$SECONDS")"
python3 scripts/tally.py "$reports" "${outcomes[@]}"
