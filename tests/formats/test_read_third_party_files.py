"""Files from other programs, compared with their manifests."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import wavfile

from recording_files import get_error_message, get_info, read_with_file_source, scale_components

pytestmark = pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
RAW_DTYPES = {".cu8": np.uint8, ".cs8": np.int8, ".sigmf-data": np.float32}


@pytest.fixture
def format_samples():
    default_directory = (
        Path(os.environ.get("BANDSAW_RECORDINGS", "/")).resolve().parent / "format-samples"
    )
    directory = Path(os.environ.get("BANDSAW_FORMAT_SAMPLES", default_directory))
    if not directory.is_dir():
        pytest.skip("BANDSAW_FORMAT_SAMPLES does not name the directory of sample files")
    return directory


def read_manifest(directory):
    return json.loads((directory / "MANIFEST.json").read_text())


def test_recordings(run, tmp_path, recordings):
    for entry in read_manifest(recordings):
        path = recordings / entry["file"]
        data = (
            np.fromfile(path, RAW_DTYPES[path.suffix])
            if path.suffix in RAW_DTYPES
            else wavfile.read(path)[1]
        )
        properties = get_info(run, path)
        assert (properties["sample_rate"], properties["frequency"]) == (
            entry["rate"],
            entry["freq"],
        )
        assert (properties["channels"], properties["samples"]) == (1, data.size // 2)
        samples, stderr = read_with_file_source(run, tmp_path, path)
        assert_array_equal(samples, scale_components(data.ravel()))
        assert stderr == ""


def test_wav_samples(run, tmp_path, format_samples):
    entries = [entry for entry in read_manifest(format_samples) if entry["file"].endswith(".wav")]
    assert entries
    for entry in entries:
        path, expected = format_samples / entry["file"], entry["expected"]
        if "error" in expected:
            assert "truncated" in get_error_message(run, "info", path)
            continue
        properties = get_info(run, path)
        assert (properties["sample_rate"], properties["frequency"]) == (entry["rate"], None)
        samples, stderr = read_with_file_source(run, tmp_path, path)
        frames = samples.reshape(expected["frames"], expected["channels"])
        dtype = "f8" if "float" in entry["format"] else "u1" if "8-bit" in entry["format"] else "i4"
        expected_frames = np.array([*expected["first_frames"], expected["last_frame"]], dtype)
        assert_array_equal(frames[[0, 1, 2, -1]], scale_components(expected_frames))
        assert ("truncated" in stderr) == ("cut short" in entry["format"])


def test_sigmf_samples(run, tmp_path, format_samples):
    path = format_samples / "sigmf_logo.sigmf-meta"
    properties = get_info(run, path)
    assert [properties[key] for key in ("datatype", "channels", "samples")] == [
        "ri16_le",
        2,
        288000,
    ]
    assert properties["datetime"] == "2021-06-18T23:17:51.163959Z"
    data = np.fromfile(path.with_suffix(".sigmf-data"), "<i2")
    assert_array_equal(read_with_file_source(run, tmp_path, path)[0], scale_components(data))
    assert "rf16" in get_error_message(run, "info", format_samples / "ntia_example.sigmf-meta")
    assert "format" in get_error_message(run, "info", format_samples / "sigmf-schema.json")
