"""A receiver's DC offset does not open the squelch, and a station at the centre does."""

import collections
import socket
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bandsaw
import harness
from harness import Chain, create_rng, generate_noise
from modulators import generate_tone, modulate_fm, read_wav, shift_frequency
from processes import TIMEOUT, start_command
from recording_files import build_core_fields, build_wav, write_sigmf

RATE = 400_000
CHANNEL_RATE = 50_000
LSB = 1 / 128
RTL_OFFSET = (-0.5 - 0.5j) * LSB
HACKRF_OFFSET = (4 - 3j) * LSB
CENTRE = ["--spacing", "25k", "--select", "120M"]
AIRBAND = Path(__file__).parents[2] / "flowgraphs/examples/airband.yaml"


def generate_idle(offset, seconds=0.5, rate=RATE):
    """The noise is at -56 dB in a 25 kHz channel at the default rate."""
    return offset + 0.55 * LSB * generate_noise(create_rng("idle"), round(rate * seconds))


def encode_samples(x, sample_format):
    return harness.encode(x, bandsaw.SampleType.named(sample_format))


def write_recording(directory, x, sample_format="cu8", rate=RATE, captures=()):
    datatype = {"cs8": "ci8", "cs16": "ci16_le", "cf32": "cf32_le"}.get(sample_format, "cu8")
    captures = [build_core_fields(sample_start=0, global_index=0, frequency=120e6), *captures]
    samples = encode_samples(x, sample_format)
    return write_sigmf(directory / "input", samples, captures, datatype=datatype, sample_rate=rate)


@pytest.fixture
def channelize(run, tmp_path):
    def read_output(recording, *flags):
        is_audio = "--demod" in flags
        output = tmp_path / ("output.f32" if is_audio else "output.cf32")
        run("channelize", recording, *flags, "--out", output, "--force")
        return np.fromfile(output, np.float32 if is_audio else np.complex64)

    return read_output


def assert_closed(channelize, recording, *flags):
    assert not channelize(recording, *flags).any()
    assert np.mean(channelize(recording, *flags, "--squelch-dc-limit", -300) != 0) > 0.2


@pytest.mark.parametrize(
    "sample_format, offset, threshold",
    [
        ("cu8", (-1 - 1j) * LSB, -42),
        ("cu8", (-0.7 - 0.7j) * LSB, -50),
        ("cu8", RTL_OFFSET, -53),
        ("cu8", (2 - 3j) * LSB, -50),
        ("cs8", HACKRF_OFFSET, -35),
        ("cs8", (-6 - 6j) * LSB, -52),
        ("cs16", RTL_OFFSET, -50),
        ("cf32", (-1 - 1j) * LSB, -50),
    ],
)
def test_offset_does_not_open(channelize, tmp_path, device, sample_format, offset, threshold):
    recording = write_recording(tmp_path, generate_idle(offset), sample_format)
    assert_closed(channelize, recording, *CENTRE, "--squelch", threshold, "--device", device)


@pytest.mark.parametrize(
    "rate, flags",
    [
        (2_400_000, "--spacing 25k --demod am"),
        (2_048_000, "--spacing 12.5k --select 120M --demod fm"),
        (2_400_000, "--spacing 200k --select 120M --demod wfm"),
        (RATE, "--spacing 25k --grid 120.007M --select 120.007M"),
        (RATE, "--spacing 12.5k --grid 120.00625M --select 119.99M..120.01M"),
        (RATE, "--spacing 25k --oversample 1 --grid 120.013M --select 120.013M"),
        (RATE, "--tune 120M:25k,120.1M:25k,119.995M:12.5k --demod fm"),
        (RATE, "--tune 119.999M:3k --demod usb"),
        (RATE, "--tune 120.0001M:500"),
        (RATE, "--spacing 25k --select 120M --squelch-window 0.001 --squelch-hang 0.5"),
        (RATE, "--spacing 25k --select 120M --squelch-window 0.05 --swap-iq"),
    ],
)
def test_offset_does_not_open_any_channel_layout(channelize, tmp_path, device, rate, flags):
    recording = write_recording(tmp_path, generate_idle(HACKRF_OFFSET, 0.5, rate), "cs8", rate)
    flags = [*flags.split(), "--squelch", -48, "--device", device]
    assert not channelize(recording, *flags).any()
    assert channelize(recording, *flags, "--squelch-dc-limit", -300).any()


def test_offset_does_not_open_for_wav_and_raw_files(channelize, tmp_path):
    samples = encode_samples(generate_idle(RTL_OFFSET), "cu8")
    (tmp_path / "input.wav").write_bytes(build_wav(samples, RATE, bits=8))
    samples.tofile(tmp_path / "input_400ksps.cu8")
    for name in "input.wav", "input_400ksps.cu8":
        assert_closed(channelize, name, "--freq", "120M", *CENTRE, "--squelch", -50)


def test_offset_does_not_open_in_the_airband_example(run, tmp_path):
    x = generate_idle(RTL_OFFSET) + shift_frequency(
        50e3, RATE, 0.1 * (1 + 0.5 * generate_tone(1000, RATE, 0.5))
    )
    run("run", AIRBAND, f"input={write_recording(tmp_path, x)}")
    assert not read_wav(tmp_path / "airband/ch_120000000.wav")[1].any()
    assert read_wav(tmp_path / "airband/ch_120050000.wav")[1].any()


def test_offset_does_not_open_for_rtl_tcp(tmp_path):
    samples = encode_samples(generate_idle(RTL_OFFSET, 0.2, 1_000_000), "cu8")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        address = f"rtl_tcp://127.0.0.1:{server.getsockname()[1]}"
        flags = ["--rate", "1M", "--freq", "120M", "--count", len(samples), *CENTRE]
        flags += ["--squelch", -50, "--out", "output.cf32"]
        with (
            start_command(tmp_path, "channelize", address, *flags) as command,
            server.accept()[0] as client,
        ):
            client.sendall(b"RTL0" + struct.pack(">II", 5, 29) + samples.tobytes())
            command.finish()
    output = np.fromfile(tmp_path / "output.cf32", np.complex64)
    assert len(output) >= 10_000 and not output.any()


def test_offset_does_not_open_after_a_gap_or_a_retune(channelize, tmp_path, device):
    x = generate_idle(HACKRF_OFFSET / 2, 1.5)
    x[400_777:] += (1 - 4j) * LSB
    captures = [
        build_core_fields(sample_start=200_123, global_index=250_123),
        build_core_fields(sample_start=400_777, global_index=450_777, frequency=130e6),
    ]
    recording = write_recording(tmp_path, x, "cs8", captures=captures)
    for flags in CENTRE, ["--tune", "120.003M:25k"]:
        assert_closed(channelize, recording, *flags, "--squelch", -50, "--device", device)


def generate_station(mode, amplitude, schedule):
    """Each character is 0.25 s: '.' is off, '-' is an unmodulated carrier, and '~' is a tone."""
    states = np.repeat(list(schedule), RATE // 4)
    audio = generate_tone(1000, RATE, len(schedule) / 4) * (states == "~")
    modulated = 1 + 0.5 * audio if mode == "am" else modulate_fm(audio, 3000, RATE)
    return amplitude * modulated * (states != ".")


def assert_follows_schedule(gated, ungated, schedule):
    """Allows 25 ms for opening at the start of the stream, and 40 ms for closing."""
    frames = CHANNEL_RATE // 4
    for index, state in enumerate(schedule):
        if state == ".":
            assert not gated[index * frames + 2000 : (index + 1) * frames].any(), index
        else:
            start = max(index * frames + 100 * (schedule[index - 1] == "."), 1250)
            interval = slice(start, (index + 1) * frames)
            assert_array_equal(gated[interval], ungated[interval], f"interval {index}")


@pytest.mark.parametrize("schedule", [".-~--~..", "~--~-..~"])
@pytest.mark.parametrize("mode", ["am", "fm"])
@pytest.mark.parametrize(
    "sample_format, offset, amplitude",
    [
        ("cu8", RTL_OFFSET, 0.3),
        ("cu8", RTL_OFFSET, 0.02),
        ("cs8", HACKRF_OFFSET, 0.12),
        ("cs8", HACKRF_OFFSET / 4, 0.04j),
        ("cf32", 0, 0.008),
    ],
)
def test_station_at_the_centre_passes_unchanged(
    channelize, tmp_path, device, sample_format, offset, amplitude, mode, schedule
):
    x = generate_idle(offset, len(schedule) / 4) + generate_station(mode, amplitude, schedule)
    recording = write_recording(tmp_path, x, sample_format)
    ungated = channelize(recording, *CENTRE, "--device", device)
    gated = channelize(recording, *CENTRE, "--device", device, "--squelch", -48)
    assert_follows_schedule(gated, ungated, schedule)


@pytest.mark.parametrize("mode", ["am", "fm"])
@pytest.mark.parametrize("frequency", [130, 2000])
def test_station_weaker_than_the_offset_opens_and_closes(channelize, tmp_path, mode, frequency):
    schedule = ".~-~.."
    station = shift_frequency(frequency, RATE, generate_station(mode, 0.01, schedule))
    recording = write_recording(tmp_path, generate_idle(HACKRF_OFFSET, 1.5) + station, "cs8")
    gated = channelize(recording, *CENTRE, "--squelch", -48)
    assert not gated[:12_400].any() and not gated[52_000:].any()
    assert_array_equal(gated[13_750:50_000], channelize(recording, *CENTRE)[13_750:50_000])


def test_am_with_sidebands_below_the_threshold_opens(channelize, tmp_path):
    x = generate_idle(RTL_OFFSET, 0.75) + generate_station("am", 0.025, "~-~")
    recording = write_recording(tmp_path, x)
    gated = channelize(recording, *CENTRE, "--squelch", -37)
    assert_follows_schedule(gated, channelize(recording, *CENTRE), "~-~")


def test_shards_and_batches_match_the_default_output(channelize, tmp_path, device):
    schedule = ".~-" + "." * 22 + "~--~-.."
    x = generate_idle(RTL_OFFSET, 8) + generate_station("am", 0.02, schedule)
    arguments = write_recording(tmp_path, x), *CENTRE, "--squelch", -48, "--device", device
    expected = channelize(*arguments)
    assert 0.2 < np.mean(expected != 0) < 0.25
    shards = np.concatenate([channelize(*arguments, "--shard", f"{i}/6") for i in range(1, 7)])
    for output in shards, channelize(*arguments, "--batch", 700):
        assert_array_equal(output != 0, expected != 0)


@pytest.mark.parametrize("threads", [2, 8])
def test_output_does_not_depend_on_the_thread_count(channelize, tmp_path, threads):
    x = generate_idle(RTL_OFFSET, 2) + generate_station("am", 0.02, ".~-..~-.")
    arguments = write_recording(tmp_path, x), "--spacing", "25k", "--squelch", -48, "--batch", 700
    expected = channelize(*arguments, "--device", "cpu", "--threads", 1)
    assert expected.any()
    assert_array_equal(channelize(*arguments, "--device", "cpu", "--threads", threads), expected)


def test_zero_copy_chain_applies_the_dc_check():
    x = generate_idle(HACKRF_OFFSET, 8).astype(np.complex64)
    for dc_limit, is_open in (-23, False), (-300, True):
        blocks = [("squelch", {"threshold": -35, "dc_limit": dc_limit})]
        output = bandsaw.Chain(blocks, rate=RATE).process(x, last=True)
        assert output.any() == is_open


@pytest.mark.sanitizer
def test_live_change_of_the_threshold(tmp_path, device):
    blocks = [("tuner", {"tune": "120.004M:25k"}), ("squelch", {"threshold": -20})]
    samples = encode_samples(generate_idle(HACKRF_OFFSET, 2)[:, None], "cs8")
    with bandsaw.Graph(device, poison=True) as graph:
        harness.build_graph(graph, Chain(blocks, "cs8", rate=RATE, freq=120e6), tmp_path)
        graph.start()
        outputs, positions = [], []
        for chunk, threshold in zip(np.split(samples, 4), [-48, -50, -70, -70]):
            while len(chunk):
                chunk = chunk[graph.push("in0", chunk) :]
                outputs.append(harness.pull_available(graph))
            positions.append(graph.change("squelch1", "threshold", threshold))
    output = np.concatenate(outputs)
    assert not output[: positions[2]].any()
    assert output[positions[2] + 2500 :].all() and len(output) > positions[2] + 5000


def test_offset_does_not_open_a_channel_that_is_tuned_to_the_centre_later(tmp_path, device):
    zmq_peers = pytest.importorskip("zmq_peers")
    output, control = f"ipc://{tmp_path}/output", f"ipc://{tmp_path}/control"
    flags = ["--format", "cs8", "--rate", RATE, "--freq", "120M", "--lossless", "--device", device]
    flags += ["--tune", "120.1M:25k", "--max-channels", 2, "--squelch", -48]
    flags += ["--out", output, "--control", control]
    x = generate_idle(HACKRF_OFFSET, 1) + shift_frequency(-100e3, RATE, np.full(RATE, 0.1))
    with (
        start_command(tmp_path, "channelize", "-", *flags, stdin=subprocess.PIPE) as command,
        zmq_peers.open_subscriber(output) as subscriber,
        zmq_peers.open_peer(zmq_peers.zmq.REQ, control) as client,
    ):
        value = "120.004M:25k,119.9M:25k"
        client.send_json({"command": "set", "name": "channelizer.tune", "value": value})
        assert client.recv_json()["ok"]
        command.process.stdin.write(encode_samples(x, "cs8").tobytes())
        command.process.stdin.close()
        command.finish()
        sample_counts = collections.Counter()
        while subscriber.poll(200):
            topic, _, samples = zmq_peers.receive_message(subscriber)
            sample_counts[topic] += len(samples)
    assert sample_counts["ch/119900000/"] > 40_000
    assert sample_counts["ch/120004000/"] == 0
