#!/usr/bin/env python3
"""Measures the detection statistics of docs/guides/scan.md, or renders its spectrogram.

scan_figures.py BANDSAW [DEVICE [NOISE_SAMPLES]]
scan_figures.py BANDSAW docs/images/spectrogram.png
"""

import json
import subprocess
import sys

import numpy as np

import conftest  # noqa: F401 (adds tests/support to the module search path)
import synthetic_bands
from synthetic_bands import Burst

RATE = 2e6
BANDWIDTHS = [1e3, 2e3, 5e3, 20e3, 200e3]
DURATIONS = [0.5e-3, 1e-3, 2e-3, 5e-3, 20e-3]


def run_scan(binary, samples, *options):
    command = [binary, "scan", "-", "--format", "cf32", "--rate", str(RATE), "--json", *options]
    result = subprocess.run(command, input=samples.tobytes(), capture_output=True, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def schedule_bursts(rng, count, draw_burst):
    """Returns bursts at 10 dB SNR in four frequency slots, and their total duration.

    `draw_burst` returns the duration, bandwidth and modulation of the next burst.
    """
    slot_frequencies = [-750e3, -300e3, 300e3, 750e3]
    slot_end_times = [0.01] * len(slot_frequencies)
    bursts = []
    for i in range(count):
        slot = i % len(slot_frequencies)
        duration, bandwidth, modulation = draw_burst()
        start = slot_end_times[slot] + rng.uniform(0, 0.02)
        frequency = slot_frequencies[slot] + rng.uniform(-80e3, 80e3)
        bursts.append(Burst(start, duration, frequency, bandwidth, 10, modulation))
        slot_end_times[slot] = start + 3 * duration + 0.03
    return bursts, max(slot_end_times)


def count_detections(binary, seed, count, draw_burst, *options):
    """Returns the number of detected bursts, and the number of detections in excess of that."""
    rng = np.random.default_rng(seed)
    bursts, seconds = schedule_bursts(rng, count, lambda: draw_burst(rng))
    lines = run_scan(binary, synthetic_bands.generate_band(rng, seconds, RATE, bursts), *options)
    detected_count = sum(any(burst.overlaps(line) for line in lines) for burst in bursts)
    return np.array([detected_count, len(lines) - detected_count])


def draw_random_burst(rng):
    duration, bandwidth = np.exp(rng.uniform(np.log([5e-3, 5e3]), np.log([50e-3, 200e3])))
    return duration, bandwidth, rng.choice(list(synthetic_bands.MODULATIONS))


def count_false_alarms(binary, device, sample_count, rate):
    graph = {
        "blocks": {
            "noise": {
                "type": "signal_source",
                "samples": sample_count,
                "rate": rate,
                "format": "cs8",
            },
            "spectrum": {"type": "spectrum", "oversample": 2, "average": 4},
            "detect": {"type": "detect"},
            "lines": {"type": "signal_sink", "print": "json"},
        },
        "connect": ["noise -> spectrum -> detect -> lines"],
    }
    command = [binary, "run", "-", "--device", device]
    result = subprocess.run(
        command, input=json.dumps(graph).encode(), capture_output=True, check=True
    )
    return len(result.stdout.splitlines())


def render_spectrogram(binary, path):
    bursts = [
        Burst(0, 2, 610e3, 0, 26),
        Burst(0, 2, -720e3, 160e3, 14, "fm"),
        Burst(0.25, 0.9, -330e3, 25e3, 24, "fm"),
        Burst(1.45, 0.4, -330e3, 25e3, 16, "fm"),
        Burst(0.15, 0.25, 380e3, 125e3, 18, "chirp"),
        Burst(0.8, 0.12, 330e3, 120e3, 20, "fsk"),
        Burst(1.3, 0.3, 800e3, 60e3, 14, "psk"),
        Burst(1.65, 0.15, 350e3, 200e3, 10),
        *(Burst(0.3 + 0.55 * i, 0.14, 90e3, 10e3, 32, "ook") for i in range(3)),
        *(Burst(0.1 + 0.3 * i, 0.02, -150e3 + 25e3 * (i % 3), 15e3, 18) for i in range(6)),
    ]
    samples = synthetic_bands.generate_band(np.random.default_rng(1), 2, RATE, bursts)
    options = ["--format", "cf32", "--rate", str(RATE), "--freq", "433.92M", "--height", "400"]
    command = [binary, "spectrogram", "-", *options, "--size", "1024", "--average", "20"]
    command += ["--oversample", "2", "--scan", "--force", "--out", path]
    subprocess.run(command, input=samples.tobytes(), check=True)


def print_statistics(binary, device="cpu", noise_samples="2e9"):
    detected_count, extra_count = sum(
        count_detections(binary, seed, 200, draw_random_burst, "--device", device)
        for seed in range(10)
    )
    print(f"Of 2000 mixed bursts: {detected_count} detected, {extra_count} extra detections")
    print("Detected of 100, by bandwidth and duration:", *DURATIONS)
    for bandwidth in BANDWIDTHS:
        bursts = [(duration, bandwidth, "flat") for duration in DURATIONS]
        counts = [count_detections(binary, 1, 100, lambda _, b=burst: b)[0] for burst in bursts]
        print(f"{bandwidth:8.0f}", *counts)
    for rate in "250k", "2M", "20M":
        alarm_count = count_false_alarms(binary, device, noise_samples, rate)
        print(f"{alarm_count} false alarms in {noise_samples} samples of noise at {rate}")


if __name__ == "__main__":
    (render_spectrogram if sys.argv[-1].endswith(".png") else print_statistics)(*sys.argv[1:])
