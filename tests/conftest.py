"""Finds the build under test: $STEPVAULT_BUILD, or build/ in the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("STEPVAULT_BUILD", ROOT / "build")).resolve()

# The tests, and the Python processes that they start, import the package from that build. Python
# cannot load a sanitized library, so then it comes from the plain build.
CACHE = BUILD / "CMakeCache.txt"
SANITIZED = CACHE.exists() and "STEPVAULT_SANITIZE:STRING=\n" not in CACHE.read_text()
PACKAGE = str((ROOT / "build" if SANITIZED else BUILD) / "python")
sys.path.insert(0, PACKAGE)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGE, os.environ.get("PYTHONPATH")]))
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


@pytest.fixture(scope="session")
def checkout():
    return ROOT


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def sanitized():
    return SANITIZED


@pytest.fixture(scope="session")
def run():
    """run(*command, status=0) returns the ended process, having checked its exit status."""

    def run_command(*command, status=0, timeout=120, **options):
        words = [str(word) for word in command]
        done = subprocess.run(words, capture_output=True, text=True, timeout=timeout, **options)
        assert status in (None, done.returncode), f"{words}:\n{done.stdout}\n{done.stderr}"
        return done

    return run_command


@pytest.fixture(scope="session")
def run_stepvault(run):
    """Like run, for the stepvault command."""
    return lambda *arguments, **options: run(BUILD / "bin" / "stepvault", *arguments, **options)


@pytest.fixture(scope="session")
def torchrun(run):
    """torchrun(ranks, script, *arguments) is like run, on loopback."""

    def launch(ranks, *arguments, **options):
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return run(*launcher, *loopback, *arguments, **options)

    return launch
