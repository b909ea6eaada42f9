"""stepvault run, with shell scripts for jobs."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

ORPHAN = "setsid sh -c 'echo $$ > $0.new; mv $0.new $0; kill -STOP $$' {0} & "
ORPHAN += "until [ -e {0} ]; do sleep 0.01; done; "


@pytest.fixture
def supervise(sv, tmp_path):
    def start(script, *options, status=0):
        words = ["run", "store", "--backoff", 0, *options, "--", "sh", "-c", script]
        return sv(*words, status=status, cwd=tmp_path)

    return start


def events(folder):
    lines = (folder / "store/.control/journal").read_text().splitlines()
    return [json.loads(line)["event"] for line in lines]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(pid_file):
    return Path(f"/proc/{int(pid_file.read_text())}").exists()


def test_restarts_until_the_job_finishes_and_then_forgets(supervise, tmp_path):
    script = "echo >> tries; [ $(($(wc -l < tries) % 3)) = 0 ] || kill -KILL $$"
    assert "died of signal 9" in supervise(script, "--max-restarts", 2).stderr
    assert events(tmp_path) == ["start", "crash"] * 2 + ["start", "finished"]
    supervise(script, "--max-restarts", 2)


def test_the_bound_outlives_the_supervisor(supervise, tmp_path):
    for options, tries in [([], 3), ([], 3), (["--fresh"], 6)]:
        done = supervise("echo >> tries; exit 7", "--max-restarts", 2, *options, status=1)
        assert "failed 3 times" in done.stderr
        assert len((tmp_path / "tries").read_text()) == tries


def test_pauses_double(sv, tmp_path):
    words = ["run", "store", "--backoff", 0.1, "--max-fruitless", 3, "--", "false"]
    assert "saved nothing" in sv(*words, status=1, cwd=tmp_path).stderr
    lines = (tmp_path / "store/.control/journal").read_text().splitlines()
    times = [json.loads(line)["time_ms"] for line in lines]
    assert all(times[2 * i + 2] - times[2 * i + 1] >= 99 * 2**i for i in range(3))


def test_falls_back_on_fewer_ranks(supervise):
    done = supervise("echo n={ranks}; [ {ranks} = 2 ]", "--ranks", "8, 4,2")
    assert done.stdout.split() == ["n=8", "n=8", "n=4", "n=4", "n=2"]


def test_ends_its_own_processes_and_no_others(run, program, tmp_path):
    """The bystander is a child of the supervisor, from before its exec."""
    script = "sleep 5 >/dev/null 2>&1 & echo $! > bystander; "
    script += 'exec "$0" run store --start-timeout 1 --grace 0.1 --max-restarts 0 -- sh -c "$1"'
    job = "trap '' TERM; " + ORPHAN.format("orphan") + "sleep 60"
    assert "hung" in run("sh", "-c", script, program, job, status=1, cwd=tmp_path).stderr
    assert not is_alive(tmp_path / "orphan")
    assert Path(f"/proc/{int((tmp_path / 'bystander').read_text())}/cmdline").read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_job_does_not_outlive_its_supervisor(program, supervise, tmp_path, number):
    words = [program, "run", "store", "--", "sh", "-c", ORPHAN.format("orphan") + "sleep 60"]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE) as supervisor:
        assert b"attempt 1" in supervisor.stderr.readline()
        wait_until((tmp_path / "orphan").exists)
        supervisor.send_signal(number)
        assert supervisor.wait() == (0 if number == signal.SIGTERM else -number)
    wait_until(lambda: not is_alive(tmp_path / "orphan"))
    assert ("lost with its supervisor" in supervise("true").stderr) == (number == signal.SIGKILL)


def test_the_kill_file_keeps_jobs_from_starting(sv, supervise, tmp_path):
    sv("switch", tmp_path / "store", "kill")
    assert supervise("echo ran").stdout == ""
    sv("switch", tmp_path / "store", "clear")
    assert supervise("echo ran").stdout == "ran\n"


def test_bad_input_starts_nothing(sv, supervise, tmp_path):
    for options in (["--ranks", 2], ["--ranks", "2,,1"], ["--hang-timeout", 0], ["--grace", -1]):
        assert supervise("echo ran", *options, status=2).stdout == ""
    assert supervise("echo {ranks}", status=2).stdout == ""
    assert "cannot start ./no" in sv("run", "store", "--", "./no", status=1, cwd=tmp_path).stderr
    (tmp_path / "store/.control/journal").write_text("{}\n")
    assert "--fresh" in supervise("echo ran", status=2).stderr
    supervise("true", "--fresh")
    assert "not a Stepvault store" in sv("run", tmp_path, "--", "true", status=1).stderr
