"""The output of file_sink, as other programs read it."""

import json
import os
import resource
import shutil
import subprocess
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

from recording_files import (
    DATATYPES,
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    generate_components,
    generate_noise,
    get_error_message,
    get_info,
    read_sigmf,
    scale_components,
    write_flowgraph,
    write_sigmf,
)

pytestmark = pytest.mark.filterwarnings("ignore::scipy.io.wavfile.WavFileWarning")
needs_sox = pytest.mark.skipif(not shutil.which("sox"), reason="needs sox")

SAMPLES = generate_noise(3000)
START_TIME = "2024-05-01T12:00:00.000000Z"
CAPTURES = [
    build_core_fields(sample_start=0, global_index=0, frequency=100e6, datetime=START_TIME),
    build_core_fields(
        sample_start=300,
        global_index=5300,
        frequency=100e6,
        datetime=START_TIME.replace("00.0", "05.3"),
    ),
    build_core_fields(
        sample_start=600,
        global_index=5600,
        frequency=101e6,
        datetime=START_TIME.replace("00.0", "05.6"),
    ),
    build_core_fields(
        sample_start=700,
        global_index=5700,
        frequency=101e6,
        datetime="2025-01-01T00:00:00.000000001Z",
    ),
    build_core_fields(
        sample_start=1000,
        global_index=7000,
        frequency=101e6,
        datetime="2025-01-01T00:00:01.300000001Z",
    ),
]
CAPTURES[1]["bandsaw:gap_estimated"] = True


@pytest.fixture
def copy_recording(run, tmp_path):
    def copy_to(path, target, *flags, **params):
        return run(
            "run",
            write_flowgraph(
                tmp_path, describe_file_source(path), describe_file_sink(target, **params)
            ),
            *flags,
        )

    return copy_to


@pytest.fixture
def read_with_sigmf():
    sigmf = pytest.importorskip("sigmf")

    def read_samples(path):
        recording = sigmf.sigmffile.fromfile(path)
        recording.validate()
        return recording.read_samples()

    return read_samples


@pytest.mark.filterwarnings("error::DeprecationWarning:sigmf")
@pytest.mark.parametrize("datatype", DATATYPES)
def test_sigmf_package_reads_every_datatype(copy_recording, tmp_path, read_with_sigmf, datatype):
    data = generate_components(datatype[0] + "i8", 2 * 500)
    path = write_sigmf(tmp_path / "x", data, CAPTURES[:3], datatype=datatype[0] + "i8")
    copy_recording(path, "y.sigmf-meta", format=datatype)
    assert_array_equal(
        read_with_sigmf(tmp_path / "y.sigmf-meta").view("f4"), scale_components(data)
    )


@pytest.mark.parametrize("batch", [1, 97, 100_000])
def test_gaps_retunes_and_times_become_captures(copy_recording, tmp_path, batch):
    copy_recording(
        write_sigmf(tmp_path / "x", SAMPLES[:1000], CAPTURES), "y.sigmf-meta", "--batch", batch
    )
    meta, samples = read_sigmf(tmp_path / "y")
    assert meta["captures"] == CAPTURES
    assert_array_equal(samples, SAMPLES[:1000])


def test_gap_at_start(run, tmp_path):
    path = write_sigmf(tmp_path / "x", SAMPLES[:600], CAPTURES[:2])
    run(
        "run",
        write_flowgraph(
            tmp_path, describe_file_source(path, start=5000), describe_file_sink("y.sigmf-data")
        ),
    )
    meta, samples = read_sigmf(tmp_path / "y")
    assert meta["captures"] == [CAPTURES[1] | build_core_fields(sample_start=0, global_index=300)]
    assert_array_equal(samples, SAMPLES[300:600])


def test_gap_of_2_to_the_53_frames(copy_recording, tmp_path):
    captures = [
        build_core_fields(sample_start=0, global_index=0),
        build_core_fields(sample_start=9, global_index=2**53 + 1),
    ]
    copy_recording(write_sigmf(tmp_path / "x", SAMPLES, captures), "y.sigmf-meta")
    meta, samples = read_sigmf(tmp_path / "y")
    assert meta["captures"] == captures
    assert_array_equal(samples, SAMPLES)


@pytest.mark.parametrize(("name", "dtype"), [("y.cu8", "u1"), ("y.cs16", "<i2"), ("y.wav", "<f4")])
def test_gaps_are_zeros_in_raw_and_wav(copy_recording, tmp_path, name, dtype):
    data = generate_components("cu8", 1000)
    result = copy_recording(write_sigmf(tmp_path / "x", data, CAPTURES, datatype="cu8"), name)
    path = tmp_path / name
    written = wavfile.read(path)[1].ravel() if name == "y.wav" else np.fromfile(path, dtype)
    parts = [
        scale_components(data[:600]),
        np.zeros(2 * 5000),
        scale_components(data[600:]),
        np.zeros(2 * 1000),
    ]
    assert_array_equal(scale_components(written), np.concatenate(parts))
    assert "changes frequency" in result.stderr


@pytest.mark.parametrize("has_retunes", [False, True])
def test_recording_at_capture_limit_can_be_reopened(run, tmp_path, has_retunes):
    count = 351_000
    captures = [
        build_core_fields(sample_start=i, frequency=i + 1)
        if has_retunes
        else build_core_fields(sample_start=i, global_index=3 * i)
        for i in range(count)
    ]
    data = np.arange(1, count + 1, dtype=np.float32)
    path = write_sigmf(tmp_path / "x", data, captures, datatype="rf32_le")
    graph = write_flowgraph(
        tmp_path, describe_file_source(path), describe_file_sink("y.sigmf-meta")
    )
    stderr = run("run", graph, status=int(has_retunes)).stderr
    run(
        "run",
        write_flowgraph(
            tmp_path, describe_file_source("y.sigmf-meta"), describe_file_sink("z.f32")
        ),
    )
    samples = np.fromfile(tmp_path / "z.f32", np.float32)
    if has_retunes:
        assert "350000 captures" in stderr
        assert_array_equal(samples, data[:350_000])
    else:
        assert "51000 gaps written as zeros" in stderr
        assert_array_equal(samples, np.kron(data, [1, 0, 0])[:-2])


@pytest.mark.parametrize("batch", [1, 100_000])
def test_directory_contains_each_channel_with_captures(copy_recording, tmp_path, batch):
    path = write_sigmf(tmp_path / "x", SAMPLES, CAPTURES, num_channels=3)
    copy_recording(path, "a/b/", "--batch", batch)
    assert len(os.listdir(tmp_path / "a/b")) == 6
    for column in range(3):
        meta, samples = read_sigmf(tmp_path / f"a/b/ch_100000000_{column}")
        assert meta["captures"] == CAPTURES
        assert_array_equal(samples, SAMPLES[column::3])


def test_multichannel_recording_preserves_frequencies(
    run, copy_recording, tmp_path, read_with_sigmf
):
    path = write_sigmf(tmp_path / "x", SAMPLES, CAPTURES[:1], sample_rate=2)
    run("channelize", path, "--channels", 4, "--out", "all.sigmf-meta")
    frames = read_with_sigmf(tmp_path / "all.sigmf-meta")
    copy_recording("all.sigmf-meta", "each/")
    for column, name in enumerate(["99999999.0", "99999999.5", "100000000.0", "100000000.5"]):
        path = tmp_path / f"each/ch_{name}.sigmf-meta"
        assert_array_equal(read_with_sigmf(path), frames[:, column])
        assert read_sigmf(path)[0]["captures"][0]["core:frequency"] == float(name)


def test_4096_channels_with_limit_of_256_descriptors(run, tmp_path, device):
    generate_noise(1_200_000).tofile(tmp_path / "x_4096k.cf32")
    command = ["channelize", "x_4096k.cf32", "--channels", 4096, "--device", device]
    limit = resource.RLIMIT_NOFILE, (256, 256)
    run(*command, "--out", "each/", preexec_fn=lambda: resource.setrlimit(*limit))
    run(*command, "--out", "all.cf32")
    paths = [tmp_path / f"each/ch_{1000 * k}.sigmf-data" for k in range(-2048, 2048)]
    columns = np.array([np.fromfile(path, np.complex64) for path in paths])
    frames = np.fromfile(tmp_path / "all.cf32", np.complex64).reshape(-1, 4096)
    assert_allclose(columns.T, frames, rtol=0, atol=1e-5 * frames.std())


def test_rate_below_1_stays_valid(run, copy_recording, tmp_path, read_with_sigmf):
    copy_recording(write_sigmf(tmp_path / "x", SAMPLES, sample_rate=0.25), "y.sigmf-meta")
    assert_array_equal(read_with_sigmf(tmp_path / "y.sigmf-meta"), SAMPLES)
    assert get_info(run, "y.sigmf-meta")["sample_rate"] == 0.25


@needs_sox
@pytest.mark.parametrize("format", ["cu8", "cs16", "cs32", "cf32", "cf64", "u8"])
def test_sox_reads_wav_output(run, copy_recording, tmp_path, format):
    datatype = "ci8" if format[0] == "c" else "ri8"
    data = generate_components(datatype, 999)
    copy_recording(
        write_sigmf(tmp_path / "x", data, CAPTURES[:1], datatype=datatype), "y.wav", format=format
    )
    result = subprocess.run(["sox", tmp_path / "y.wav", "-t", "f32", "-"], capture_output=True)
    assert result.stderr == b""
    assert_array_equal(np.frombuffer(result.stdout, np.float32), scale_components(data))
    properties = get_info(run, "y.wav")
    assert (properties["samples"], properties["sample_rate"]) == (999, 1000)
    assert properties["frequency"] == (100e6 if format[0] == "c" else None)


@pytest.mark.parametrize("datatype, channels", [("rf32_le", 2), ("cf32_le", 2), ("cf32_le", 3)])
def test_multichannel_wav_round_trip(run, copy_recording, tmp_path, datatype, channels):
    data = generate_components(datatype, 600)
    copy_recording(
        write_sigmf(tmp_path / "x", data, datatype=datatype, num_channels=channels), "y.wav"
    )
    properties = get_info(run, "y.wav")
    assert (properties["datatype"], properties["channels"]) == (datatype, channels)
    assert_array_equal(wavfile.read(tmp_path / "y.wav")[1].ravel(), data)


@needs_sox
def test_wav_grows_past_4_gib(run, copy_recording, tmp_path):
    data, gap_end = generate_components("ci16_le", 1000), 2**30 + 12345
    captures = [
        build_core_fields(sample_start=0),
        build_core_fields(sample_start=500, global_index=gap_end),
    ]
    copy_recording(
        write_sigmf(tmp_path / "x", data, captures, datatype="ci16_le"), "y.wav", format="cs16"
    )
    with open(tmp_path / "y.wav", "rb") as file:
        # Given the file itself, sox would search its zeros for chunks.
        length = subprocess.check_output(["sox", "--info", "-s", "-"], input=file.read(10_000))
        assert int(length) == get_info(run, "y.wav")["samples"] == gap_end + 500
        file.seek(-2000, os.SEEK_END)
        assert file.read() == data[1000:].tobytes()


def test_wav_is_written_to_fifo_once_reader_opens_it(copy_recording, tmp_path):
    data = generate_components("ci16_le", 400_000)
    os.mkfifo(tmp_path / "y.wav")
    with ThreadPoolExecutor() as pool:
        path = write_sigmf(tmp_path / "x", data, datatype="ci16_le")
        future = pool.submit(copy_recording, path, "y.wav", format="cs16")
        with open(tmp_path / "y.wav", "rb") as fifo, wave.open(fifo) as reader:
            assert reader.readframes(500_000) == data.tobytes()
        future.result()


def test_empty_stream_produces_valid_files(copy_recording, tmp_path):
    path = write_sigmf(tmp_path / "x", b"")
    copy_recording(path, "y.wav", format="cs16")
    copy_recording(path, "y.sigmf-meta")
    with wave.open(str(tmp_path / "y.wav")) as reader:
        assert reader.getnframes() == 0
    assert json.loads((tmp_path / "y.sigmf-meta").read_text())["captures"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (describe_file_sink("y.cs16", format="cf32"), "cs16"),
        (describe_file_sink("y.f32"), "cf32"),
        (describe_file_sink("y.wav", format="cs8"), "cs8"),
        (describe_file_sink("y.sigmf"), "archives"),
        (describe_file_sink("channels"), "end it in /"),
        (describe_file_sink("y.png"), "end it in /"),
        (describe_file_sink("missing/y.cf32"), "missing"),
        (describe_file_sink("x.sigmf-meta/"), "x.sigmf-meta"),
        (describe_file_sink("x.sigmf-data"), "input"),
        (describe_file_sink("link.cf32"), "input"),
    ],
    ids=lambda value: value["path"] if isinstance(value, dict) else "",
)
def test_invalid_output_is_rejected_and_no_file_changes(run, tmp_path, target, message):
    graph = write_flowgraph(
        tmp_path, describe_file_source(write_sigmf(tmp_path / "x", SAMPLES)), target
    )
    (tmp_path / "link.cf32").symlink_to("x.sigmf-data")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in get_error_message(run, "run", graph, "--force")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_existing_file_in_directory_requires_force(run, tmp_path):
    path = write_sigmf(tmp_path / "x", SAMPLES, num_channels=3)
    graph = write_flowgraph(tmp_path, describe_file_source(path), describe_file_sink("each"))
    (tmp_path / "each").mkdir()
    (tmp_path / "each/ch_0_2.sigmf-data").write_bytes(bytes(100_000))
    assert "--force" in get_error_message(run, "run", graph)
    assert os.listdir(tmp_path / "each") == ["ch_0_2.sigmf-data"]
    run("run", graph, "--force")
    assert_array_equal(read_sigmf(tmp_path / "each/ch_0_2")[1], SAMPLES[2::3])


def test_dash_is_stdout_even_if_such_a_file_exists(run, binary, tmp_path):
    graph = write_flowgraph(
        tmp_path,
        describe_file_source(write_sigmf(tmp_path / "x", SAMPLES)),
        describe_file_sink("-"),
    )
    (tmp_path / "-").touch()
    assert run("run", graph, text=False).stdout == SAMPLES.tobytes()
    assert "twice" in get_error_message(run, "run", graph, "--stats", "-")
    with open(tmp_path / "x.sigmf-data", "ab") as data:
        assert subprocess.run([binary, "run", graph], stdout=data).returncode == 2
    assert_array_equal(read_sigmf(tmp_path / "x")[1], SAMPLES)
