"""The example flowgraphs and the demo, run as their comments describe."""

import concurrent.futures
import subprocess
import sys

import numpy as np
import pytest

from conftest import ROOT

EXAMPLES = ROOT / "flowgraphs" / "examples"


def generate_noise(seed, *shape):
    components = np.random.default_rng(seed).standard_normal((*shape, 2), np.float32)
    return components.view(np.complex64)[..., 0]


def assert_file_matches(path, expected):
    actual = np.fromfile(path, np.complex64)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= 2e-6 * np.linalg.norm(expected)


def test_fft_filter(run, tmp_path, device):
    samples = generate_noise(1, 300_001)
    samples.tofile(tmp_path / "in_1Msps.cf32")
    run("run", EXAMPLES / "fft_filter.yaml", "input=in_1Msps.cf32", "--device", device)
    expected = np.convolve(samples.astype(complex), np.array([1, 4, 6, 4, 1]) / 16)
    assert_file_matches(tmp_path / "filtered.sigmf-data", expected)


def test_convolve_rows(run, tmp_path, device):
    a, b = generate_noise(2, 2, 32, 4096)
    a.tofile(tmp_path / "a.cf32")
    b.tofile(tmp_path / "b.cf32")
    run("run", EXAMPLES / "convolve_rows.yaml", "a=a.cf32", "b=b.cf32", "--device", device)
    expected = np.fft.ifft(np.fft.fft(a.astype(complex)) * np.fft.fft(b.astype(complex)))
    assert_file_matches(tmp_path / "convolved.cf32", expected.ravel())


def test_channels_to_zmq_with_subscriber(run, tmp_path):
    pytest.importorskip("zmq")
    tone = 0.5 * np.exp(2j * np.pi / 16 * np.arange(80_000)) * np.hanning(80_000)
    tone.astype(np.complex64).tofile(tmp_path / "in_100M_1600k.cf32")
    subscriber = [sys.executable, EXAMPLES / "subscriber.py", "ipc://channels", "100100000"]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        future = pool.submit(subprocess.check_output, subscriber, cwd=tmp_path, timeout=60)
        variables = ["input=in_100M_1600k.cf32", "address=ipc://channels"]
        run("run", EXAMPLES / "channels_to_zmq.yaml", *variables)
    rows = [line.split() for line in future.result().splitlines()]
    assert sum(int(row[1]) for row in rows) == pytest.approx((80_000 + 28 * 16) / 8, abs=1)
    assert max(float(row[-1]) for row in rows) == pytest.approx(0.5, abs=0.005)


def test_demo_decodes_every_station(binary):
    pytest.importorskip("zmq")
    stdout = subprocess.check_output([sys.executable, ROOT / "apps/demo.py", binary], text=True)
    rows = [line.split() for line in stdout.splitlines()[-16:]]
    decoded = {row[0]: row[3] for row in rows if len(row) > 3}
    assert decoded == {"144.5": "BANDSAW", "144.9": "CUTS", "145.0": "BANDS", "145.6": "CLEANLY"}
