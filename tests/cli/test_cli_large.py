"""A tensor of many windows: bounded memory, and what happens halfway through."""

import hashlib
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import safetensors
import torch
from cli_support import entry, file_bytes

ROWS, COLUMNS = 161, 1_000_003
MEMORY_LIMIT = 400 << 20


def row(index, base=np.random.default_rng(0).standard_normal(COLUMNS, np.float32)):  # noqa: B008
    return base * np.float32(index + 1)


@pytest.fixture(scope="module")
def large(tmp_path_factory, run_stepvault):
    """A folder with in.safetensors and a store of it, and the tensor's digest."""
    folder = tmp_path_factory.mktemp("large")
    digest = hashlib.sha256()
    with open(folder / "in.safetensors", "wb") as file:
        file.write(file_bytes({"x": entry(0, 4 * ROWS * COLUMNS, "F32", [ROWS, COLUMNS])}))
        for data in map(row, range(ROWS)):
            file.write(data)
            digest.update(data)
    run_stepvault("import", folder / "in.safetensors", folder / "store")
    yield folder, digest.hexdigest()
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def stop_midway(command, folder, pattern, number):
    # On a busy machine, the command must not outrun this loop.
    with subprocess.Popen(["nice", "-n", "19", *command], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(folder.glob(pattern)):
            time.sleep(0.001)
        process.send_signal(number)
        assert process.wait(60) == -number


def test_a_file_larger_than_memory(large, run, program, sanitized, tmp_path):
    folder, digest = large
    assert (folder / "in.safetensors").stat().st_size > 1.5 * MEMORY_LIMIT
    # A sanitizer maps far more than any limit. Each thread has buffers and a stack.
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    limit = [] if sanitized else ["taskset", "-c", cpus, "prlimit", f"--data={MEMORY_LIMIT}"]
    run(*limit, program, "import", folder / "in.safetensors", tmp_path / "store")
    assert run(*limit, program, "digest", tmp_path / "store").stdout == f"{digest}  x\n"
    exported = tmp_path / "out.safetensors"
    for name, dtype in ("f32", torch.float32), ("bf16", torch.bfloat16):
        run(*limit, program, "export", tmp_path / "store", exported, "--force", "--dtype", name)
        with safetensors.safe_open(exported, "pt") as file:
            for index, got in enumerate(file.get_tensor("x")):
                assert torch.equal(got, torch.from_numpy(row(index)).to(dtype))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_export_looks_incomplete(large, program, out, number):
    stop_midway([program, "export", large[0] / "store", out], out, "*.partial", number)
    left = [path.suffix for path in out.iterdir()]
    assert left == ([".partial"] if number == signal.SIGKILL else [])


def test_an_interrupted_import_commits_nothing(large, program, report, tmp_path):
    store = tmp_path / "store"
    command = [program, "import", large[0] / "in.safetensors", store]
    stop_midway(command, store, "packs/*.pack", signal.SIGTERM)
    assert report("log", store) == []
    assert not any(store.glob("packs/*.pack"))


def test_a_file_that_changes_during_import(large, program, report, store):
    source = large[0] / "in.safetensors"
    with subprocess.Popen([program, "import", source, store], stderr=subprocess.PIPE) as process:
        with open(source, "r+b", buffering=0) as file:
            first_byte = file.read(1)
            while process.poll() is None:
                os.pwrite(file.fileno(), first_byte, 0)
                time.sleep(0.001)
        assert process.returncode == 1
        assert b"changed while it was being read" in process.stderr.read()
    assert len(report("log", store)) == 1


def test_progress_shows_on_a_terminal_only(large, program, sv):
    assert sv("digest", large[0] / "store").stderr == ""
    screen, terminal = os.openpty()
    subprocess.run([program, "digest", large[0] / "store"], stderr=terminal, check=True)
    os.close(terminal)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    assert b"hashing" in shown and b"of 644 MB" in shown and shown.endswith(b"\r\x1b[K")
