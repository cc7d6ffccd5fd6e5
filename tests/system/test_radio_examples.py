"""The example flowgraphs for radio applications, on generated bands."""

import numpy as np
import pytest
from scipy import ndimage, signal

import harness
from conftest import ROOT
from modulators import (
    generate_tone,
    generate_white_noise,
    get_bits_lsb_first,
    measure_tone,
    modulate_fm,
    read_wav,
    repeat_symbols,
    shift_frequency,
    write_cf32,
)
from recording_files import read_sigmf

EXAMPLES = ROOT / "flowgraphs" / "examples"


def run_example(run, directory, name, recording, band, device, *variables):
    write_cf32(directory / recording, band)
    variables = [f"input={recording}", "output=out/", *variables]
    run("run", EXAMPLES / name, *variables, "--device", device)
    return {int(path.stem[3:]): read_wav(path) for path in (directory / "out").iterdir()}


def find_active_tones(audio_by_channel):
    """Returns the peak frequency of each channel whose middle half is not all zeros."""
    tones = {}
    for channel, (rate, audio) in audio_by_channel.items():
        middle = audio[len(audio) // 4 : len(audio) * 3 // 4]
        if middle.any():
            tones[channel] = round(np.argmax(abs(np.fft.rfft(middle, rate))), -1)
            assert measure_tone(audio, tones[channel], rate)[1] >= 50
    return tones


def test_pmr446_example(run, tmp_path, device):
    band = generate_white_noise(120_000, 1e-4)
    for offset, frequency in (-93750, 700), (-81250, 1000), (93750, 2000):
        band += shift_frequency(
            offset, 400e3, 0.1 * modulate_fm(generate_tone(frequency, 400e3, 0.3), 1500, 400e3)
        )
    audio_by_channel = run_example(
        run, tmp_path, "pmr446.yaml", "in_446.1M_400k.cf32", band, device
    )
    assert sorted(audio_by_channel) == list(range(446_006_250, 446_200_000, 12_500))
    assert find_active_tones(audio_by_channel) == {
        446_006_250: 700,
        446_018_750: 1000,
        446_193_750: 2000,
    }


@pytest.mark.parametrize("spacing, channel_count", [("25k", 16), ("8333.333333", 48)])
def test_airband_example(run, tmp_path, device, spacing, channel_count):
    band = generate_white_noise(120_000, 1e-5)
    for offset, level, frequency in (-75e3, 0.3, 400), (150e3, 0.01, 2500):
        band += shift_frequency(
            offset, 400e3, level * (1 + 0.8 * generate_tone(frequency, 400e3, 0.3))
        )
    recording = "in_118.1M_400k.cf32"
    audio_by_channel = run_example(
        run, tmp_path, "airband.yaml", recording, band, device, f"{spacing=!s}"
    )
    assert len(audio_by_channel) == channel_count
    assert find_active_tones(audio_by_channel) == {118_025_000: 400, 118_250_000: 2500}


def test_fm_broadcast_example(run, tmp_path, device):
    tones = {97_500_000: 440, 98_200_000: 1000}
    band = 0
    for station, frequency in tones.items():
        multiplex = 0.8 * generate_tone(frequency, 2e6, 0.1) + 0.09 * generate_tone(19e3, 2e6, 0.1)
        band += shift_frequency(station - 98e6, 2e6, 0.2 * modulate_fm(multiplex, 75e3, 2e6))
    audio_by_channel = run_example(
        run, tmp_path, "fm_broadcast.yaml", "in_98M_2000k.cf32", band, device
    )
    assert len(audio_by_channel) == 20
    assert find_active_tones({station: audio_by_channel[station] for station in tones}) == tones


@pytest.mark.parametrize("rate", [80e6, 122.88e6])
def test_bluetooth_example(run, tmp_path, device, rate):
    advertising = get_bits_lsb_first(0xAA, 8) + get_bits_lsb_first(0x8E89BED6, 32)
    rng = harness.create_rng("bluetooth")
    packets = {mhz: advertising + list(rng.integers(2, size=200)) for mhz in (2402, 2426, 2480)}
    band = 0
    for mhz, bits in packets.items():
        # A Gaussian filter with BT = 0.5, and a modulation index of 0.5.
        symbols = repeat_symbols(2.0 * np.array(bits) - 1, 1_000_000, round(rate))
        symbols = ndimage.gaussian_filter1d(symbols, np.sqrt(np.log(2)) / np.pi * rate / 1e6)
        symbols = np.pad(symbols, 1000)
        ramp = 0.1 * signal.windows.tukey(len(symbols), 2000 / len(symbols))
        band += shift_frequency(
            (mhz - 2441) * 1e6, rate, np.pad(ramp * modulate_fm(symbols, 250e3, rate), 5000)
        )
    recording = f"in_2441M_{rate / 1e3:.0f}k.cf32"
    band += generate_white_noise(len(band), 0.003)
    audio_by_channel = run_example(run, tmp_path, "bluetooth.yaml", recording, band, device)
    assert sorted(audio_by_channel) == list(range(2_402_000_000, 2_481_000_000, 2_000_000))
    assert {hz // 10**6 for hz, (_, audio) in audio_by_channel.items() if audio.any()} == set(
        packets
    )
    for mhz, bits in packets.items():
        channel_rate, audio = audio_by_channel[mhz * 10**6]
        assert channel_rate == 4e6
        sliced = [(audio[phase::4] > 0).tobytes() for phase in range(4)]
        assert any(np.array(bits, bool).tobytes() in candidate for candidate in sliced)


def test_beamformer_example(run, tmp_path, device):
    waves = harness.generate_noise(harness.create_rng("waves"), (5000, 3))
    arrivals = np.exp(1j * np.pi * np.outer(np.sin(np.radians([-30, 0, 30])), np.arange(4)))
    write_cf32(tmp_path / "in.sigmf-data", waves @ arrivals)
    (tmp_path / "in.sigmf-meta").write_text(
        '{"global": {"core:datatype": "cf32_le", "core:sample_rate": 1e6, "core:num_channels": 4,'
        ' "core:version": "1.0.0"}, "captures": []}'
    )
    run("run", EXAMPLES / "beamformer.yaml", "input=in.sigmf-meta", "--device", device)
    meta, beams = read_sigmf(tmp_path / "beams.sigmf-meta")
    assert meta["global"]["core:num_channels"] == 3
    harness.assert_close(beams.reshape(-1, 3), waves)


def test_range_doppler_example(run, tmp_path, device):
    light_speed, carrier, sweep_bandwidth, rate = (
        3e8,
        75e9,
        150e6,
        2.56e6,
    )  # 1 m per column, 5/32 m/s per row
    times = np.arange(2 * 128 * 256) / rate
    sweep = carrier + sweep_bandwidth * (np.arange(len(times)) % 256 / 256)
    targets = [(40, 10 * 5 / 32), (150, -30 * 5 / 32)]
    beat = sum(
        np.exp(4j * np.pi * sweep * (distance + speed * times) / light_speed)
        for distance, speed in targets
    )
    write_cf32(tmp_path / "in_2560ksps.cf32", beat + generate_white_noise(len(beat), 3))
    run("run", EXAMPLES / "range_doppler.yaml", "input=in_2560ksps.cf32", "--device", device)
    maps = abs(np.fromfile(tmp_path / "maps.cf32", np.complex64).reshape(2, 128, 256))
    for image in maps:
        assert np.argwhere(image > image.max() / 2).tolist() == [[10, 40], [128 - 30, 150]]
