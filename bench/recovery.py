"""Shows that supervised runs survive a divergence, kills and a frozen rank. Fails if they do not.

python bench/recovery.py trainer|pytorch [--only divergence|kills] [--kills 20]
"""

import argparse
import json
import os
import random
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("STEPVAULT_BUILD", ROOT / "build")).resolve()
STEPVAULT = BUILD / "bin/stepvault"
ENVIRONMENT = {
    "PYTHONPATH": str(BUILD / "python"),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
# Each is followed by its store.
JOBS = {
    "trainer": [
        *shlex.split("mpirun --oversubscribe --bind-to none -n 2"),
        BUILD / "bin/stepvault-train",
        *shlex.split("--data /usr/share/common-licenses/GPL-3 --layers 1 --width 32 --context 16"),
        "--store",
    ],
    "pytorch": [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
        *shlex.split("--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"),
        ROOT / "examples/supervised.py",
    ],
}


class Run:
    def __init__(self, job, store, steps, *options, supervised=False):
        self.store, self.log = store, Path(f"{store}.log")
        self.log.touch()
        log_option = "--log" if job[-1] == "--store" else "--log-file"  # torchrun claims --log
        words = [*job, store, "--steps", steps, "--save-every", 25, log_option, self.log, *options]
        limits = "--hang-timeout 8 --start-timeout 300 --grace 1 --backoff 0.1 --max-restarts 99"
        if supervised:
            words = [STEPVAULT, "run", store, *limits.split(), "--", *words]
        with open(f"{store}.out", "w") as out:
            self.process = subprocess.Popen(
                list(map(str, words)), stdout=out, stderr=out, env=os.environ | ENVIRONMENT
            )

    def finish(self):
        if self.process.wait() != 0:
            sys.exit(Path(f"{self.store}.out").read_text()[-4000:])
        return self

    def final_loss(self):
        """The mean of the last 200 steps."""
        lines = self.log.read_text().splitlines()[-200:]
        return statistics.mean(json.loads(line)["loss"] for line in lines)

    def last_step(self):
        lines = self.log.read_bytes()[-400:].split(b"\n")
        return json.loads(lines[-2])["step"] if len(lines) > 2 else 0

    def events(self, *kinds):
        journal = Path(f"{self.store}/.control/journal")
        lines = map(json.loads, journal.read_text().splitlines() if journal.exists() else [])
        return [line["message"] for line in lines if line["event"] in kinds]

    def digest(self):
        return json.loads(subprocess.check_output([STEPVAULT, "digest", self.store, "--json"]))

    def wait_until(self, condition):
        while not condition():
            if self.process.poll() is not None:
                sys.exit(f"the run ended early:\n{Path(f'{self.store}.out').read_text()[-4000:]}")
            time.sleep(0.005)


def children(process):
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


def launcher_and_ranks(process):
    while len(ranks := children(process)) == 1:
        process = ranks[0]
    return process, ranks


def prove_divergence(job, folder, arguments):
    steps, fault = arguments.steps, ["--corrupt-at", arguments.steps // 3]
    clean = Run(job, folder / "clean", steps).finish().final_loss()
    ruined = Run(job, folder / "ruined", steps, *fault, "--unguarded").finish().final_loss()
    run = Run(job, folder / "mended", steps, *fault, supervised=True).finish()
    mended = run.final_loss()
    print(*run.events("rewind", "reset"), sep="\n")
    print(f"| clean | {clean:.4f} |\n| corrupted moments | {ruined:.4g} |")
    print(f"| the same, supervised | {mended:.4f} ({mended / clean - 1:+.2%}) |")
    return ruined > 2 * clean and abs(mended / clean - 1) < 0.02


def disturb(run, step, number, dice):
    """Once the attempt that is running has reached `step`, signals a rank or the launcher."""
    size, failures = run.log.stat().st_size, len(run.events("crash", "hang"))
    run.wait_until(lambda: run.log.stat().st_size > size and run.last_step() >= step)
    launcher, ranks = launcher_and_ranks(run.process.pid)
    os.kill(dice.choice(ranks if number == signal.SIGSTOP else [launcher, *ranks]), number)
    run.wait_until(lambda: len(run.events("crash", "hang")) > failures)


def prove_kills(job, folder, arguments):
    dice = random.Random(arguments.seed)
    signals = [signal.SIGKILL] * arguments.kills
    signals.insert(dice.randrange(len(signals) + 1), signal.SIGSTOP)
    steps = sorted(dice.sample(range(10, arguments.steps * 3 // 4), len(signals)))
    calm = Run(job, folder / "calm", arguments.steps).finish().digest()
    run = Run(job, folder / "killed", arguments.steps, supervised=True)
    try:
        for step, number in zip(steps, signals, strict=True):
            disturb(run, step, number, dice)
        digest = run.finish().digest()
    finally:
        run.process.kill()
    crashes, hangs = len(run.events("crash")), len(run.events("hang"))
    same = sum(digest.get(name) == value for name, value in calm.items())
    print(*run.events("advice"), sep="\n")
    print(f"| {crashes} crashes, {hangs} hung | {same} of {len(calm)} tensors bit-identical |")
    return digest == calm and hangs > 0 and crashes + hangs == len(signals)


def main():
    proofs = {"divergence": prove_divergence, "kills": prove_kills}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--only", choices=proofs)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--prefix", default="", help="goes before each launch, such as nice")
    arguments = parser.parse_args()
    job = [*shlex.split(arguments.prefix), *JOBS[arguments.job]]
    with tempfile.TemporaryDirectory() as folder:
        for name in [arguments.only] if arguments.only else proofs:
            if not proofs[name](job, Path(folder), arguments):
                sys.exit(f"{name}: FAILED")


if __name__ == "__main__":
    main()
