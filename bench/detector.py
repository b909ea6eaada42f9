"""Counts the detector's false alarms and misses on the curves of real training runs.

PYTHONPATH=build/python python bench/detector.py FOLDER [--set tuning|held-out]

Each model is trained without the detector: once undisturbed, and once with each fault from step 250
on. The curves are kept in FOLDER, and replayed through the detector. A rule labels each by its
undisturbed twin, which the detector never sees:

  healthy   undisturbed, or from 50 steps after the fault began never 5% above the twin
  diverged  not finite, or 15% above the twin for 150 steps in a row
  unclear   anything between

Losses are compared as means of 25 steps, and percentages are of the twin's loss or of a fifth of
its first loss, whichever is larger. The detector's constants were chosen on the tuning set alone.
"""

import argparse
import json
import math
import subprocess
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import stepvault

STEPS, FAULT_AT, MEAN_OF = 600, 250, 25
LICENSE = Path("/usr/share/common-licenses/GPL-3")
SOURCE = Path(sysconfig.get_path("stdlib")) / "argparse.py"
TRAINER = Path(stepvault.__path__[0]).parent / "stepvault_libs/bin/stepvault-train"
POISONS = {"poison 2": 2, "poison 15": 15, "poison 300": 300}
FAULTS = ["none", *POISONS, "moments"]


def trainer(data, options, steps=STEPS, faults=FAULTS):
    def train(seed, fault):
        words = [*options.split(), "--seed", seed, "--steps", steps, "--save-every", 0]
        if fault in POISONS:
            words += ["--poison-at", FAULT_AT, "--poison-count", POISONS[fault]]
        if fault == "moments":
            words += ["--corrupt-at", FAULT_AT]
        with tempfile.TemporaryDirectory() as folder:
            words += ["--data", data, "--store", f"{folder}/store", "--log", f"{folder}/log"]
            command = [TRAINER, "--unguarded", *map(str, words)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            lines = map(json.loads, Path(f"{folder}/log").read_text().splitlines())
            return [(line["loss"], line["grad_norm"]) for line in lines]

    return train, faults


def disturb(fault, step, model, optimizer):
    if fault == "rising lr" and step >= FAULT_AT:
        for group in optimizer.param_groups:
            group["lr"] *= 1.03
    if fault == "moments" and step == FAULT_AT:
        for state in optimizer.state.values():
            state.get("exp_avg", state.get("momentum_buffer")).mul_(65536)
    if fault == "NaN weight" and step == FAULT_AT:
        list(model.parameters())[-1].data[0] = math.nan


def pytorch(task):
    """`task()` gives a model, its optimizer, a loss and a function from a step to a batch."""

    def train(seed, fault):
        torch.manual_seed(seed)
        model, optimizer, criterion, batch = task()
        curve = []
        for step in range(1, STEPS + 1):
            inputs, targets = batch(step)
            if 0 <= step - FAULT_AT < POISONS.get(fault, 0):
                targets = targets.flatten().roll(7).view_as(targets)
            if fault == "creeping poison" and step > FAULT_AT:
                wrong = torch.rand(targets.shape) < (step - FAULT_AT) / 1000
                targets = torch.where(wrong, targets.flatten().roll(7).view_as(targets), targets)
            loss = criterion(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            curve.append((loss.item(), nn.utils.clip_grad_norm_(model.parameters(), 1).item()))
            optimizer.step()
            disturb(fault, step, model, optimizer)
        return curve

    return train, [*FAULTS, "creeping poison", "rising lr", "NaN weight"]


def classifier(size, noise):
    teacher = torch.randn(16, 8)
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 8))

    def batch(_step):
        inputs = torch.randn(size, 16)
        return inputs, (inputs @ teacher + noise * torch.randn(size, 8)).argmax(1)

    return model, torch.optim.AdamW(model.parameters(), 3e-3), cross_entropy, batch


def regression():
    """Its noise has heavy tails, so that some batches are far worse than others."""
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
    noise = torch.distributions.StudentT(3)

    def batch(_step):
        inputs = torch.randn(32, 8)
        return inputs, inputs[:, :1].sin() + inputs[:, 1:2] + 0.2 * noise.sample((32, 1))

    return model, torch.optim.SGD(model.parameters(), 0.02, momentum=0.9), mse_loss, batch


def convolution():
    shapes = torch.randn(10, 1, 8, 8)
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10)]
    model = nn.Sequential(*layers)

    def batch(_step):
        labels = torch.randint(10, (16,))
        return shapes[labels] + 1.5 * torch.randn(16, 1, 8, 8), labels

    return model, torch.optim.Adam(model.parameters(), 3e-3), cross_entropy, batch


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.core = nn.Embedding(256, 16), nn.LSTM(16, 32, batch_first=True)
        self.head = nn.Linear(32, 256)

    def forward(self, tokens):
        return self.head(self.core(self.embed(tokens))[0]).flatten(0, 1)


def language(path, shuffled, restarts=False):
    text = torch.tensor(list(path.read_bytes()))
    model = Recurrent()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)

    def batch(step):
        if restarts:
            optimizer.param_groups[0]["lr"] = 0.05 * (1 + math.cos(step % 200 / 200 * math.pi))
        last = len(text) - 17
        starts = torch.randint(last, (8,)) if shuffled else (step * 8 + torch.arange(8)) * 16 % last
        windows = text[starts[:, None] + torch.arange(17)]
        return windows[:, :-1], windows[:, 1:].flatten()

    return model, optimizer, cross_entropy, batch


SETS = {
    "tuning": {
        "GPT on prose": trainer(LICENSE, "--layers 1 --width 32 --batch 8 --context 16"),
        "MLP, batch 64": pytorch(lambda: classifier(64, 2)),
        "MLP, batch 4": pytorch(lambda: classifier(4, 0)),
    },
    "held-out": {
        "GPT on code": trainer(SOURCE, "--layers 2 --width 32 --batch 8 --context 24 --lr 0.004"),
        "GPT, unclipped": trainer(SOURCE, "--layers 2 --width 24 --batch 3 --lr 0.02 --clip 0"),
        "LSTM on prose": pytorch(lambda: language(LICENSE, True)),
        "LSTM on unshuffled code": pytorch(lambda: language(SOURCE, False)),
        "LSTM with warm restarts": pytorch(lambda: language(LICENSE, True, restarts=True)),
        "long GPT": trainer(
            SOURCE, "--layers 1 --width 32 --batch 8 --context 16", 20000, ["none"]
        ),
        "CNN": pytorch(convolution),
        "regression, SGD": pytorch(regression),
    },
}


def curve_of(folder, name, train, seed, fault):
    path = folder / f"{name} - {seed} - {fault}.json"
    if not path.exists():
        path.write_text(json.dumps(train(seed, fault)))
    return np.array(json.loads(path.read_text()))


def label(curve, twin):
    if not np.isfinite(curve[-1, 0]):
        return "diverged"
    kernel = np.ones(MEAN_OF) / MEAN_OF
    own, other = (np.convolve(each[FAULT_AT:, 0], kernel, "valid") for each in (curve, twin))
    excess = (own - other) / np.maximum(other, twin[0, 0] / 5)
    if (excess[50:] < 0.05).all():
        return "healthy"
    lasting = np.convolve(excess > 0.15, np.ones(150), "valid").max() == 150
    return "diverged" if lasting else "unclear"


def replay(curve):
    """The step and finding of the first alarm, or None, and the share of skipped updates."""
    detector, skips = stepvault.Detector(), 0
    for step, (loss, norm) in enumerate(curve, 1):
        finding = detector.observe(step, loss, norm)
        skips += finding.skip / len(curve)
        if finding.divergence:
            return (step, finding), skips
    return None, skips


def report(name, runs):
    def alarms(kind):
        found = [alarm for given, _, alarm, _ in runs if given == kind]
        return [alarm for alarm in found if alarm], len(found)

    (false, healthy), (caught, diverged), (doubtful, unclear) = map(
        alarms, ("healthy", "diverged", "unclear")
    )
    clean = [skips for _, fault, _, skips in runs if fault == "none"]
    delay = np.median([step - FAULT_AT for step, _ in caught]) if caught else math.nan
    print(
        f"| {name} | {len(false)} of {healthy} | {diverged - len(caught)} of {diverged} "
        f"| {len(doubtful)} of {unclear} | {delay:.0f} | {np.mean(clean):.2%} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", choices=SETS, default="held-out")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", default="", help="models whose names start so")
    parser.add_argument("--verbose", action="store_true", help="a line for each curve")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    results = defaultdict(list)
    for name, (train, faults) in SETS[arguments.set].items():
        for seed in range(1, arguments.seeds + 1) if name.startswith(arguments.only) else ():
            twin = curve_of(arguments.folder, name, train, seed, "none")
            for fault in faults:
                curve = curve_of(arguments.folder, name, train, seed, fault)
                results[name].append((label(curve, twin), fault, *replay(curve)))
                if arguments.verbose:
                    print(name, seed, *results[name][-1])
    print("| model | false alarms | misses | alarms if unclear | median delay | clean skips |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, runs in results.items():
        report(name, runs)
    report("all", [run for runs in results.values() for run in runs])


if __name__ == "__main__":
    main()
