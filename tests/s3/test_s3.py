"""Stores in a real S3 server. One file, so that parallel test runs start one server."""

import collections
import dataclasses
import hashlib
import json
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from proxy import Proxy, Reply, refusal
from safetensors.numpy import load_file, save_file
from seaweed import BUCKET, KEY_ID, SECRET, environment, free_ports

TOKEN = "a-session-token-that-no-message-may-show"


@pytest.fixture
def run_contract(run, build_dir, location):
    """Runs the back ends' contract, tests/c/test_backend.c."""

    def run_at(endpoint, *skipped):
        done = run(
            build_dir / "bin" / "test_backend", location, *skipped, env=environment(endpoint)
        )
        assert "[       OK ] large_files_come_back_at_any_size" in done.stdout

    return run_at


def test_contract(s3, run_contract, prefix):
    run_contract(s3.endpoint)
    assert not s3.unfinished_uploads(prefix)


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


@pytest.fixture
def sv(run_stepvault, proxy):
    """Runs the command through the proxy. Names in capitals are environment variables."""

    def run_command(*arguments, status=0, **variables):
        done = run_stepvault(*arguments, status=status, env=environment(proxy.endpoint) | variables)
        assert SECRET not in done.stdout + done.stderr
        assert TOKEN not in done.stdout + done.stderr
        return done

    return run_command


def model_file(path, rows, seed=0):
    generator = np.random.default_rng(seed)
    save_file({"weight": generator.standard_normal((rows, 1024), np.float32)}, path)
    return path


@pytest.fixture
def small(tmp_path):
    return model_file(tmp_path / "small.safetensors", 10)


@pytest.fixture
def large(tmp_path):
    """Takes several parts."""
    return model_file(tmp_path / "large.safetensors", 7000)


def steps(sv, location):
    return [item["step"] for item in json.loads(sv("log", location, "--json").stdout)]


def is_part(request):
    return "partNumber=" in request.path


def test_a_model_goes_in_and_comes_out(s3, sv, location, prefix, large, tmp_path):
    sv("import", large, location, "--step", 7)
    sv("verify", location)
    sv("export", location, tmp_path / "out.safetensors")
    weight = load_file(large)["weight"].tobytes()
    assert load_file(tmp_path / "out.safetensors")["weight"].tobytes() == weight

    # The objects are a directory store's files.
    for key in s3.keys(prefix):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(s3.read(key))
    digests = json.loads(sv("digest", tmp_path / prefix, "--json").stdout)
    assert digests == {"weight": hashlib.sha256(weight).hexdigest()}


def test_damage_is_found(s3, sv, location, prefix, small):
    sv("import", small, location)
    [pack] = s3.keys(f"{prefix}/packs")
    good = s3.read(pack)
    for bad in (good[:100] + bytes([good[100] ^ 1]) + good[101:], good[:-1], b""):
        s3.client.put_object(Bucket=BUCKET, Key=pack, Body=bad)
        sv("verify", location, status=3)
    s3.client.delete_object(Bucket=BUCKET, Key=pack)
    done = sv("verify", location, status=3)
    assert pack.removeprefix(f"{prefix}/") in done.stdout + done.stderr


def test_racing_writers_all_commit(sv, proxy, location, tmp_path):
    files = [model_file(tmp_path / f"{step}.safetensors", 10, step) for step in range(4)]
    sv("import", files[0], location, "--step", 0)
    arrived, refused = set(), []

    def hold_until_all_claim_one_name(request):
        if "if-none-match" in request.headers and "/log/" in request.path:
            arrived.add(request.headers["x-amz-meta-stepvault-claim"])
            deadline = time.monotonic() + 30
            while len(arrived) < 3 and time.monotonic() < deadline:
                time.sleep(0.01)
            reply = request.forward()
            refused.append(reply.status == 412)
            return reply
        return request.forward()

    proxy.rule = hold_until_all_claim_one_name
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda step: sv("import", files[step], location, "--step", step), [1, 2, 3]))
    assert sum(refused) >= 2
    assert sorted(steps(sv, location)) == [0, 1, 2, 3]
    sv("verify", location)


def test_a_commit_is_recognised_without_its_reply_or_its_mark(sv, proxy, location, small):
    def rule(request):
        reply = request.forward()
        reply.headers = {k: v for k, v in reply.headers.items() if "-meta-" not in k.lower()}
        return None if "if-none-match" in request.headers and reply.status == 200 else reply

    proxy.rule = rule
    sv("import", small, location, "--step", 1)
    assert steps(sv, location) == [1]
    sv("verify", location)


@pytest.mark.parametrize("answer", [Reply(200), refusal(501, "NotImplemented")])
def test_a_server_without_conditional_writes_is_only_read(
    s3, sv, proxy, location, prefix, small, answer
):
    sv("import", small, location)
    before = s3.keys(prefix)
    proxy.rule = lambda request: answer if "if-none-match" in request.headers else request.forward()
    assert "conditional writes" in sv("import", small, location, "--step", 1, status=1).stderr
    assert s3.keys(prefix) == before
    sv("verify", location)


def test_a_failed_upload_is_aborted(s3, sv, proxy, location, prefix, small, large):
    sv("import", small, location, "--step", 1)
    before, attempts = s3.keys(prefix), []

    def rule(request):
        if "partNumber=2&" not in request.path:
            return request.forward()
        attempts.append((time.monotonic(), s3.unfinished_uploads(prefix)))
        return refusal(503, "SlowDown", "Please reduce your request rate.")

    proxy.rule = rule
    done = sv("import", large, location, "--step", 2, status=1, AWS_MAX_ATTEMPTS="5")
    assert "HTTP 503 SlowDown: Please reduce your request rate." in done.stderr
    assert len(attempts) == 5
    assert attempts[4][0] - attempts[3][0] >= 0.2
    assert attempts[0][1]
    assert not s3.unfinished_uploads(prefix)
    assert s3.keys(prefix) == before


def test_parts_and_ranges_travel_side_by_side(sv, proxy, location, large):
    under_way, most = [], collections.Counter()

    def rule(request):
        if is_part(request) or "Range" in request.headers:
            under_way.append(request)
            time.sleep(0.3)
            most[request.command] = max(most[request.command], len(under_way))
            under_way.remove(request)
        return request.forward()

    proxy.rule = rule
    sv("import", large, location)
    sv("verify", location)
    assert min(most["PUT"], most["GET"]) >= 2


def ignore_range(request):
    return Reply(200, b"x" * 10_000_000) if "Range" in request.headers else request.forward()


def shorten_range(request):
    return Reply(206, b"x") if "Range" in request.headers else request.forward()


def lose_packs_in_a_gateway(request):
    return Reply(404, b"<html/>") if "/packs/" in request.path else request.forward()


ENDLESS = b"""<ListBucketResult><IsTruncated>true</IsTruncated>
<NextContinuationToken>again</NextContinuationToken></ListBucketResult>"""


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (ignore_range, "other bytes than the range"),
        (shorten_range, "other bytes than the range"),
        (lose_packs_in_a_gateway, "HTTP 404"),
        (lambda request: Reply(200, b"<html>It works!</html>"), "not S3's ListBucketResult"),
        (lambda request: Reply(200, ENDLESS), "cut the listing short"),
        (lambda request: refusal(400, "InvalidToken", f"{TOKEN} is bad"), "InvalidToken"),
    ],
)
def test_a_bad_reply_is_neither_damage_nor_an_empty_store(sv, proxy, location, small, rule, cause):
    sv("import", small, location)
    proxy.rule = rule
    token = {"AWS_SESSION_TOKEN": TOKEN} if cause == "InvalidToken" else {}
    assert cause in sv("verify", location, status=1, **token).stderr


def test_wrong_settings_are_named(sv, location):
    assert "NoSuchBucket" in sv("log", "s3://no-such-bucket/run", status=1).stderr
    assert (
        "SignatureDoesNotMatch" in sv("log", location, status=1, AWS_SECRET_ACCESS_KEY="x").stderr
    )
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    message = sv("log", location, status=1, AWS_ENDPOINT_URL=closed).stderr
    assert "connect to 127.0.0.1" in message
    assert "attempts: 3" in message


def test_a_bucket_is_followed_to_its_region(sv, proxy, location, small):
    redirected = []

    def rule(request):
        if "/eu-north-1/s3/" in request.headers["Authorization"]:
            return request.forward()
        redirected.append(request.path)
        return refusal(301, "PermanentRedirect", x_amz_bucket_region="eu-north-1")

    proxy.rule = rule
    sv("import", small, location)
    assert len(redirected) == 1


def test_a_session_token_is_sent_and_signed(sv, proxy, location):
    seen = []
    proxy.rule = lambda request: seen.append(request.headers) or refusal(403, "AccessDenied")
    sv("log", location, status=1, AWS_SESSION_TOKEN=TOKEN)
    assert seen[0]["x-amz-security-token"] == TOKEN
    assert ";x-amz-security-token, Signature=" in seen[0]["Authorization"]


# Its first credentials last for the seconds given, and the server does not know them.
CREDENTIAL_PROCESS = f"""
import datetime, json, pathlib, sys
used = pathlib.Path(sys.argv[0]).with_suffix(".used")
keys = {{"Version": 1, "AccessKeyId": "{KEY_ID}", "SecretAccessKey": "{SECRET}"}}
if not used.exists():
    end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(0, int(sys.argv[1]))
    keys |= {{"AccessKeyId": "early", "Expiration": end.isoformat()}}
used.touch()
print(json.dumps(keys))
"""


@pytest.mark.parametrize(
    ("lifetime_s", "answer"), [(4, refusal(503, "SlowDown")), (3600, refusal(400, "ExpiredToken"))]
)
def test_credentials_are_renewed(sv, proxy, location, small, tmp_path, lifetime_s, answer):
    script = tmp_path / "keys.py"
    script.write_text(CREDENTIAL_PROCESS)
    (tmp_path / "config").write_text(
        f"[profile job]\ncredential_process = '{sys.executable}' '{script}' {lifetime_s}\n"
    )
    early = []

    def rule(request):
        if "Credential=early/" not in request.headers["Authorization"]:
            return request.forward()
        early.append(request.path)
        return answer

    proxy.rule = rule
    keys = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    sv("import", small, location, AWS_PROFILE="job", AWS_CONFIG_FILE=tmp_path / "config", **keys)
    assert early


def test_certificates_are_checked(s3, sv, run, location, large, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", *subject, *files)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Proxy(s3.port, tls) as secure:
        endpoint = {"AWS_ENDPOINT_URL": secure.endpoint}
        assert "AWS_CA_BUNDLE" in sv("import", large, location, status=1, **endpoint).stderr
        sv("import", large, location, AWS_CA_BUNDLE=certificate, **endpoint)
        sv("verify", location, AWS_CA_BUNDLE=certificate, **endpoint)


def test_directories_do_not_load_libcurl(sv, location, small, tmp_path):
    assert "libcurl" not in sv("import", small, tmp_path / "store", LD_DEBUG="files").stderr
    assert "libcurl" in sv("import", small, location, LD_DEBUG="files").stderr
