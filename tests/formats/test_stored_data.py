"""Files that bandsaw 0.1.0 (commit b8ef55d) wrote must stay readable. Never regenerate them.

The I/Q recordings contain RAMP. audio.wav is fm_demod's output for a constant offset of a quarter
of the deviation. The annotations and the flowgraphs belong to the recording of the fixture `band`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import wavfile

from recording_files import (
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    get_info,
    read_sigmf,
    read_with_file_source,
    write_flowgraph,
    write_sigmf,
)

VERSION_1 = Path(__file__).with_name("version_1")
RAMP = np.arange(-64, 32, dtype=np.float32) / 128
START_TIME = "2024-05-01T12:00:00.000000Z"
IQ_PROPERTIES = {"datatype": "ci16_le", "sample_rate": 1000, "channels": 1, "samples_lost": 0}


@pytest.fixture
def band(tmp_path):
    """Writes 0.5 s of noise at 100 MHz, with a tone at +250 kHz from 0.2 s to 0.3 s."""
    generator, index = np.random.default_rng(1), np.arange(500_000)
    real, imaginary = 1e-3 * generator.standard_normal((2, index.size))
    tone = 0.1 * np.exp(0.5j * np.pi * index) * ((index >= 200_000) & (index < 300_000))
    samples = (real + 1j * imaginary + tone).astype(np.complex64)
    captures = [build_core_fields(sample_start=0, frequency=100e6, datetime=START_TIME)]
    write_sigmf(tmp_path / "band", samples, captures, sample_rate=1e6)
    return samples


@pytest.fixture
def run_stored_flowgraph(run, tmp_path, band):
    return lambda name: run("run", shutil.copy(VERSION_1 / name, tmp_path))


@pytest.mark.parametrize(
    ("name", "expected_properties", "expected_samples"),
    [
        (
            "gap_and_retune.sigmf-meta",
            {"samples": 48, "samples_lost": 100, "frequency": 100e6, "datetime": START_TIME},
            np.r_[RAMP[:32], np.zeros(200), RAMP[32:]],
        ),
        (
            "channels.sigmf-meta",
            {"channels": 3, "samples": 16, "datetime": START_TIME}
            | {"frequencies": [99.975e6, 100e6, 100.0125e6]},
            RAMP,
        ),
        ("iq.wav", {"samples": 48, "frequency": 100e6}, RAMP),
        ("channels.wav", {"channels": 3, "samples": 16}, RAMP),
        (
            "audio.wav",
            {"datatype": "ri16_le", "sample_rate": 32e3, "samples": 256, "frequency": None},
            np.r_[0, np.full(255, 0.25)],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_recording_is_read_completely(run, tmp_path, name, expected_properties, expected_samples):
    expected = IQ_PROPERTIES | expected_properties
    properties = get_info(run, VERSION_1 / name)
    assert {key: properties[key] for key in expected} == expected
    samples, stderr = read_with_file_source(run, tmp_path, VERSION_1 / name)
    assert_array_equal(samples, expected_samples)
    assert ("lost" in stderr) if expected["samples_lost"] else stderr == ""


def test_gap_and_retune_keep_their_positions_and_times(run, tmp_path):
    recording = describe_file_source(VERSION_1 / "gap_and_retune.sigmf-meta")
    run("run", write_flowgraph(tmp_path, recording, describe_file_sink("copy.sigmf-meta")))
    assert read_sigmf(tmp_path / "copy")[0]["captures"] == [
        build_core_fields(
            sample_start=start, global_index=index, frequency=frequency, datetime=time
        )
        for start, index, frequency, time in [
            (0, 0, 100e6, START_TIME),
            (16, 116, 100e6, "2024-05-01T12:00:00.116000Z"),
            (32, 132, 101e6, "2024-05-01T12:00:00.132000Z"),
        ]
    ]


def test_annotations_open_once_attached_to_their_dataset(run, tmp_path, band):
    path = VERSION_1 / "annotations.sigmf-meta"
    assert "core:metadata_only" in run("info", path, status=2).stderr
    meta = json.loads(path.read_text())
    meta["global"] |= build_core_fields(dataset="band.sigmf-data")
    (tmp_path / path.name).write_text(json.dumps(meta))
    properties = get_info(run, path.name)
    assert (properties["frequency"], properties["datetime"]) == (100e6, START_TIME)
    samples, stderr = read_with_file_source(run, tmp_path, path.name, dtype="c8")
    assert_array_equal(samples, band)
    assert stderr == ""


def test_channelize_flowgraph_demodulates_with_squelch(run_stored_flowgraph, tmp_path):
    run_stored_flowgraph("channelize.yaml")
    rate, audio = wavfile.read(tmp_path / "audio/ch_100250000.wav")
    assert rate == 8000 and audio.size / rate == pytest.approx(0.5, abs=0.01)
    times = np.flatnonzero(audio) / rate
    assert (times[0], times[-1]) == pytest.approx((0.2, 0.32), abs=0.02)


def test_scan_flowgraph_reproduces_stored_annotations(run_stored_flowgraph, tmp_path):
    run_stored_flowgraph("scan.yaml")
    actual, expected = (
        json.loads((directory / "annotations.sigmf-meta").read_text())
        for directory in (tmp_path / "signals", VERSION_1)
    )
    assert actual["captures"] == expected["captures"]
    (annotation,), (expected_annotation,) = actual["annotations"], expected["annotations"]
    for key in ("sample_start", "sample_count", "freq_lower_edge", "freq_upper_edge"):
        assert annotation[f"core:{key}"] == pytest.approx(
            expected_annotation[f"core:{key}"], abs=1000
        )
    assert len(list(tmp_path.glob("signals/signal_*.sigmf-data"))) == 1


def test_spectrogram_flowgraph_marks_signal(run_stored_flowgraph, tmp_path):
    image = pytest.importorskip("PIL.Image")
    run_stored_flowgraph("spectrogram.yaml")
    pixels = np.asarray(image.open(tmp_path / "band.png").convert("RGB"))
    _, columns = np.nonzero((pixels == (80, 255, 220)).all(axis=2))
    left_margin, plot_width = 76, 1024
    assert columns.mean() == pytest.approx(left_margin + 0.75 * plot_width, abs=2)
