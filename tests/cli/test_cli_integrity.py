"""audit, repair and protect. openssl makes the keys, and checks and forges the signatures."""

import hashlib
import json
import os
import shutil

import pytest
from cli_support import digests, flip, snapshot, weights


@pytest.fixture
def key(run, tmp_path):
    def make(name, algorithm="ed25519", *more):
        private, public = tmp_path / f"{name}.pem", tmp_path / f"{name}.pub"
        run("openssl", "genpkey", "-algorithm", algorithm, "-out", private, *more)
        if not more:
            run("openssl", "pkey", "-in", private, "-pubout", "-out", public)
        return {**os.environ, "STEPVAULT_SIGNING_KEY": str(private)}, public

    return make


def last_entry(store):
    return max(path for path in store.glob("log/*/*") if not path.suffix)


def problems(report):
    return [finding["message"] for finding in report["findings"] if finding["problem"]]


def test_signatures_are_openssl_s_and_forgery_is_found(
    sv, report, run, key, store, source, tmp_path
):
    (signing, public), (stranger, other) = key("ours"), key("theirs")
    assert "needs a key" in sv("protect", store, "--signing", "on", status=1).stderr
    sv("protect", store, "--signing", "on", env=signing)
    before = snapshot(store)
    assert "has none" in sv("import", source, store, status=1).stderr
    assert "has another" in sv("import", source, store, status=1, env=stranger).stderr
    assert snapshot(store) == before
    sv("import", source, store, env=signing)
    audit = report("audit", store, "--public-key", public)
    assert (audit["entries"], audit["signed_entries"], len(audit["findings"])) == (4, 2, 1)
    assert problems(report("audit", store, "--public-key", other, status=3)) == [
        "entries 0 to 3 are not signed by this key"
    ]

    entry = last_entry(store)
    line, head = entry.read_bytes().splitlines()
    assert audit["head"] == head.decode() and audit["head"] in sv("audit", store).stdout
    message, signature = tmp_path / "message", tmp_path / "signature"
    message.write_bytes(hashlib.sha256(line.rpartition(b',"signature"')[0]).digest())
    signature.write_bytes(bytes.fromhex(json.loads(line)["signature"]))
    check = ["openssl", "pkeyutl", "-verify", "-rawin", "-pubin", "-inkey", public]
    run(*check, "-in", message, "-sigfile", signature)

    forged = line.replace(b'"latest":3', b'"latest":1') + b"\n"
    for copy in entry, entry.with_suffix(".copy"):
        copy.write_bytes(forged + hashlib.sha256(forged).hexdigest().encode() + b"\n")
    sv("audit", store)
    assert (
        "cut off or rewritten"
        in sv("audit", store, "--expect-head", head.decode(), status=3).stdout
    )
    assert problems(report("audit", store, "--public-key", public, status=3)) == [
        "entry 3 is not signed by this key"
    ]


def test_keys_are_read_as_saved_and_wrong_ones_are_named(sv, key, store, tmp_path):
    signing, public = key("ours")
    sv("protect", store, "--signing", "on", env=signing)
    public.write_bytes(b"\xef\xbb\xbf" + public.read_bytes().replace(b"\n", b"\r\n"))
    sv("audit", store, "--public-key", public)
    for wrong in key("other", "ed448")[1], tmp_path / "ours.pem", tmp_path:
        assert (
            "not an Ed25519 public key"
            in sv("audit", store, "--public-key", wrong, status=1).stderr
        )
    locked = key("locked", "ed25519", "-aes256", "-pass", "pass:secret")[0]
    assert "unencrypted" in sv("log", store, status=1, env=locked).stderr
    assert "No such file" in sv("audit", store, "--public-key", tmp_path / "no", status=1).stderr


def test_parity_survives_lost_packs(sv, report, source, tmp_path, engine):
    store = tmp_path / "store"
    assert "such as 8+2" in sv("protect", store, "--parity", "8", status=2).stderr
    assert report("protect", store, "--parity", "8+2") == {"parity": "8+2", "signer": None}
    sv("import", source, store)
    stored = sum(len(data) for path, data in snapshot(store).items() if "log" not in path.parts)
    assert report("log", store)[0]["stored_bytes"] == stored
    packs = sorted(store.glob("packs/*.pack"))
    packs[1].unlink()
    flip(packs[4], 1000)
    before = snapshot(store)
    assert report("repair", store, "--dry-run")["mended"]
    assert snapshot(store) == before
    assert report("digest", store) == digests(weights())
    damage = report("verify", store, status=3)["damage"]
    assert [(store / it["file"], it["recoverable"]) for it in damage] == [
        (packs[1], True),
        (packs[4], True),
    ]
    assert "through its parity" in sv("repair", store).stdout
    assert not sv("digest", store).stderr
    sv("audit", store)


def test_repair_lists_what_it_cannot_mend_and_takes_it_from_a_mirror(
    sv, report, store, source, tmp_path
):
    sv("tag", store, "first")
    mirror = shutil.copytree(store, tmp_path / "mirror")
    flip(next(store.glob("packs/*.pack")), 500_000)
    left = report("repair", store, status=3)
    assert (left["mended"], [it["tensor"] for it in left["damage"]]) == ([], ["layers.0.weight"])
    assert "--skip-damaged" in sv("repair", store, status=3).stderr
    for copy in store.glob("log/*/*01*"):
        copy.unlink()
    sv("repair", store, "--from", mirror)
    assert report("digest", store) == digests(weights())
    sv("audit", store)


def test_every_mode_works_on_a_read_only_store(unprivileged, run, store):
    flip(next(store.glob("packs/*.pack")), 500_000)
    before = snapshot(store)
    run("chmod", "-R", "a-w", store)
    for command in "verify", "audit":
        unprivileged(command, store, "--metadata-only")
        unprivileged(command, store, "--sample", "100", status=3)
        unprivileged(command, store, "--sample", "0", status=2)
    unprivileged("repair", store, "--dry-run", status=3)
    unprivileged("repair", store, status=1)
    run("chmod", "-R", "u+w", store)
    assert snapshot(store) == before
