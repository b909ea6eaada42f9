"""Stores and destinations that are missing, full, read-only, foreign or damaged."""

import hashlib
import json
import os

import pytest
from cli_support import assert_identical, digests, flip, load_folder, snapshot, weights
from safetensors.torch import save_file

HARMS = {
    "first byte": lambda path: flip(path, 0),
    "middle byte": lambda path: flip(path, path.stat().st_size // 2),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": lambda path: path.unlink(),
}


def readers(store, out):
    return [[name, store] for name in ("log", "show", "digest", "verify")] + [
        ["export", store, out]
    ]


def largest_pack(store):
    return max((store / "packs").rglob("*.pack"), key=lambda path: path.stat().st_size)


def test_missing_store(sv, tmp_path):
    for arguments in readers(tmp_path / "absent", tmp_path / "out"):
        assert str(tmp_path / "absent") in sv(*arguments, status=1).stderr
    assert os.listdir(tmp_path) == []


def test_what_is_no_store(sv, source, out, tmp_path):
    (out / "thesis.tex").write_text("mine")
    for place in out, out / "thesis.tex":
        imports = [["import", source, place], ["import", source, place, "--dry-run"]]
        for arguments in readers(place, tmp_path / "exported") + imports:
            error = sv(*arguments, status=1).stderr
            assert str(place) in error and (
                "store" in error.split(str(place))[-1] or "not a" in error
            )
    assert os.listdir(out) == ["thesis.tex"]


def test_newer_format(sv, store, source, out):
    for path in snapshot(store / "log"):
        line = json.dumps(json.loads(path.read_text().splitlines()[0]) | {"format": 99}) + "\n"
        path.write_text(line + hashlib.sha256(line.encode()).hexdigest() + "\n")
    before = snapshot(store)
    for arguments in [*readers(store, out), ["import", source, store]]:
        assert "99" in sv(*arguments, status=1).stderr.replace(str(store), "")
    assert snapshot(store) == before


def test_bad_destination(sv, store, out):
    (out / "file").write_text("mine")
    (out / "folder.safetensors").mkdir()
    for name, message in [
        ("absent/a.safetensors", "No such file"),
        ("absent/folder", "No such file"),
        ("file", "Not a directory"),
        ("folder.safetensors", "is a folder"),
    ]:
        assert message in sv("export", store, out / name, "--force", status=1).stderr
    assert sorted(os.listdir(out)) == ["file", "folder.safetensors"]


def test_read_only_folders(engine, unprivileged, store, source, out, tmp_path):
    save_file(weights(1), source)
    before = snapshot(store)
    folders = [out, store, *(path for path in store.rglob("*") if path.is_dir())]
    for folder in folders:
        folder.chmod(0o555)
    try:
        for arguments in (
            ["import", source, store],
            ["import", source, out / "new"],
            ["export", store, out],
            ["export", store, out / "a.safetensors"],
        ):
            assert "Permission denied" in unprivileged(*arguments, status=1).stderr
        for arguments in readers(store, tmp_path / "elsewhere"):
            unprivileged(*arguments)
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert snapshot(store) == before


def test_file_size_limit(engine, run, program, sv, store, source, out):
    save_file(weights(1), source)
    before = snapshot(store)
    for arguments in ["import", source, store], ["export", store, out / "folder"]:
        done = run("prlimit", "--fsize=1000000", program, *arguments, status=1)
        assert "File too large" in done.stderr
    assert snapshot(store) == before
    assert os.listdir(out) == []
    sv("import", source, store)


def test_full_disk(engine, run, program, store, source, out):
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size=4m none {out}"
    if run(*small_disk, mount, status=None).returncode != 0:
        pytest.skip("a small file system cannot be mounted here")
    save_file(weights(1), source)
    script = f"""{mount} && cp -r {store} {out}/store && cd {out} && find . -type f >{store}.files
        {program} import {source} store; echo $?
        {program} export store folder; echo $?
        find . -type f | cmp - {store}.files && {program} verify store"""
    done = run(*small_disk, script)
    assert done.stdout.startswith("1\n1\nIntact: 1 checkpoint")
    assert done.stderr.count("No space left on device") == 2


@pytest.mark.parametrize("harm", HARMS)
def test_damage_to_a_pack(engine, sv, report, store, out, harm):
    pack = largest_pack(store)
    HARMS[harm](pack)
    assert pack.name in sv("export", store, out, status=3).stderr
    assert os.listdir(out) == []
    assert sv("digest", store, status=3).stdout == ""
    found = report("verify", store, status=3)
    assert {damage["file"] for damage in found["damage"]} == {f"packs/{pack.name}"}
    assert found["newest_intact"] is None


# The engines move packs only, so one of them is enough here.
@pytest.mark.parametrize("harm", HARMS)
def test_damage_to_one_of_two_copies(sv, report, store, out, harm):
    log = snapshot(store / "log")
    if harm == "deleted":
        # A crash in a commit can leave the newest entry without its twin, so that is no damage.
        del log[max(log)]
    files = log | snapshot(store / "manifests")
    assert len(files) >= 7
    for path, content in files.items():
        HARMS[harm](path)
        (damage,) = report("verify", store, status=3)["damage"]
        assert store / damage["file"] == path and damage["recoverable"]
        sv("export", store, out, "--force")
        assert_identical(load_folder(out), weights())
        path.write_bytes(content)


@pytest.mark.parametrize("pattern", ["manifests/*.root*", "manifests/*.part*", "log/*/*1*"])
def test_damage_to_both_copies(sv, store, out, pattern):
    for path in store.glob(pattern):
        HARMS["middle byte"](path)
    sv("verify", store, status=3)
    sv("export", store, out, status=3)
    assert os.listdir(out) == []


def test_verify_names_the_damage_and_the_way_back(sv, report, store, source):
    old_packs = set((store / "packs").rglob("*.pack"))
    save_file(weights() | {"layers.0.weight": weights(1)["layers.0.weight"]}, source)
    sv("import", source, store, "--step", 1200)
    (pack,) = set((store / "packs").rglob("*.pack")) - old_packs
    flip(pack, 100_000)
    done = sv("verify", store, status=3)
    for part in "step 1200", '"layers.0.weight"', ", 0:1000]", pack.name:
        assert part in done.stdout
    assert "newest intact checkpoint is step 0" in done.stderr
    sv("verify", store, "latest", status=3)
    sv("verify", store, "0")

    # Importing again writes the damaged chunk anew.
    sv("import", source, store)
    assert report("verify", store, "latest")["ok"]


def test_skip_damaged(engine, sv, report, store, out):
    assert report("export", store, out / "whole", "--skip-damaged")["damaged"] == []
    HARMS["middle byte"](largest_pack(store))
    result = report("export", store, out / "rest", "--skip-damaged", status=3)
    assert result["damaged"] == ["layers.0.weight"]
    intact = {name: tensor for name, tensor in weights().items() if name != "layers.0.weight"}
    assert_identical(load_folder(out / "rest"), intact)
    assert report("digest", store, "--only", "counts") == digests({"counts": intact["counts"]})
    sv("export", store, out / "none", "--skip-damaged", "--only", "*0.weight", status=3)
    assert not (out / "none").exists()


def test_a_failed_export_keeps_what_it_would_replace(sv, store, out):
    sv("export", store, out, "--max-shard-size", "100kB")
    before = snapshot(out)
    HARMS["middle byte"](largest_pack(store))
    sv("export", store, out, "--force", status=3)
    assert snapshot(out) == before
