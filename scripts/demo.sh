#!/usr/bin/env bash
# Installs what is missing and builds. Then trains a GPT, kills it in the middle of a save, resumes
# it, carries it over to other numbers of ranks, and has a supervisor mend a divergence. Each claim
# is checked as it is made.
# Usage: scripts/demo.sh [CMAKE OPTION...]
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

steps=100
save_every=20
model=(--width 128 --lr 0.001)

# For Open MPI 4 and 5: shared memory between ranks, loopback to the launcher, and root allowed.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_oob_tcp_if_include=lo
launch=(mpirun --oversubscribe --bind-to none)

scene() {
    printf '\n== %s\n' "$*"
}

die() {
    echo "The demo failed: $*" >&2
    exit 1
}

# Prints a command, then runs it.
show() {
    echo "\$ $*"
    "$@"
}

# train RANKS STORE STEPS [OPTION...]
train() {
    echo "\$ mpirun -n $1 ${trainer[*]} --store $2 --steps ${*:3}"
    "${launch[@]}" -n "$1" "${trainer[@]}" --store "$2" --steps "${@:3}" </dev/null |
        sed -u '/: saving$/d'
}

latest_step() {
    stepvault log "$1" --json | grep -o '"step": *[0-9]*' | sed -n '1s/[^0-9]//gp'
}

# same_tensors STORE REF STORE REF
same_tensors() {
    stepvault digest "$1" "$2" >first.digest
    stepvault digest "$3" "$4" >second.digest
    cmp -s first.digest second.digest || die "$1 at $2 differs from $3 at $4"
    echo "All $(wc -l <first.digest) tensors (weights, FP32 masters, both Adam moments) have the" \
        "same SHA-256 in $1 at $2 and in $3 at $4."
}

count_packs() {
    local files=("$1"/packs/*)
    pack_count=${#files[@]}
}

# kill_in_save STORE STEP trains on 2 ranks, and kills rank 1 once that save has begun to write.
kill_in_save() {
    local line victim deadline before=0
    # shellcheck disable=SC2016 # each rank's shell expands these
    local note_pid=(sh -c 'echo $$ >"rank$OMPI_COMM_WORLD_RANK.pid" && exec "$@"' sh)
    while IFS= read -r line; do
        echo "$line"
        if [[ $line == "step $(($2 - save_every)): saved"* || $line == resumed* ]]; then
            count_packs "$1" && before=$pack_count
            read -r victim <rank1.pid
        elif [[ $line == "step $2: saving" ]]; then
            deadline=$((SECONDS + 5))
            while count_packs "$1" && ((pack_count == before && SECONDS < deadline)); do :; done
            kill -KILL "$victim"
            echo "\$ kill -KILL $victim    # rank 1"
            cat >/dev/null
        fi
    done < <("${launch[@]}" -n 2 "${note_pid[@]}" "${trainer[@]}" --store "$1" \
        --steps $((2 * steps)) </dev/null 2>&1)
    count_packs "$1"
    stray_packs=$((pack_count - before))
}

scene_undisturbed() {
    scene "Train a GPT on $(wc -c <text.txt) bytes of text, on 2 ranks, undisturbed"
    train 2 calm $steps
}

scene_crash() {
    scene "Train it again, and kill a rank while it saves"
    # A save takes milliseconds, and may win the race. Then the next one is tried.
    local step=$((2 * save_every))
    while ((step <= steps)); do
        kill_in_save crashed $step
        if (($(latest_step crashed) < step && stray_packs > 0)); then
            echo "The save of step $step had begun $stray_packs pack file(s), and never committed:"
            show stepvault log crashed
            return
        fi
        echo "The kill missed the save of step $step. Trying the next."
        step=$(($(latest_step crashed) + save_every))
    done
    die "no kill came in time to interrupt a save"
}

scene_resume() {
    scene "Run the same command again"
    train 2 crashed $steps
    same_tensors calm $steps crashed $steps
}

scene_reshard() {
    scene "Go on with 3 ranks, with no conversion. They first save what they loaded"
    train 3 crashed $((steps + save_every)) --save-first
    same_tensors calm $steps crashed latest~1
    scene "And with 4, as 2 pipeline stages of 2 tensor-parallel ranks"
    train 4 crashed $((steps + 2 * save_every)) --tp 2 --pp 2
}

# final_loss LOG prints the mean of its last 200 steps.
final_loss() {
    tail -n 200 "$1" | awk '{ sum += $4 } END { printf "%.4f", sum / NR }'
}

scene_divergence() {
    local small=(stepvault-train --data text.txt --layers 2 --width 32 --steps 1200)
    local fault=(--corrupt-at 430) clean ruined mended
    scene "Corrupt Adam's moments at step 430 of a smaller GPT, without and with a supervisor"
    "${small[@]}" --store clean --log clean.log >/dev/null
    "${small[@]}" --store ruined --log ruined.log "${fault[@]}" --unguarded >/dev/null
    show stepvault run mended -- "${small[@]}" --store mended --log mended.log "${fault[@]}" 2>&1 |
        sed -nu '/^step [0-9]*: sav/d; /^step [0-9]*00:/p; /^step [0-9]*:/!p'
    clean=$(final_loss clean.log) ruined=$(final_loss ruined.log) mended=$(final_loss mended.log)
    echo "The final loss is $clean undisturbed, $ruined left alone, and $mended supervised."
    awk "BEGIN { exit !($ruined > 2 * $clean && $mended < 1.02 * $clean) }" ||
        die "the supervised run alone should end within 2% of the undisturbed one"
}

scene_verify() {
    scene "Check every byte of every checkpoint"
    show stepvault log crashed
    show stepvault verify crashed
}

install_build_tools
build_release "$@"
PATH=$root/build/bin:$PATH
command -v stepvault-train >/dev/null || die "stepvault-train needs MPI and OpenBLAS to be built"
trainer=(stepvault-train --data text.txt --save-every "$save_every" "${model[@]}")

work=$root/build/demo
rm -rf "$work"
mkdir -p "$work"
cd "$work"
if [[ -d /usr/share/common-licenses ]]; then
    find /usr/share/common-licenses -type f -print0 | sort -z | xargs -0 cat >text.txt
else
    cat "$root"/docs/*.md >text.txt
fi

started=$SECONDS
scene_undisturbed
scene_crash
scene_resume
scene_reshard
scene_verify
scene_divergence
scene "Done in $((SECONDS - started)) s. The stores are in $work"
