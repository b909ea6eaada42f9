#!/usr/bin/env bash
# Checks formatting, static analysis and types.
# Usage: scripts/lint.sh [FILE...]    Without files it checks all that git does not ignore.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

files=()
for file; do files+=("$(realpath -e --relative-to="$root" "$file")"); done
cd "$root"
install_test_tools
install_python_tools
PATH=$venv/bin:$PATH
(($#)) || mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
((${#files[@]})) || { echo "lint: git lists no files here; name the files to check" >&2 && exit 2; }

status=0

# check PATTERN COMMAND... runs the command on the files that match, if there are any.
check() {
    local pattern=$1 file matches=()
    shift
    for file in "${files[@]}"; do
        [[ -f $file && $file =~ $pattern ]] && matches+=("$file")
    done
    ((${#matches[@]})) || return 0
    "$@" "${matches[@]}" || { echo "lint: $1 failed" >&2 && status=1; }
}

# shellcheck disable=SC2317 # called through check
tidy() {
    configure build/lint -DSTEPVAULT_TESTS=ON &&
        printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p build/lint 2>&1 |
        sed -E '/^[0-9]+ warnings? generated/d'
}

check '\.[ch]$' clang-format --dry-run --Werror
check '\.pyi?$' ruff check --quiet
check '\.pyi?$' ruff format --quiet --diff
check '\.sh$|^\.ci/run$' shellcheck --external-sources
check '^python/stepvault/.*\.py$' mypy --strict --no-error-summary
check '\.c$' tidy
exit $status
