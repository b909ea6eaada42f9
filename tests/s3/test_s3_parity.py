"""Parity and repair on a real S3 server."""

import numpy as np
import seaweed
from safetensors.numpy import save_file


def test_lost_objects_are_read_through_and_mended(s3, location, prefix, run_stepvault, tmp_path):
    def sv(*arguments, **options):
        return run_stepvault(*arguments, env=seaweed.environment(s3.endpoint), **options).stdout

    def packs():
        listed = s3.client.list_objects_v2(Bucket=seaweed.BUCKET, Prefix=prefix)["Contents"]
        return [item["Key"] for item in listed if item["Key"].endswith(".pack")]

    # Large enough that each stripe is uploaded in several parts.
    weights = np.random.default_rng(0).standard_normal(6_000_000, np.float32)
    save_file({"w": weights}, tmp_path / "x.safetensors")
    sv("protect", location, "--parity", "2+2")
    for store in location, tmp_path / "plain":
        sv("import", tmp_path / "x.safetensors", store)
    before = packs()
    s3.client.delete_object(Bucket=seaweed.BUCKET, Key=before[0])
    s3.client.put_object(Bucket=seaweed.BUCKET, Key=before[1], Body=b"cut short")
    assert sv("digest", location) == sv("digest", tmp_path / "plain")
    sv("verify", location, "--metadata-only", status=3)
    sv("repair", location)
    sv("audit", location)
    assert len(packs()) == 4 and not set(packs()) & set(before)
