"""Store.verify, audit, repair and protect, on a real optimizer's state."""

import shutil

import pytest
import torch

import stepvault


def train(store, steps, stuck=False):
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        model(torch.randn(8, 64)).square().mean().backward()
        optimizer.step()
        if stuck:
            optimizer.state[model.weight]["exp_avg"].fill_(0.01)
        store.save(step, {"model": model, "optim": optimizer})
    return model


def test_audit_finds_a_moment_that_never_changes(tmp_path):
    sound, stuck = stepvault.Store(tmp_path / "sound"), stepvault.Store(tmp_path / "stuck")
    train(sound, 3)
    report = sound.audit(expect_head=sound.verify(sample=0.5).head)
    assert report and not report.findings and report.newest_intact_step == 2
    train(stuck, 3, stuck=True)
    with pytest.raises(stepvault.CorruptionError, match=r"2 problems.*exp_avg"):
        stuck.audit()
    findings = stuck.audit("latest", check=False).findings
    assert [(it.kind, it.step, it.is_problem) for it in findings] == [("moment", 2, True)]


def test_a_signed_store_with_parity_is_mended(tmp_path, run):
    key, public, folder = tmp_path / "key.pem", tmp_path / "key.pub", tmp_path / "store"
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", key)
    run("openssl", "pkey", "-in", key, "-pubout", "-out", public)
    store = stepvault.Store(folder, signing_key=key)
    assert store.protect(parity="2+1", signing=True).parity == "2+1"
    model = train(store, 1)
    mirror = shutil.copytree(folder, tmp_path / "mirror")
    next(folder.glob("packs/*.0.pack")).unlink()
    with pytest.warns(stepvault.StoreWarning, match="parity was used"):
        assert torch.equal(store.read()["model"]["weight"], model.weight)
    assert [it.recoverable for it in store.verify(check=False).damage] == [True]

    next(folder.glob("packs/*.1.pack")).unlink()
    with pytest.raises(stepvault.CorruptionError):
        store.repair()
    assert store.repair(mirror).mended
    assert not store.audit(public_key=public).findings
    with pytest.raises(stepvault.InvalidError, match="STEPVAULT_SIGNING_KEY"):
        stepvault.Store(folder).save(1, {"x": 1})
