"""An installed copy works on its own, even after it has been moved."""

import json
import os
import shlex

import pytest
from trainer.training import MPI_ENVIRONMENT, TEXT


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, run, build_dir):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def check_example(run, prefix, tmp_path):
    def check(program):
        store = tmp_path / "store"
        assert str(prefix) in run("ldd", program).stdout
        assert run(program, store).stdout == "saved step 10, weights[2] = 20\n"
        assert run(program, store).stdout == "saved step 20, weights[2] = 40\n"
        history = json.loads(run(prefix / "bin" / "stepvault", "log", store, "--json").stdout)
        assert [entry["step"] for entry in history] == [20, 10]

    return check


@pytest.mark.parametrize("language", ["c", "c++"])
def test_each_header_stands_alone(language, run, prefix):
    headers = [path for path in prefix.glob("include/stepvault/*.h") if path.name != "mpi.h"]
    assert prefix / "include/stepvault/stepvault.h" in headers
    strict = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    run("cc", *strict, "-I", prefix / "include", "-x", language, *headers)


def test_example_through_pkg_config(run, prefix, checkout, tmp_path, check_example):
    (description,) = prefix.rglob("stepvault.pc")
    environment = os.environ | {"PKG_CONFIG_PATH": str(description.parent)}
    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", "stepvault", env=environment).stdout
    )
    rpath = f"-Wl,-rpath,{description.parent.parent}"
    run("cc", checkout / "examples" / "resume.c", *flags, rpath, "-o", tmp_path / "resume")
    check_example(tmp_path / "resume")


def test_example_through_find_package(run, prefix, checkout, tmp_path, check_example):
    run(
        "cmake",
        "-S",
        checkout / "tests" / "install",
        "-B",
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run("cmake", "--build", tmp_path)
    check_example(tmp_path / "resume")


def test_installed_programs(run, prefix, tmp_path):
    command, trainer = prefix / "bin" / "stepvault", prefix / "bin" / "stepvault-train"
    for program in (command, trainer):
        found = [line for line in run("ldd", program).stdout.splitlines() if "libstepvault" in line]
        assert found and all(str(prefix) in line for line in found)
    options = ["--store", tmp_path, "--data", TEXT, "--steps", 2]
    run(trainer, *options, env=os.environ | MPI_ENVIRONMENT)
    run(command, "verify", tmp_path)


def test_library_exports_only_the_public_api(run, prefix):
    (library,) = prefix.rglob("libstepvault.so")
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).stdout
    declared = "".join(path.read_text() for path in prefix.glob("include/stepvault/*.h"))
    assert "sv_save" in symbols.split()
    assert [symbol for symbol in symbols.split() if f"{symbol}(" not in declared] == []
    needed = run("readelf", "--dynamic", library).stdout
    assert not any(name in needed for name in ("libmpi", "libcuda", "libnccl", "blas"))
