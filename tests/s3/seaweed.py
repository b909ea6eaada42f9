"""A real S3 server on loopback: SeaweedFS, from conda-forge."""

import contextlib
import fcntl
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

KEY_ID = "stepvault-tests"
SECRET = "a/secret+that:no-message-may-show"
BUCKET = "checkpoints"
PACKAGE = "seaweedfs>=4.18"  # its conditional writes are atomic from that version on


def find_weed(folder):
    """$STEPVAULT_WEED, or the program installed in `folder`; None without micromamba."""
    if given := os.environ.get("STEPVAULT_WEED"):
        return Path(given)
    weed = folder / "bin" / "weed"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not weed.exists():
            if not shutil.which("micromamba"):
                return None
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder]
            channel = ["--override-channels", "--channel", "conda-forge"]
            subprocess.run([*create, *channel, PACKAGE], check=True, timeout=600)
    return weed


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def environment(endpoint):
    """This process's environment, with no way to reach any S3 but the one at `endpoint`."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    }
    return kept | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Server:
    """A running server with one bucket. `client` is boto3's."""

    def __init__(self, port):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}"
        config = botocore.config.Config(
            proxies={},
            retries={"total_max_attempts": 1},
            defaults_mode="legacy",
            max_pool_connections=32,
            request_checksum_calculation="when_required",
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=config,
        )

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return sorted(item["Key"] for page in pages for item in page.get("Contents", []))

    def read(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def unfinished_uploads(self, prefix):
        uploads = self.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        return [upload["Key"] for upload in uploads if prefix in upload["Key"]]

    def takes_writes(self):
        errors = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
        with contextlib.suppress(*errors):
            self.client.create_bucket(Bucket=BUCKET)
        with contextlib.suppress(*errors):
            # The first write can get through before the 15 s that the server takes to warm up.
            for key in ("first", "second"):
                self.client.put_object(Bucket=BUCKET, Key=key, Body=b"x")
            return True
        return False


def command(weed, folder, ports):
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    services = ["s3", "master", "volume", "filer"]
    names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    return [
        *("setpriv", "--pdeathsig=KILL"),  # it must not outlive tests that are killed
        weed,
        "server",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
        "-volume.max=64",
        "-volume.minFreeSpace=100MiB",
        "-s3",
        "-s3.config=identities.json",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
        f"-dir={folder}",
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]


@contextlib.contextmanager
def serve(weed, folder):
    """Runs a Server that keeps its data in the empty `folder`, and removes that afterwards."""
    ports = free_ports(8)
    server = Server(ports[0])
    log = folder / "log.txt"
    settings = {"PATH": os.environ["PATH"]}
    with log.open("w") as output:
        process = subprocess.Popen(
            command(weed, folder, ports), cwd=folder, stdout=output, stderr=output, env=settings
        )
    try:
        deadline = time.monotonic() + 120
        while not server.takes_writes():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)
        for port in ports:
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()
