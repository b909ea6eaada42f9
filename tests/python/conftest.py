import pytest

import stepvault


@pytest.fixture
def store(tmp_path):
    with stepvault.Store(tmp_path / "store") as opened:
        yield opened
