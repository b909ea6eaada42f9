"""Fixtures for tests against a real S3 server."""

import uuid

import pytest
import seaweed
from proxy import Proxy


@pytest.fixture(scope="session")
def s3(checkout, tmp_path_factory):
    weed = seaweed.find_weed(checkout / "build" / "seaweedfs")
    if weed is None:
        pytest.skip("SeaweedFS cannot be installed: no micromamba, and STEPVAULT_WEED is not set")
    with seaweed.serve(weed, tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def prefix():
    return f"runs/{uuid.uuid4().hex}"


@pytest.fixture
def location(prefix):
    return f"s3://{seaweed.BUCKET}/{prefix}"


@pytest.fixture
def proxy(s3):
    with Proxy(s3.port) as started:
        yield started
