"""Heartbeats, switches and the journal in a real S3 server."""

import subprocess

import pytest
from seaweed import environment


def test_a_job_is_rewound_and_then_stopped(s3, location, build_dir, checkout, run_stepvault):
    trainer = build_dir / "bin/stepvault-train"
    if not trainer.exists():
        pytest.skip("stepvault-train was not built: it needs MPI and OpenBLAS")
    env = environment(s3.endpoint)
    words = [build_dir / "bin/stepvault", "run", location, "--", trainer, "--store", location]
    words += ["--data", checkout / "docs/format.md", "--layers", "1", "--width", "16"]
    words += ["--context", "8", "--steps", "10000000", "--corrupt-at", "150"]
    with subprocess.Popen(
        words, env=env, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as supervisor:
        try:
            assert any("going back to step 100" in line for line in supervisor.stderr)
            assert "attempt 2" in supervisor.stderr.readline()
            run_stepvault("switch", location, "kill", env=env)
            assert "and stopped" in supervisor.stderr.read()
            assert supervisor.wait() == 0
        finally:
            supervisor.kill()
    assert "kill file" in run_stepvault("run", location, "--", "false", env=env).stderr
    run_stepvault("switch", location, "clear", env=env)
    assert "attempt 3" in run_stepvault("run", location, "--", "true", env=env).stderr
