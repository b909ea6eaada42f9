"""Starts stepvault-train, and reads what it leaves behind."""

import json
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

TEXT = Path("/usr/share/common-licenses/GPL-3")

# For Open MPI 4 and 5: shared memory between ranks, loopback to the launcher, and root allowed.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def mpirun(ranks):
    return ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


def log_of(store):
    """The last line that was logged for each step, in order of step."""
    lines = map(json.loads, Path(f"{store}.log").read_text().splitlines())
    return [line for _, line in sorted({line["step"]: line for line in lines}.items())]


def column(store, key):
    return [line[key] for line in log_of(store)]


class Trainer:
    def __init__(self, program, run, run_stepvault):
        self.program, self.run, self.stepvault = program, run, run_stepvault

    def command(self, store, steps, *options, layout=None, data=TEXT, wrapper=()):
        """`layout` is (dp, tp, pp). Without one there is no mpirun."""
        words = [*wrapper, self.program, "--store", store, "--data", data, "--steps", steps]
        words += ["--log", f"{store}.log"]
        if layout:
            dp, tp, pp = layout
            words = [*mpirun(dp * tp * pp), *words, "--dp", dp, "--tp", tp, "--pp", pp]
        return [str(word) for word in [*words, *options]]

    def train(self, *arguments, status=0, **options):
        return self.run(*self.command(*arguments, **options), status=status)

    @contextmanager
    def started(self, store, *arguments, **options):
        """Yields the launcher, and a function from a rank to its process id."""
        wrapper = ["sh", "-c", 'echo $$ > "$0.pid$OMPI_COMM_WORLD_RANK"; exec "$@"', store]
        command = self.command(store, *arguments, wrapper=wrapper, **options)
        with Popen(command, stdout=PIPE, stderr=STDOUT, text=True) as launcher:
            try:
                yield launcher, lambda rank: int(Path(f"{store}.pid{rank}").read_text())
            finally:
                launcher.terminate()

    def digest(self, store, ref="latest"):
        return json.loads(self.stepvault("digest", store, ref, "--json").stdout)

    def history(self, store):
        return json.loads(self.stepvault("log", store, "--json").stdout)

    def tensors(self, store, pattern="*"):
        """Tensors of the latest checkpoint, for PyTorch."""
        from safetensors.torch import load_file

        exported = Path(f"{store}.safetensors")
        self.stepvault("export", store, exported, "--only", pattern)
        tensors = load_file(exported)
        exported.unlink()
        return tensors
