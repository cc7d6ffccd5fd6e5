"""The channelizer's parameters and its filter design. tests/cases/ checks its arithmetic."""

import re

import numpy as np
import pytest
from scipy import signal

import harness
import references
from bandsaw import Refused
from harness import Chain


def create_chain(source=None, **params):
    return Chain([("channelizer", params)], **(source or {}))


def generate_tone(frequency, count, amplitude=1):
    return amplitude * np.exp(2j * np.pi * frequency * np.arange(count))


def to_decibels(values):
    return 20 * np.log10(np.abs(values) + 1e-30)


def design_kaiser_lowpass(count, channels):
    return signal.firwin(count, 1 / channels, window=("kaiser", 8))


def measure_response(directory, channels, **params):
    """Return offsets in spacings, the gain in dB at each, the taps and the warnings."""
    centre_chain = create_chain(channels=channels, decimation=1, select=0, **params)
    result = harness.process_chain(centre_chain, [np.ones(1)], directory)
    taps = result.values[:, 0].real
    gains = to_decibels(np.fft.rfft(taps, 32 * len(taps)))
    return np.fft.rfftfreq(32 * len(taps)) * channels, gains, taps, result.notes


@pytest.mark.parametrize("channels, decimation, count", [(8, 8, 30), (6, 4, 5), (5, 3, 21)])
def test_fast_reference_matches_definition(channels, decimation, count):
    rng = harness.create_rng(channels)
    x, taps = harness.generate_noise(rng, 100), harness.generate_noise(rng, count)
    numbers = references.get_channel_indices(channels)
    expected = [
        references.compute_single_channel(x, taps, channels, decimation, k) for k in numbers
    ]
    actual = references.channelize(x, taps, channels, decimation)
    harness.assert_close(actual, np.transpose(expected), 1e-13)


@pytest.mark.parametrize("channels", [8, 128, 192, 256])
def test_default_taps_isolate_tone_in_one_channel(channels, device, tmp_path):
    result = harness.process_chain(
        create_chain(channels=channels), [generate_tone(0.25, 40 * channels)], tmp_path, device
    )
    steady_state = np.abs(result.values[56:80])
    column = channels // 4 + channels // 2
    assert np.abs(steady_state[:, column] - 1).max() < 0.01
    assert to_decibels(np.delete(steady_state, column, axis=1)).max() < -80


def test_off_centre_tone_does_not_leak(tmp_path):
    chain = create_chain(channels=8, decimation=8, taps=design_kaiser_lowpass(257, 8))
    steady_state = harness.process_chain(chain, [generate_tone(0.3, 800)], tmp_path).values[33:100]
    assert np.abs(to_decibels(steady_state[:, 4 + 2])).max() < 0.05
    assert np.angle(steady_state[1:, 6] / steady_state[:-1, 6]) / (2 * np.pi) == pytest.approx(0.4)
    assert np.abs(to_decibels(steady_state[:, 4 + 3]) + 82).max() < 0.5


@pytest.mark.parametrize("decimation", [8, 4])
def test_gain_does_not_depend_on_oversampling(decimation, tmp_path):
    chain = create_chain(channels=8, decimation=decimation)
    result = harness.process_chain(chain, [generate_tone(0.25, 800, 0.5)], tmp_path)
    assert np.abs(result.values[60:100, 6]) == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("channels", [2, 3, 8, 200, 1024])
def test_default_filter_meets_its_mask(channels, tmp_path):
    offsets, gains, taps, warnings = measure_response(tmp_path, channels)
    assert len(taps) == 28 * channels
    assert taps.sum() == pytest.approx(1, abs=1e-6)
    assert np.abs(gains[offsets <= 0.4]).max() < 0.1
    assert gains[offsets >= 0.6].max() < -80
    assert not warnings


@pytest.mark.parametrize("attenuation", [20, 40, 60, 100, 120])
@pytest.mark.parametrize("passband, stopband", [(0.8, 1.2), (0.95, 1), (0, 2), (1, 3), (0.1, 0.3)])
def test_designed_filter_meets_its_mask(passband, stopband, attenuation, tmp_path):
    bands = {"passband": passband, "stopband": stopband, "attenuation": attenuation}
    offsets, gains, *_ = measure_response(tmp_path, 12, **bands)
    ripple = max(0.1, to_decibels(1 + 2 * 10 ** (-attenuation / 20)))
    assert np.abs(gains[offsets <= passband / 2]).max() < ripple
    assert gains[offsets >= stopband / 2].max() < -attenuation


@pytest.mark.parametrize(
    "params",
    [{"taps_per_channel": count} for count in (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 40)]
    + [
        {"taps_per_channel": 8, "attenuation": 50},
        {"taps_per_channel": 8, "passband": 1},
        {"taps_per_channel": 16, "stopband": 1},
        {"taps_per_channel": 16, "passband": 0.8, "stopband": 1.2},
    ],
    ids=str,
)
def test_explicit_length_reports_actual_band_edges(params, tmp_path):
    offsets, gains, taps, (warning,) = measure_response(tmp_path, 32, **params)
    assert len(taps) == 32 * params["taps_per_channel"]
    attenuation, stop_edge = map(float, re.search(r"(\d+) dB down from \+-(\S+)", warning).groups())
    assert gains[offsets >= stop_edge].max() < -attenuation
    if pass_edge := re.search(r"pass \+-(\S+)", warning):
        assert np.abs(gains[offsets <= float(pass_edge[1])]).max() < 0.1
        assert float(pass_edge[1]) == params.get("passband", 2 * float(pass_edge[1])) / 2
    if not {"passband", "stopband"} <= set(params):
        assert attenuation == params.get("attenuation", 80)
    assert stop_edge == params.get("stopband", 2 * stop_edge) / 2


BAND = {"rate": 2.4e6, "freq": 446.1e6}


@pytest.mark.parametrize(
    "params, rate, offsets",
    [
        ({"channels": 4}, 1.2e6, [-1.2e6, -600e3, 0, 600e3]),
        ({"channels": 3}, 2.4e6, [-800e3, 0, 800e3]),
        ({"channels": 3, "spacing": "800k", "oversample": 1}, 800e3, [-800e3, 0, 800e3]),
        ({"channels": 10, "oversample": 1.6666667, "select": "446.1M"}, 400e3, [0]),
        ({"channels": 32, "oversample": "32/27", "select": "446.1M"}, 2.4e6 / 27, [0]),
        ({"channels": 8, "oversample": 4, "decimation": 2, "select": "446.1M"}, 1.2e6, [0]),
        ({"channels": 4, "grid": "446.2M"}, 1.2e6, [-1.1e6, -500e3, 100e3, 700e3]),
        ({"channels": 4, "select": "444.9M..447.3M"}, 1.2e6, [-1.2e6, -600e3, 0, 600e3]),
        ({"spacing": "8333.333", "select": 446108333}, 2.4e6 / 144, [25e3 / 3]),
        (
            {"spacing": "12.5k", "grid": "446.00625M", "select": "446.0M..446.2M"},
            25e3,
            np.arange(16) * 12.5e3 - 93750,
        ),
        (
            {"spacing": "100k", "select": " 446.4 MHz, 446.1M .. 445.9M,446M,"},
            200e3,
            [-200e3, -100e3, 0, 300e3],
        ),
    ],
    ids=str,
)
def test_rate_and_frequencies(params, rate, offsets, tmp_path):
    stream, _ = harness.plan_chain(create_chain(BAND, **params), tmp_path)
    assert stream.rate == pytest.approx(rate)
    assert stream.frequencies - 446.1e6 == pytest.approx(offsets, abs=1e-6)


def test_real_input_has_only_non_negative_channels(tmp_path):
    stream, _ = harness.plan_chain(create_chain({"format": "s16"}, channels=4), tmp_path)
    assert list(stream.frequencies) == [0, 250e3, 500e3]


def test_maximum_channel_count(tmp_path):
    chain = create_chain(channels=2**20, oversample=1, taps_per_channel=1, select="250k")
    result = harness.process_chain(chain, [generate_tone(0.25, 2**20 + 1)], tmp_path)
    assert result.values[1, 0] == pytest.approx(1, abs=2e-6)


@pytest.mark.parametrize(
    "params, pattern",
    [
        ({}, "channels.* or .*spacing"),
        ({"channels": 1}, "2 to 1048576"),
        ({"channels": 2**20 + 1}, "2 to 1048576"),
        ({"spacing": 0}, "to 1.2M"),
        ({"spacing": -1}, "to 1.2M"),
        ({"spacing": "2M"}, "to 1.2M"),
        ({"channels": 8, "spacing": "100k"}, "8 channels are 300k apart"),
        ({"channels": 8, "oversample": 0.5}, "1 to 8"),
        ({"channels": 8, "oversample": 9}, "1 to 8"),
        ({"channels": 8, "decimation": 9}, "1 to 8"),
        ({"channels": 8, "decimation": 8, "oversample": 2}, "decimation of 4"),
        ({"channels": 8, "taps": [1, 2], "attenuation": 60}, "attenuation.*taps"),
        ({"channels": 8, "passband": 1.3}, r"stopband.*1\.2.*passband.*1\.3"),
        ({"channels": 2, "stopband": 4}, "stopband.* 4 .* 2 channels"),
        ({"channels": 8, "attenuation": 200}, "20 to 120"),
        ({"channels": 8, "taps_per_channel": 4, "stopband": 1.2}, "use 28"),
        (
            {"channels": 8, "taps_per_channel": 16, "attenuation": 80, "passband": 0.8}
            | {"stopband": 1.2},
            "use 28",
        ),
        ({"channels": 2**20, "taps_per_channel": 33}, "at most 32 per channel"),
        ({"channels": 8, "passband": 1.199999999}, "over the limit"),
        ({"channels": 8, "select": "446.2M"}, "446.1M and 446.4M.*grid.* 446.2M"),
        ({"channels": 8, "select": "446.2M..446.3M"}, "no channel"),
        ({"channels": 8, "select": "300k"}, r"within 444.9M\.\.447M"),
        ({"channels": 8, "select": "446M..450M"}, "450M is outside"),
        ({"channels": 8, "select": "1e300"}, "outside"),
        ({"channels": 8, "select": "446.1M-446.4M"}, "446.1M-446.4M"),
        ({"channels": 8, "select": "446.1M 446.4M"}, "446.1M 446.4M"),
        ({"channels": 8, "select": "446.1M:12.5k"}, "446.1M:12.5k"),
    ],
    ids=str,
)
def test_invalid_parameters_are_rejected(params, pattern, tmp_path):
    with pytest.raises(Refused, match=pattern):
        harness.plan_chain(create_chain(BAND, **params), tmp_path)
