"""Times import, export and digest of a safetensors file beside cp + sync and openssl.

Usage: python bench/convert.py [--folder DIR] [--layers N] [--rounds N] [--cold]
Runs are interleaved. The source file is in the page cache unless --cold is given; a store is always
read from the disk.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

BUILD = Path(os.environ.get("STEPVAULT_BUILD", Path(__file__).resolve().parent.parent / "build"))
WIDTH = 1024


def write_model(path, layers):
    """FP32 weights in the shapes of GPT-2 medium."""
    shapes = {"wte.weight": (50257, WIDTH), "wpe.weight": (1024, WIDTH)}
    matrices = {"attn.qkv": (1, 3), "attn.out": (1, 1), "mlp.up": (1, 4), "mlp.down": (4, 1)}
    for layer in range(layers):
        for name, (rows, columns) in matrices.items():
            shapes[f"h.{layer}.{name}.weight"] = (rows * WIDTH, columns * WIDTH)
            shapes[f"h.{layer}.{name}.bias"] = (columns * WIDTH,)
    rng = np.random.default_rng(0)
    save_file({k: rng.standard_normal(v, np.float32) * 0.02 for k, v in shapes.items()}, path)


def set_cached(path, cached):
    with open(path, "rb", buffering=0) as file:
        if not cached:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while cached and file.read(1 << 22):
            pass


def seconds_of(commands):
    started = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure(source, scratch, rounds, cold):
    stepvault = BUILD / "bin" / "stepvault"
    store, out = scratch / "store", scratch / "out.safetensors"
    jobs = {
        "cp + sync": [["cp", "--reflink=never", source, out], ["sync", out, scratch]],
        "import": [[stepvault, "import", source, store]],
        "export": [[stepvault, "export", store, out]],
        "export --dtype bf16": [[stepvault, "export", store, out, "--dtype", "bf16"]],
        "openssl sha256": [["openssl", "sha256", source]],
        "digest": [[stepvault, "digest", store]],
    }
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, commands in jobs.items():
            if any(source in command for command in commands):
                set_cached(source, not cold)
            os.sync()
            times[name].append(seconds_of(commands))
            out.unlink(missing_ok=True)
        shutil.rmtree(store)
    return times


def print_table(times, size):
    print("| job | median s | range s | GB/s | speed |\n| --- | --- | --- | --- | --- |")
    for name, runs in times.items():
        peer = "openssl sha256" if name in ("openssl sha256", "digest") else "cp + sync"
        median = statistics.median(runs)
        print(
            f"| {name} | {median:.3f} | {min(runs):.3f} to {max(runs):.3f} "
            f"| {size / median / 1e9:.2f} | {statistics.median(times[peer]) / median:.2f}x {peer} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=BUILD, help="on the disk to measure")
    parser.add_argument("--file", type=Path, help="a safetensors file, in place of a made-up one")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cold", action="store_true", help="read the source from the disk")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        source = options.file or Path(scratch) / "model.safetensors"
        if not options.file:
            write_model(source, options.layers)
        size = source.stat().st_size
        print(f"{size / 1e9:.2f} GB, {'cold' if options.cold else 'cached'} source\n")
        print_table(measure(source, Path(scratch), options.rounds, options.cold), size)


if __name__ == "__main__":
    main()
