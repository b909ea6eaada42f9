import json
import os

import pytest
import torch
from cli_support import weights
from safetensors.torch import save_file


@pytest.fixture
def sv(run_stepvault):
    return run_stepvault


@pytest.fixture
def report(sv):
    """Runs a command with --json, and parses its output as strict JSON."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return lambda *arguments, **options: json.loads(
        sv(*arguments, "--json", **options).stdout, parse_constant=refuse
    )


@pytest.fixture(scope="session")
def program(build_dir):
    return build_dir / "bin" / "stepvault"


@pytest.fixture(params=["io_uring", "libaio", "threads"])
def engine(request, monkeypatch, sv, tmp_path):
    monkeypatch.setenv("STEPVAULT_ENGINE", request.param)
    save_file({"x": torch.ones(1)}, tmp_path / "probe.safetensors")
    probe = sv("import", tmp_path / "probe.safetensors", tmp_path / "probe", status=None)
    if request.param != "threads" and probe.returncode == 1 and request.param in probe.stderr:
        pytest.skip(probe.stderr.strip())
    return request.param


@pytest.fixture
def source(tmp_path):
    save_file(weights(), tmp_path / "source.safetensors")
    return tmp_path / "source.safetensors"


@pytest.fixture
def store(sv, source, tmp_path):
    """Holds weights() as step 0."""
    sv("import", source, tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def out(tmp_path):
    """An empty folder to export into."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def unprivileged(run, program):
    """Like sv, but file permissions apply even if the tests run as root."""
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if drop and run(*drop, "true", status=None).returncode != 0:
        pytest.skip("root cannot drop its capabilities here")
    return lambda *arguments, **options: run(*drop, program, *arguments, **options)
