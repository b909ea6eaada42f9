import pytest
from training import MPI_ENVIRONMENT, TEXT, Trainer


@pytest.fixture(scope="session")
def trainer(run, run_stepvault, build_dir):
    if not (build_dir / "bin" / "stepvault-train").exists():
        pytest.skip("stepvault-train was not built: it needs MPI and OpenBLAS")
    if not TEXT.exists():
        pytest.skip(f"the tests train on {TEXT}, which Debian and Ubuntu have")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in MPI_ENVIRONMENT.items():
            patch.setenv(name, value)
        yield Trainer(build_dir / "bin" / "stepvault-train", run, run_stepvault)
