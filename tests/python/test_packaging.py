"""The installed package, outside the checkout, beside the PyTorch that runs these tests."""

import json
import os
import re
import shutil
import site
import sys
import venv

import pytest

pytestmark = pytest.mark.packaging

ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


@pytest.fixture(scope="module")
def repository(checkout, run, tmp_path_factory):
    """A git repository of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=checkout
    )
    for name in listed.stdout.split("\0"):
        if (checkout / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(checkout / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_example_runs_after_an_install(source, repository, run, tmp_path):
    venv.create(tmp_path / "venv")
    packages = next((tmp_path / "venv").glob("lib/*/site-packages"))
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    programs = tmp_path / "venv" / "bin"

    def outside(*command):
        return run(*command, cwd=tmp_path, env=ENVIRONMENT, timeout=600).stdout

    pip, offline = [programs / "python", "-m", "pip"], ["--no-build-isolation", "--no-index"]
    package = f"git+{repository.as_uri()}"
    if source == "wheel":
        outside(*pip, "wheel", *offline, "--no-deps", repository)
        (package,) = tmp_path.glob("stepvault-*.whl")
    outside(*pip, "install", *offline, package)

    example = re.search(r"```python\n(.*?)```", (repository / "README.md").read_text(), re.S)[1]
    (tmp_path / "example.py").write_text(example)
    logs = []
    for _ in range(2):
        outside(programs / "python", "example.py")
        (store,) = (tmp_path / "runs").iterdir()
        logs.append(json.loads(outside(programs / "stepvault", "log", store, "--json")))
    assert logs[0] and logs[1] == logs[0], "the second run resumes at the end"

    outside(programs / "stepvault", "verify", store)
    linked = outside("ldd", packages / "stepvault_libs" / "bin" / "stepvault")
    assert str(packages) in linked and not re.search("libmpi|blas|libcuda", linked)


def test_importing_loads_neither_torch_nor_the_library(run):
    run(
        sys.executable, "-c", "import stepvault, sys; assert not {'torch', 'cffi'} & {*sys.modules}"
    )


def test_a_missing_library_is_named_with_its_package(repository, run, tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-index", repository]
    hidden = ENVIRONMENT | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    done = run(*build, "--no-deps", cwd=tmp_path, env=hidden, status=1)
    assert re.search(r"apt-get install .*\n.*libjansson-dev", done.stdout + done.stderr)
