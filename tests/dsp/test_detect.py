"""Tests the detect block through the Python API."""

import numpy as np
import pytest
from scipy import signal as filters

import bandsaw
import harness
import scan_figures
import synthetic_bands
from harness import Chain
from synthetic_bands import Burst

RATE = 1e6
BIN_HZ = RATE / 512
DETECTION = [(name, "f8") for name in ("start", "duration", "frequency", "bandwidth", "snr_db")]
PACKET = np.dtype(
    {
        "names": ["id", "signal", "last"],
        "formats": ["u8", DETECTION, "u4"],
        "offsets": [0, 40, 96],
        "itemsize": 112,
    }
)
BURSTS = [
    Burst(0.1, 0.05, 200e3, 40e3, 15),
    Burst(0.2, 0.6, -310e3, 0, 30),
    Burst(0.5, 0.01, 80e3, 100e3, 40),
]
CHAIN = Chain([("spectrum", {"oversample": 2, "average": 4}), ("detect", {})], rate=RATE)


def detect_signals(samples, directory, device, **options):
    packets = harness.process_chain(CHAIN, [samples], directory, device, **options).samples.ravel()
    packets = packets.view(PACKET)
    return np.sort(packets["signal"][packets["last"] != 0], order="start")


@pytest.mark.parametrize("options", [{}, {"batch": 3000, "pushes": [7001], "threads": 3}])
def test_burst_time_frequency_and_snr_are_measured(options, device, tmp_path):
    samples = synthetic_bands.generate_band(harness.create_rng("bursts"), 1, RATE, BURSTS)
    detections = detect_signals(samples, tmp_path, device, **options)
    assert len(detections) == len(BURSTS)
    for detection, burst in zip(detections, BURSTS):
        assert detection["start"] == pytest.approx(burst.start, abs=1.5e-3)
        assert detection["duration"] == pytest.approx(burst.duration, abs=2e-3)
        assert detection["frequency"] == pytest.approx(burst.frequency, abs=BIN_HZ)
        assert detection["bandwidth"] == pytest.approx(burst.bandwidth, abs=2.5 * BIN_HZ)
        if burst.bandwidth:
            assert detection["snr_db"] == pytest.approx(burst.snr_db, abs=1)


def assert_one_detection_per_burst(detections, bursts):
    assert [sum(map(burst.overlaps, detections)) for burst in bursts] == [1] * len(bursts), (
        detections
    )
    assert len(detections) == len(bursts), detections


def test_bursts_at_10_db_snr_are_detected(binary, device):
    detected_count, extra_count = scan_figures.count_detections(
        binary, 1, 100, scan_figures.draw_random_burst, "--device", device
    )
    assert detected_count >= 99
    assert extra_count <= 8  # FSK bursts that are too short for the tone correlation test


@pytest.mark.parametrize("rate", ["250k", "20M"])
def test_noise_causes_no_false_alarm(binary, device, rate):
    assert scan_figures.count_false_alarms(binary, device, "50M", rate) == 0


@pytest.mark.parametrize("params", [{}, {"oversample": 8}, {"oversample": 8, "average": 4}])
def test_default_threshold_adapts_to_spectrum_parameters(params, tmp_path):
    chain = Chain([("spectrum", params), ("detect", {})], rate=RATE)
    samples = synthetic_bands.generate_noise(harness.create_rng("noise"), 5_000_000)
    assert len(harness.process_chain(chain, [samples], tmp_path).samples) == 0


FLOORS = {
    "DC spike": lambda x: x + 0.3 + filters.lfilter([0.01], [1, -0.9999], x),
    "broad local maximum": lambda x: filters.lfilter([1], [1, -0.8j], x),
    "low-pass roll-off": lambda x: filters.lfilter(*filters.butter(8, 0.7), x) + 0.01 * x[::-1],
    "5 dB upward ramp": lambda x: x * np.logspace(0, 0.25, len(x)),
    "12 dB downward step": lambda x: x * np.repeat([4, 1], len(x) // 2),
    "quantisation noise": lambda x: np.rint(x.view(np.float32) * 15).view(np.complex64) / 15,
    "leading zeros": lambda x: x * np.repeat([0, 1], len(x) // 2),
}


@pytest.mark.parametrize("floor", FLOORS)
def test_nonuniform_noise_floor_is_not_detected(floor, device, tmp_path):
    bursts = [Burst(1.2, 0.02, 230e3, 30e3, 13)]
    samples = FLOORS[floor](
        synthetic_bands.generate_band(harness.create_rng(floor), 1.5, RATE, bursts)
    )
    assert_one_detection_per_burst(detect_signals(samples, tmp_path, device), bursts)


@pytest.mark.parametrize("modulation", synthetic_bands.MODULATIONS)
def test_modulated_burst_yields_one_detection(modulation, tmp_path):
    bursts = [
        Burst(0.05 + 0.15 * i, 0.06, (-1) ** i * 210e3, bandwidth, snr_db, modulation)
        for i, (bandwidth, snr_db) in enumerate(np.broadcast([[8e3], [50e3]], [10, 20, 35]))
    ]
    samples = synthetic_bands.generate_band(harness.create_rng(modulation), 1, RATE, bursts)
    assert_one_detection_per_burst(detect_signals(samples, tmp_path, "cpu"), bursts)


@pytest.mark.parametrize(
    "bursts",
    [
        [Burst(0, 1, 200e3, 0, 70), Burst(0.5, 0.02, 250e3, 20e3, 10)],
        [Burst(0.3, 0.1, -300e3, 50e3, 50, "fm"), Burst(0.3, 0.1, -150e3, 20e3, 10)],
        [Burst(0.3, 0.3, 300e3, 10e3, 40, "ook"), Burst(0.3, 0.3, -200e3, 20e3, 10)],
        [Burst(0.3, 0.1, 200e3, 20e3, 20), Burst(0.3, 0.1, 250e3, 20e3, 20)],
        [Burst(0.3, 0.3, 100e3 + 25e3 * i, 12e3, 20, "fm") for i in range(6)],
        [Burst(0, 1, 200e3, 250e3, 12), Burst(0.4, 0.05, 0, 30e3, 12)],
    ],
)
def test_concurrent_signals_are_not_merged(bursts, tmp_path):
    samples = synthetic_bands.generate_band(harness.create_rng("neighbours"), 1, RATE, bursts)
    assert_one_detection_per_burst(detect_signals(samples, tmp_path, "cpu"), bursts)


def test_burst_over_stationary_signal_is_detected_separately(tmp_path):
    bursts = [Burst(0, 1, 200e3, 150e3, 15), Burst(0.4, 0.05, 220e3, 20e3, 35)]
    detections = detect_signals(
        synthetic_bands.generate_band(harness.create_rng("overlay"), 1, RATE, bursts),
        tmp_path,
        "cpu",
    )
    assert list(detections["duration"]) == pytest.approx([1, 0.05], abs=5e-3)
    assert list(detections["bandwidth"]) == pytest.approx([150e3, 20e3], abs=6e3)


@pytest.mark.parametrize("pause, expected_count", [(0.015, 1), (0.03, 5)])
def test_pauses_shorter_than_hang_time_are_bridged(pause, expected_count, tmp_path):
    pulses = [Burst(0.2 + i * (0.005 + pause), 0.005, 100e3, 0, 30) for i in range(5)]
    samples = synthetic_bands.generate_band(harness.create_rng("pauses"), 0.5, RATE, pulses)
    assert len(detect_signals(samples, tmp_path, "cpu")) == expected_count


def test_kernels_compile_without_gpu(tmp_path, cuda_back_end):
    with bandsaw.Graph("cuda", capability=75) as graph:
        harness.build_graph(graph, CHAIN, tmp_path)
        assert "cuda" in str(graph.describe())
