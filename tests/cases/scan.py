"""Cases for spectrum. The blocks after it output packets; TESTED_IN lists their tests."""

import numpy as np
from scipy import signal

import references
from harness import Case, Chain


def create_spectrum_case(size, average=1, oversample=1, window="hann", fmt="cf32", **settings):
    def compute_reference(x):
        rows = references.fft(x, size, size - size // oversample, window)
        rows = np.fft.fftshift(rows, axes=1) if np.iscomplexobj(x) else rows[:, : size // 2 + 1]
        gain = size if window == "none" else signal.get_window(window, size).sum()
        powers = np.pad(np.abs(rows / gain) ** 2, ((0, -len(rows) % average), (0, 0)))
        return powers.reshape(-1, average, powers.shape[1]).mean(axis=1)

    params = {"size": size, "average": average, "oversample": oversample, "window": window}
    name = f"spectrum-{size}x{average}-oversample={oversample}-{window}-{fmt}"
    chain = Chain([("spectrum", params)], fmt)
    return Case(name, chain, compute_reference, size * (average + 1), 30 * oversample, **settings)


CASES = [
    create_spectrum_case(1024, 4, fmt="cu8", capabilities=(75,)),
    create_spectrum_case(256, oversample=2),
    create_spectrum_case(64, 3, 4, "blackmanharris", "f32", sanitizer=True),
    create_spectrum_case(15, 300, window="none"),
]

TESTED_IN = {
    "annotation_sink": "test_scan.py",
    "average_rows": "cases/scan.py",
    "detect": "test_detect.py",
    "extract": "test_scan.py",
    "hits": "test_detect.py",
    "power_rows": "cases/scan.py",
    "signal_sink": "test_scan.py",
    "spectrogram_sink": "test_spectrogram.py",
    "track": "test_detect.py",
}
