"""Four real sensors in one 8 MS/s band: rtl_433 decodes each from its channel, and from a scan."""

import concurrent.futures
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

CENTRE = 433_920_000
OFFSETS = [-3_000_000, -250_000, 0, 2_250_000]
INTERPOLATION, LEVEL = 32, 1 / 8
CHANNELIZE = ["channelize", "--spacing", "250k"]


def load_sensors(recordings):
    manifest = json.loads((recordings / "MANIFEST.json").read_text())
    entries = [entry for entry in manifest if entry["rate"] == 250_000]
    assert sum(len(entry["expected"]) for entry in entries) == 12
    return {CENTRE + offset: entry for offset, entry in zip(OFFSETS, entries, strict=True)}


@pytest.fixture
def band(recordings, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "band_433.92M_8000k.cs16"
    if path.exists():
        return path
    sensor_samples = {
        frequency: (np.fromfile(recordings / entry["file"], np.uint8) - np.float32(127.5)) / 128
        for frequency, entry in load_sensors(recordings).items()
    }
    wideband = np.random.default_rng(1).standard_normal(
        INTERPOLATION * max(map(len, sensor_samples.values())), np.float32
    )
    wideband *= 1e-3
    for frequency, samples in sensor_samples.items():
        pairs = signal.resample_poly(
            samples.reshape(-1, 2), INTERPOLATION, 1, window=("kaiser", 10)
        )
        rows = np.ascontiguousarray(pairs, np.float32).view(np.complex64).reshape(-1, INTERPOLATION)
        rows *= LEVEL * np.exp(2j * np.pi * (frequency - CENTRE) / 8e6 * np.arange(INTERPOLATION))
        wideband[: 2 * rows.size] += rows.view(np.float32).ravel()
    np.round(wideband * 32768).astype("<i2").tofile(path)
    return path


@pytest.fixture
def assert_decoded(recordings, tmp_path):
    if not shutil.which("rtl_433"):
        pytest.skip("rtl_433 is not installed")

    def assert_channels_decode(channels):
        for frequency, entry in load_sensors(recordings).items():
            path = tmp_path / "channel_500k.cf32"
            (np.frombuffer(channels[frequency], np.complex64) / LEVEL).tofile(path)
            command = ["rtl_433", "-c", "0", "-F", "json", "-r", path.name]
            lines = subprocess.check_output(command, cwd=tmp_path).splitlines()
            for message, expected in zip(map(json.loads, lines), entry["expected"], strict=True):
                seconds = [float(record.pop("time").strip("@s")) for record in (message, expected)]
                assert seconds[0] == pytest.approx(seconds[1], abs=2e-3)
                assert message == expected

    return assert_channels_decode


def test_sensors_decode_from_files(run, band, tmp_path, assert_decoded):
    run(*CHANNELIZE, band, "--out", "out/")
    files = {int(path.stem[3:]): path for path in tmp_path.glob("out/ch_*.sigmf-data")}
    assert sorted(files) == [CENTRE + 250_000 * k for k in range(-16, 16)]
    assert_decoded({CENTRE + offset: files[CENTRE + offset].read_bytes() for offset in OFFSETS})
    shutil.rmtree(tmp_path / "out")


def test_sensors_decode_from_zmq_subscriber(run, band, tmp_path_factory, assert_decoded):
    zmq = pytest.importorskip("zmq")
    socket_directory = tmp_path_factory.mktemp("zmq")
    channels = {CENTRE + offset: bytearray() for offset in OFFSETS}
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        socket.rcvtimeo = 60_000
        for frequency in channels:
            socket.subscribe(f"ch/{frequency}/")
        socket.connect(f"ipc://{socket_directory}/s")
        sender = pool.submit(run, *CHANNELIZE, band, "--out", f"ipc://{socket_directory}/s")
        ended_count = 0
        while ended_count < len(channels):
            _, text, samples = socket.recv_multipart()
            header = json.loads(text)
            assert header["sample_start"] * 8 == len(channels[header["frequency"]])
            channels[header["frequency"]] += samples
            ended_count += header["end"]
        sender.result()
    assert_decoded(channels)


@pytest.mark.parametrize("scenario", ["scan", "scan in noise", "scan in more noise", "example"])
def test_sensors_decode_from_scan_recordings(run, band, recordings, tmp_path, device, scenario):
    if not shutil.which("rtl_433"):
        pytest.skip("rtl_433 is not installed")
    if noise_amplitude := {"scan in noise": 2000, "scan in more noise": 5000}.get(scenario):
        samples = np.fromfile(band, "<i2")
        samples += np.random.default_rng(2).integers(
            -noise_amplitude, noise_amplitude + 1, len(samples), np.int16
        )
        samples.tofile(band := tmp_path / band.name)
    example = Path(__file__).parents[2] / "flowgraphs/examples/sensors_433.yaml"
    command = ["scan", band, "--json", "--out", "sensors/"]
    command = ["run", example, f"input={band}"] if scenario == "example" else command
    lines = [json.loads(line) for line in run(*command, "--device", device).stdout.splitlines()]
    bursts = [line for line in lines if line["duration"] < 0.25]
    # There are ten transmissions. Weaker detections are spurs and distortion in the recordings.
    assert 10 <= sum(line["snr_db"] > 17 for line in bursts) <= 11 and len(lines) < 30
    messages = []
    for line in bursts:
        decoder = ["rtl_433", "-c", "0", "-F", "json", "-r", f"cf32:{line['file'][:-4]}data"]
        output = subprocess.check_output(decoder, cwd=tmp_path, stderr=subprocess.DEVNULL)
        messages += [json.loads(text) | {"time": 0} for text in output.splitlines()]
    for entry in load_sensors(recordings).values():
        for expected in entry["expected"]:
            assert expected | {"time": 0} in messages
            messages.remove(expected | {"time": 0})
    shutil.rmtree(tmp_path / "sensors")
    (tmp_path / band.name).unlink(missing_ok=True)


def test_gpu_channels_match_cpu_channels(gpu, run, band, tmp_path):
    channels = {}
    for device in ("cpu", "cuda"):
        run(*CHANNELIZE, band, "--device", device, "--out", "out.cf32")
        channels[device] = np.fromfile(tmp_path / "out.cf32", np.float32)
        (tmp_path / "out.cf32").unlink()

    def compute_energy(values):
        return np.sum(np.square(values), dtype=np.float64)

    assert channels["cpu"].size == channels["cuda"].size >= band.stat().st_size
    error_energy = compute_energy(channels["cuda"] - channels["cpu"])
    assert np.sqrt(error_energy / compute_energy(channels["cpu"])) <= 2e-6
