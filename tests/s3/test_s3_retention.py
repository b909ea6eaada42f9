"""gc and copy on a real S3 server."""

import json

import numpy as np
import seaweed
from safetensors.numpy import save_file


def test_copy_up_collect_there_and_copy_down(s3, location, prefix, run_stepvault, tmp_path):
    def sv(*arguments):
        done = run_stepvault(*arguments, "--json", env=seaweed.environment(s3.endpoint))
        return json.loads(done.stdout)

    def add(store, step):
        trained = np.random.default_rng(step).standard_normal(3_000_000, np.float32)
        save_file({"frozen": np.arange(999.0), "trained": trained}, tmp_path / "x.safetensors")
        sv("import", tmp_path / "x.safetensors", store, "--step", step)

    for step in range(3):
        add(tmp_path / "run", step)
    assert sv("copy", tmp_path / "run", location)["copied"] == 3
    assert sv("copy", tmp_path / "run", location)["moved_bytes"] == 0
    assert sv("log", location) == sv("log", tmp_path / "run")

    s3.client.put_object(Bucket=seaweed.BUCKET, Key=f"{prefix}/packs/{'0' * 32}.pack", Body=b"x")
    done = sv("gc", location, "--keep-last", 1, "--auto")
    assert (len(done["removed"]), done["compacted_packs"], done["leftover_files"]) == (2, 1, 0)
    assert sv("gc", location, "--grace", 0)["leftover_files"] == 1
    for store in (location, tmp_path / "run"):
        add(store, 3)
    listed = s3.client.list_objects_v2(Bucket=seaweed.BUCKET, Prefix=prefix)["Contents"]
    assert sum(item["Key"].endswith(".pack") for item in listed) == 2
    assert not any("/.pins/" in item["Key"] for item in listed)

    assert sv("copy", location, tmp_path / "back")["copied"] == 1
    assert sv("digest", tmp_path / "back") == sv("digest", tmp_path / "run")
