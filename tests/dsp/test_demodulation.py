"""Audio quality and decodability. tests/cases/demodulation.py checks the arithmetic."""

import concurrent.futures
import json
import shutil
import subprocess

import numpy as np
import pytest

import bandsaw
import harness
import modulators
from harness import Chain
from modulators import (
    generate_tone,
    generate_white_noise,
    measure_tone,
    modulate_fm,
    read_wav,
    shift_frequency,
    write_cf32,
)

RATE = 200_000
AUDIO = generate_tone(1000, RATE, 0.4)
# For each mode: the baseband signal, and the expected amplitude of its demodulated tone.
NARROWBAND_SIGNALS = {
    "fm": (0.1 * modulate_fm(AUDIO, 2500, RATE), 0.2),
    "am": (0.001 * (1 + 0.8 * AUDIO), 0.4),
    "usb": (shift_frequency(1000, RATE, np.full(len(AUDIO), 0.1)), 0.1),
    "lsb": (shift_frequency(-1000, RATE, np.full(len(AUDIO), 0.1)), 0.1),
}


@pytest.fixture
def channelize(run, tmp_path):
    def run_channelize(band, *flags, rate=RATE, spacing="12.5k", **options):
        path = write_cf32(tmp_path / "band.cf32", band)
        return run("channelize", path, "--rate", rate, "--spacing", spacing, *flags, **options)

    return run_channelize


def process_blocks(blocks, samples, directory, device="cpu", rate=25e3):
    samples = np.reshape(samples, (len(samples), -1))
    chain = Chain(blocks, width=samples.shape[1], rate=rate, freq=100e6)
    return harness.process_chain(chain, [samples], directory, device)


@pytest.mark.parametrize("audio_rate", [None, 8000, 44100])
@pytest.mark.parametrize("mode", NARROWBAND_SIGNALS)
def test_sinad_with_stronger_adjacent_channel(channelize, tmp_path, device, mode, audio_rate):
    station, expected_amplitude = NARROWBAND_SIGNALS[mode]
    neighbour = 3 * abs(station).max() * modulate_fm(generate_tone(400, RATE, 0.4), 2500, RATE)
    flags = ["--demod", mode, "--device", device] + ["--audio-rate", audio_rate] * bool(audio_rate)
    channelize(
        shift_frequency(25e3, RATE, station) + shift_frequency(37.5e3, RATE, neighbour),
        *flags,
        "--out",
        "out/",
    )
    rate, audio = read_wav(tmp_path / "out" / "ch_25000.wav")
    amplitude, sinad = measure_tone(audio, 1000, rate)
    assert rate == (audio_rate or 25000)
    assert amplitude == pytest.approx(expected_amplitude, rel=0.01)
    assert sinad >= 50


@pytest.mark.parametrize(
    "channel_flags", ["--tune 14.2M:3k", "--spacing 3k --grid 14.2M --select 14.2M"]
)
@pytest.mark.parametrize("mode, sign", [("usb", 1), ("lsb", -1)])
def test_narrow_channel_passes_the_full_sideband(run, tmp_path, channel_flags, mode, sign):
    write_cf32(
        tmp_path / "in_14.21M_96k.cf32",
        shift_frequency(-10e3 + sign * 2900, 96e3, np.full(40_000, 0.1)),
    )
    run(
        "channelize",
        "in_14.21M_96k.cf32",
        *channel_flags.split(),
        "--demod",
        mode,
        "--out",
        "one.wav",
    )
    rate, audio = read_wav(tmp_path / "one.wav")
    assert measure_tone(audio, 2900, rate)[0] == pytest.approx(0.1, rel=0.01)


def test_ssb_rate_defaults_to_48k_for_wide_channel(channelize, tmp_path):
    flags = ["--select", 0, "--demod", "usb", "--out", "one.wav"]
    channelize(NARROWBAND_SIGNALS["usb"][0], *flags, spacing="100k")
    rate, audio = read_wav(tmp_path / "one.wav")
    assert rate == 48000
    assert measure_tone(audio, 1000, rate)[0] == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("spacing", ["200k", "100k"])
def test_broadcast_at_full_deviation(channelize, tmp_path, device, spacing):
    band = shift_frequency(
        200e3, 1.2e6, 0.2 * modulate_fm(generate_tone(1000, 1.2e6, 0.1), 75e3, 1.2e6)
    )
    flags = ["--demod", "wfm", "--select", "200k", "--device", device, "--out", "one.wav"]
    channelize(band, *flags, rate=1.2e6, spacing=spacing)
    rate, audio = read_wav(tmp_path / "one.wav")
    amplitude, sinad = measure_tone(audio, 1000, rate)
    assert rate == 48000
    assert amplitude == pytest.approx(0.75 / np.hypot(1, 2 * np.pi * 1000 * 50e-6), rel=0.01)
    assert sinad >= 50


@pytest.mark.parametrize("microseconds", [50, 75])
def test_broadcast_applies_deemphasis_and_rejects_pilot(tmp_path, microseconds):
    tones = np.array([100, 3000, 15000, 19000, 38000])
    channels = np.stack(
        [modulate_fm(generate_tone(f, 400e3, 0.08), 10e3, 400e3) for f in tones], axis=1
    )
    blocks = [("fm_demod", {"mode": "broadcast", "deemphasis": microseconds})]
    audio = process_blocks(blocks, channels, tmp_path, rate=400e3).values
    amplitudes = np.array([measure_tone(column, f, 48e3)[0] for column, f in zip(audio.T, tones)])
    expected = 0.1 / np.hypot(1, 2 * np.pi * tones * microseconds * 1e-6)
    assert amplitudes[:3] == pytest.approx(expected[:3], rel=0.005)
    assert max(amplitudes[3:] / expected[3:]) < 1e-4


@pytest.mark.parametrize("sideband, sign", [("upper", 1), ("lower", -1)])
def test_ssb_rejects_carrier_and_opposite_sideband_by_80_db(tmp_path, sideband, sign):
    offsets = sign * np.array([300, 3000, 0, -300, -1000, -3000, 3400])
    channels = np.stack(
        [shift_frequency(offset, 25e3, np.ones(5000)) for offset in offsets], axis=1
    )
    audio = process_blocks([("ssb_demod", {"sideband": sideband})], channels, tmp_path).values
    peaks = abs(audio[1000:4000]).max(axis=0)
    assert peaks[:2] == pytest.approx(1, abs=0.001)
    assert max(peaks[2:]) < 1e-4


@pytest.mark.parametrize("frequency", [150, 300, 1000, 2990])
def test_am_level_and_sinad_are_independent_of_carrier_power(tmp_path, frequency):
    station = shift_frequency(700, 25e3, 1 + 0.9 * generate_tone(frequency, 25e3, 0.4))
    for audio in process_blocks(
        [("am_demod", {})], np.outer(station, [1, 1e-5]), tmp_path
    ).values.T:
        amplitude, sinad = measure_tone(audio, frequency, 25e3)
        assert amplitude == pytest.approx(0.45, rel=0.01)
        assert sinad >= 60


def test_am_that_starts_abruptly_does_not_clip(channelize):
    station = np.pad(shift_frequency(25e3, RATE, NARROWBAND_SIGNALS["am"][0]), 10_000)
    flags = ["--select", "25k", "--demod", "am", "--audio-rate", 22050, "--out", "one.wav"]
    assert "clipped" not in channelize(station, *flags).stderr


def test_ssb_agc_normalises_level(tmp_path):
    channels = np.outer(shift_frequency(1000, 25e3, np.ones(10000)), [1, 1e-5])
    for audio in process_blocks([("ssb_demod", {"agc": True})], channels, tmp_path).values.T:
        amplitude, sinad = measure_tone(audio, 1000, 25e3)
        assert amplitude == pytest.approx(0.25, rel=0.01)
        assert sinad >= 50


@pytest.mark.parametrize("new_rate", [8000, 22050, 48000])
def test_resampling_is_flat_and_adds_no_alias_or_image(tmp_path, new_rate):
    lower_rate = min(new_rate, 25000)
    offsets = [0.01 * lower_rate, -0.4 * lower_rate] + [0.5 * lower_rate, 12000] * (
        new_rate < 25000
    )
    channels = np.stack(
        [shift_frequency(offset, 25e3, np.ones(8000)) for offset in offsets], axis=1
    )
    result = process_blocks([("resample", {"rate": new_rate})], channels, tmp_path)
    assert result.stream.rate == new_rate
    settled = abs(result.values[new_rate // 10 : new_rate // 4])
    assert settled[:, :2] == pytest.approx(1, abs=2e-4)
    assert settled[:, 2:].max(initial=0) < 1e-4


@pytest.mark.parametrize(
    "rate, requested, expected, tolerance",
    [
        (25e3, 8333.333, 25e3 / 3, 0),
        (25e3, 8333, 8333, 1e-6),
        (2.048e6 / 82, 8e3, 8e3, 0),
        (25e3, 25e3, 25e3, 0),
    ],
)
def test_output_rate_is_exact_or_within_1_ppm(tmp_path, rate, requested, expected, tolerance):
    stream, _ = harness.plan_chain(Chain([("resample", {"rate": requested})], rate=rate), tmp_path)
    assert stream.rate == pytest.approx(expected, rel=tolerance + 1e-14)


@pytest.mark.parametrize(
    "block",
    [
        ("fm_demod", {"rate": 8e3}),
        ("am_demod", {}),
        ("ssb_demod", {}),
        ("resample", {"rate": 48e3}),
    ],
    ids=lambda block: block[0],
)
def test_timestamps_compensate_group_delay(run, tmp_path, block):
    times = np.arange(10_000) / 25e3
    pulse = np.exp(-(((times - 0.2) / 0.004) ** 2)) * np.cos(2 * np.pi * 1000 * (times - 0.2))
    # The cumulative sum leads the integral by half a sample, which `pulse / 2` compensates.
    station = {"fm_demod": np.exp(1j * (np.cumsum(pulse) - pulse / 2)), "am_demod": 1 + pulse / 2}
    write_cf32(tmp_path / "in.sigmf-data", station.get(block[0], pulse))
    meta = {
        "global": {"core:datatype": "cf32_le", "core:sample_rate": 25e3, "core:version": "1.0.0"},
        "captures": [{"core:sample_start": 0, "core:datetime": "2024-05-01T12:00:01Z"}],
    }
    (tmp_path / "in.sigmf-meta").write_text(json.dumps(meta))
    blocks = {
        "a": {"type": "file_source", "path": "in.sigmf-meta"},
        "b": {"type": block[0], **block[1]},
        "c": {"type": "file_sink", "path": "out.sigmf-meta", "format": "cf32"},
    }
    run("run", "-", input=json.dumps({"blocks": blocks, "connect": ["a -> b -> c"]}))
    meta = json.loads((tmp_path / "out.sigmf-meta").read_text())
    power = abs(np.fromfile(tmp_path / "out.sigmf-data", np.complex64)) ** 2
    start = float(meta["captures"][0]["core:datetime"][17:-1]) - 1
    times = start + np.arange(len(power)) / meta["global"]["core:sample_rate"]
    assert np.average(times, weights=power * (abs(times - 0.2) < 0.1)) == pytest.approx(
        0.2, abs=2e-6
    )


def test_shift_preserves_absolute_frequency(tmp_path):
    result = process_blocks(
        [("shift", {"offset": "-5k"})], shift_frequency(5e3, 25e3, np.ones(100)), tmp_path
    )
    assert list(result.stream.frequencies) == [100.005e6]
    assert result.values == pytest.approx(1, abs=1e-6)


def generate_transmission(station):
    """Returns noise, plus `station` at +25 kHz from 0.1 to 0.25 s."""
    times = np.arange(len(station)) / RATE
    ramp = np.clip(np.minimum(times - 0.1, 0.25 - times) / 0.002, 0, 1)
    return shift_frequency(
        25e3, RATE, station * np.sin(ramp * np.pi / 2) ** 2
    ) + generate_white_noise(len(station), 1e-5)


@pytest.mark.parametrize("mode", NARROWBAND_SIGNALS)
def test_closed_squelch_outputs_exact_zeros(channelize, tmp_path, device, mode):
    flags = ["--demod", mode, "--squelch", -70, "--audio-rate", "8k", "--device", device]
    channelize(
        generate_transmission(NARROWBAND_SIGNALS[mode][0]),
        *flags,
        "--select",
        "25k,75k",
        "--out",
        "all.f32",
    )
    active, idle = np.fromfile(tmp_path / "all.f32", np.float32).reshape(-1, 2).T
    first, last = np.flatnonzero(active)[[0, -1]] / 8000
    assert not idle.any()
    assert 0.095 < first < 0.12 and 0.27 < last < 0.3
    assert measure_tone(active[800:2200], 1000, 8000)[0] == pytest.approx(
        NARROWBAND_SIGNALS[mode][1], rel=0.01
    )


def test_closed_squelch_publishes_no_samples(channelize, tmp_path):
    zmq = pytest.importorskip("zmq")
    address = f"ipc://{tmp_path}/s"
    flags = ["--demod", "fm", "--squelch", -70, "--select", "25k,75k", "--out", address]
    samples = {b"ch/25000/": 0, b"ch/75000/": 0}
    with (
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        socket.rcvtimeo = 30_000
        socket.subscribe("")
        socket.connect(address)
        sender = pool.submit(channelize, generate_transmission(NARROWBAND_SIGNALS["fm"][0]), *flags)
        ended_topic_count = 0
        while ended_topic_count < 2:
            topic, header, data = socket.recv_multipart()
            samples[topic] += len(data) // 4
            ended_topic_count += json.loads(header)["end"]
        sender.result()
    assert samples[b"ch/75000/"] == 0
    assert samples[b"ch/25000/"] == pytest.approx(0.175 * 25e3, abs=130)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e38])
@pytest.mark.parametrize("mode", ["fm", "am", "usb"])
def test_invalid_sample_has_bounded_effect(channelize, tmp_path, device, mode, invalid_value):
    band = shift_frequency(25e3, RATE, NARROWBAND_SIGNALS[mode][0])
    flags = ["--demod", mode, "--squelch", -70, "--audio-rate", "8k", "--device", device]
    channelize(band, *flags, "--select", "25k", "--out", "clean.f32")
    band[RATE // 10] = invalid_value
    channelize(band, *flags, "--select", "25k", "--out", "corrupted.f32")
    clean, corrupted = (
        np.fromfile(tmp_path / f"{name}.f32", np.float32) for name in ("clean", "corrupted")
    )
    assert not np.array_equal(corrupted[:1200], clean[:1200])
    harness.assert_close(corrupted[1200:], clean[1200:])


def run_multimon(channelize, band, decoder, device):
    if not shutil.which("multimon-ng"):
        pytest.skip("multimon-ng is not installed")
    band = np.pad(shift_frequency(-50e3, RATE, 0.1 * band), RATE // 10)
    flags = ["--demod", "fm", "--squelch", -30, "--audio-rate", 22050, "--device", device]
    flags += ["--select", "-50k", "--out", "-"]
    audio = channelize(
        band + generate_white_noise(len(band), 0.01), *flags, spacing="25k", text=False
    ).stdout
    command = ["multimon-ng", "-q", "-t", "raw", "-a", decoder, "-"]
    return subprocess.check_output(command, input=audio, timeout=60).decode()


@pytest.mark.parametrize("baud", [512, 1200, 2400])
def test_multimon_decodes_pocsag(channelize, device, baud):
    band = modulate_fm(
        modulators.encode_pocsag(1234567, "Every channel at once", baud, RATE), 4500, RATE
    )
    decoded = " ".join(run_multimon(channelize, band, f"POCSAG{baud}", device).split())
    assert "Address: 1234567 Function: 3 Alpha: Every channel at once" in decoded


def test_multimon_decodes_ax25(channelize, device):
    band = modulate_fm(
        modulators.modulate_afsk("N0CALL", "APRS", ">Every channel at once", RATE), 3000, RATE
    )
    decoded = run_multimon(channelize, band, "AFSK1200", device)
    assert "fm N0CALL-0 to APRS-0 UI" in decoded
    assert ">Every channel at once" in decoded


@pytest.mark.parametrize(
    "flags, expected",
    [
        ("--demod cw", "--demod cw fm|wfm|am|usb|lsb"),
        ("--demod fm --audio-rate 0", "--audio-rate 25k 1.52587"),
        ("--demod am --audio-rate -8k", "--audio-rate -8k 409.6M"),
        ("--demod usb --audio-rate 1G", "--audio-rate 1G 409.6M"),
        ("--demod fm --audio-rate 25000.1", "--audio-rate 25k"),
        ("--demod usb --audio-rate 500", "low 300 200"),
        ("--demod am --audio-rate 8k --audio-high 5k", "--audio-high 5k 0.8 3.84k"),
        ("--demod wfm", "25k 160k"),
        ("--demod fm --deemphasis 75e-6", "--deemphasis 7.5e-05 microseconds"),
        ("--demod am --deviation 5k", "--deviation --demod am"),
        ("--audio-rate 8k", "--audio-rate --demod"),
        ("--squelch-hang 1", "--squelch-hang DB"),
        ("--squelch loud", "--squelch loud"),
        ("--squelch -50 --squelch-hang 30", "--squelch-hang 30 20.48"),
    ],
)
def test_invalid_flag_is_rejected_with_valid_range(channelize, tmp_path, flags, expected):
    message = channelize(AUDIO[:100], *flags.split(), "--out", "out/", status=2).stderr
    assert all(term in message for term in expected.split()), message
    assert message.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "chain, expected",
    [
        *((Chain([(f"{m}_demod", {})], "f32"), "complex.*f32") for m in ("fm", "am", "ssb")),
        (Chain([("shift", {"offset": 501e3})]), "-500k.* 500k"),
        (Chain([("squelch", {})]), "threshold"),
        (Chain([("am_demod", {})], rate=1e10), "134217728.*5368709120"),
        (Chain([("ssb_demod", {"rate": 1e9})], rate=1e9), "resampl"),
        (Chain([("resample", {"rate": 1e3})], width=4096), "fewer"),
    ],
)
def test_invalid_configuration_is_rejected(tmp_path, chain, expected):
    with pytest.raises(bandsaw.Refused, match=expected):
        harness.plan_chain(chain, tmp_path)
