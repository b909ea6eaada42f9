"""The back ends' contract (tests/c/test_backend.c), on a good connection and on bad ones."""

import collections
import dataclasses

import pytest
from proxy import refusal
from seaweed import BUCKET, environment


@pytest.fixture
def run_contract(run, build_dir, location):
    def run_at(endpoint, *skipped):
        done = run(build_dir / "bin" / "test_backend", location, *skipped, env=environment(endpoint))
        assert "[       OK ] large_files_come_back_at_any_size" in done.stdout

    return run_at


def test_contract(s3, run_contract, prefix):
    run_contract(s3.endpoint)
    assert not s3.client.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix).get("Uploads")


def throttle(request):
    return refusal(503, "SlowDown")


def lose_request(request):
    return None


def lose_reply(request):
    request.forward()


def cut_reply(request):
    return dataclasses.replace(request.forward(), cut=True)


def conflict_or_fail_late(request):
    """AWS sends both: 409 for racing conditional writes, and an error inside a 200."""
    if request.command == "POST":
        return refusal(200, "InternalError")
    if "if-none-match" in request.headers:
        return refusal(409, "ConditionalRequestConflict")
    return request.forward()


@pytest.mark.parametrize(
    "spoil", [throttle, lose_request, lose_reply, cut_reply, conflict_or_fail_late]
)
def test_contract_when_every_first_attempt_fails(proxy, run_contract, spoil):
    attempts = collections.Counter()

    def rule(request):
        marks = [request.headers[name] for name in ("Range", "x-amz-meta-stepvault-claim")]
        key = (request.command, request.path, *marks)
        attempts[key] += 1
        return spoil(request) if attempts[key] == 1 else request.forward()

    proxy.rule = rule
    run_contract(proxy.endpoint, "many_*")
    assert sum(count > 1 for count in attempts.values()) > 30
