#!/usr/bin/env python3
"""Prints the tables of docs/guides/corrections.md.

correction_figures.py images
correction_figures.py cost DEVICE [SAMPLES [ROUNDS]]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from conftest import BINARY  # isort: skip

import test_corrections as signals

import bandsaw
import harness

TRIALS = 10
VARIANTS = ["", "--dc-removal", "--iq-correction", "--dc-removal --iq-correction"]


def measure_worst_images(generate, noise_level, intervals, directory):
    """Returns the highest image in each interval, over random imbalances and noise."""
    frames = intervals[-1].stop
    band, images = generate(frames), []
    for trial in range(TRIALS):
        rng = harness.create_rng("figures", trial)
        clean = band + noise_level * harness.generate_noise(rng, frames)
        x = signals.add_imbalance(clean, rng.uniform(0.95, 1.05), rng.uniform(-5, 5))
        y = signals.process(signals.COMBINED, x + signals.OFFSET, directory, "cpu", "cu8")
        centred = signals.process([("dc_removal", {})], clean, directory)
        images.append([signals.measure_image(y[part], centred[part]) for part in intervals])
    return np.max(images, axis=0)


def print_images(directory):
    intervals = [slice(0, 24_000), slice(240_000, 480_000), slice(2_400_000, 2_640_000)]
    rows = [(name, band, 0.01) for name, band in signals.BANDS.items() if name != "am-at-centre"]
    rows += [("tone-in-strong-noise", signals.BANDS["tone"], 0.1), ("noise", np.zeros, 0.1)]
    for name, generate, noise_level in rows:
        images = measure_worst_images(generate, noise_level, intervals, directory)
        print(name, *(f"{image:.0f}" for image in images), sep=" | ", flush=True)


def time_command(arguments, directory):
    """Returns the processor time, the elapsed time and the time from first to last sample."""
    stats = directory / "stats.json"
    start = time.monotonic()
    command = [BINARY, *arguments, "--quiet", "--force", "--stats", stats]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    elapsed = time.monotonic() - start
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, elapsed, json.loads(stats.read_text())["seconds"]


def print_cost(directory, device, samples="5e7", rounds="15"):
    frames = 2**22
    x = signals.add_imbalance(signals.BANDS["tones"](frames) + signals.generate_noise(frames))
    for name in "cu8", "cf32":
        path = directory / f"input_2400ksps.{name}"
        data = harness.encode(x + signals.OFFSET, bandsaw.SampleType.named(name)).tobytes()
        with path.open("wb") as file:
            file.writelines([data] * round(float(samples) / frames))
        arguments = ["channelize", path, "--spacing", "12.5k", "--device", device]
        times = np.array(
            [
                [time_command([*arguments, *flags.split()], directory) for flags in VARIANTS]
                for _ in range(int(rounds))
            ]
        )
        path.unlink()
        for clock, seconds in zip(("processor", "elapsed", "streaming"), times.transpose(2, 0, 1)):
            increases = np.median(seconds[:, 1:] / seconds[:, :1], axis=0) - 1
            cells = [f"{np.median(seconds[:, 0]):.3f} s", *(f"{i:+.1%}" for i in increases)]
            print(name, clock, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print_table = {"images": print_images, "cost": print_cost}[sys.argv[1]]
        print_table(Path(temporary), *sys.argv[2:])
