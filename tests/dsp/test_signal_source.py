"""The signals, formats and parameter checks of signal_source."""

import numpy as np
import pytest
from scipy import stats

import bandsaw
import harness


def run_source(device, options=None, **params):
    with bandsaw.Graph(device, poison=True, **(options or {})) as graph:
        graph.add("source", "signal_source", **params)
        graph.add("out", "app_sink")
        graph.connect("source -> out")
        graph.start()
        samples = harness.pull_available(graph)
        assert graph.wait(60)
        return harness.Result(samples, graph.stream("out"), graph.stats())


@pytest.mark.parametrize("offset", [-500e3, -123456.789, 0, 250e3])
def test_tone_matches_reference(device, offset):
    params = {"signal": "tone", "offset": offset, "amplitude": 2, "channels": 3, "freq": "100M"}
    result = run_source(device, {"batch": 777}, samples=5000, **params)
    tone = 2 * np.exp(2j * np.pi * offset / 1e6 * np.arange(5000))
    harness.assert_close(result.values, np.outer(tone, [1, 1, 1]))
    assert list(result.stream.frequencies) == [100e6] * 3


def test_chirp_sweeps_the_band_periodically(device):
    result = run_source(device, signal="chirp", rate=1000, sweep=4, samples=10000)
    n = np.arange(10000)[:, None]
    harness.assert_close(result.values, 0.25 * np.exp(2j * np.pi * (n * n / 8000 - n / 2)))


def test_noise_is_white_gaussian_and_independent_between_channels(device):
    sample_count = 2**16
    x = run_source(device, samples=sample_count, channels=2, amplitude=np.sqrt(2)).values
    components = np.concatenate([x.real, x.imag], axis=1)
    assert stats.kstest(components.ravel(), "norm").pvalue > 1e-3
    assert 4 < np.abs(components).max() < 6
    spectra = np.fft.fft(components, axis=0)
    correlations = (
        np.fft.ifft(spectra[:, :, None] * spectra[:, None, :].conj(), axis=0) / sample_count
    )
    correlations[0] -= np.eye(4)
    assert np.abs(correlations).max() < 6 / np.sqrt(sample_count)


def test_noise_depends_only_on_the_seed(device):
    expected = run_source("cpu", samples=3000, seed=7).values
    batched = run_source(device, {"batch": 101, "threads": 3}, samples=3000, seed=7).values
    harness.assert_close(batched, expected)
    reseeded = run_source(device, samples=3000, seed=8).values
    assert not np.isin(reseeded, expected).any()


def test_every_format_encodes_the_same_signal(device):
    exact = run_source("cpu", samples=1000, channels=3, amplitude=0.7).values
    for name in harness.ALL_FORMATS[:: 1 if device == "cpu" else 5]:
        result = run_source(device, samples=1000, channels=3, amplitude=0.7, format=name)
        assert result.stream.type == bandsaw.SampleType.named(name)
        harness.assert_matches(result, exact if name[0] == "c" else exact.real, context=name)


def test_clipping_is_counted(device):
    result = run_source(
        device, signal="tone", offset="250k", amplitude=1, samples=400, format="cs8"
    )
    assert result.stats["blocks"][0]["counters"] == {"clipped": 200}


@pytest.mark.parametrize("samples", [0, 1])
def test_zero_or_one_sample_is_generated(device, samples):
    assert len(run_source(device, samples=samples).samples) == samples


def test_runs_until_it_is_stopped_without_a_length():
    with bandsaw.Graph("cpu") as graph:
        graph.add("source", "signal_source")
        graph.add("out", "null_sink")
        graph.connect("source -> out")
        graph.start()
        assert not graph.wait(0.05)
        graph.stop()
        assert graph.wait(60)
        assert graph.stats()["samples_in"] > 0


def test_replay_period_is_at_least_128_mib():
    min_period = 2**27 // 16
    x = run_source(
        "cpu", replay=True, format="cf64_le", samples=min_period * 5 // 4
    ).samples.ravel()
    period = np.flatnonzero(x == x[0])[1]
    assert period >= min_period
    assert np.array_equal(x[period:], x[:-period])


def test_replay_with_frame_size_that_does_not_divide_the_page_size(device):
    params = {"samples": 100_003, "channels": 3, "format": "f32"}
    replayed = run_source(device, replay=True, **params)
    assert np.array_equal(replayed.samples, run_source(device, **params).samples)


@pytest.mark.parametrize(
    "params, expected",
    [
        ({"offset": 5}, "offset.*signal.*tone"),
        ({"signal": "tone", "offset": "600k"}, "offset.*600k.*-500k.*500k"),
        ({"signal": "tone", "sweep": 1}, "sweep.*signal.*chirp"),
    ],
)
def test_invalid_parameters_are_rejected(params, expected):
    with pytest.raises(bandsaw.Refused, match=expected):
        run_source("cpu", samples=1, **params)
