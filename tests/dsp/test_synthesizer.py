"""A channelizer and its matched synthesizer reconstruct the input."""

import numpy as np
import pytest
from scipy import signal

import bandsaw
import harness
from harness import Chain


def reconstruct(params, samples, directory, device="cpu"):
    """Return the output, aligned with the input."""
    chain = Chain(
        [("channelizer", params), ("synthesizer", {})],
        "cf32" if np.iscomplexobj(samples) else "f32",
    )
    result = harness.process_chain(chain, [samples[:, None]], directory, device)
    assert result.stream.rate == chain.rate
    output = result.values.ravel()
    return output[np.argmax(abs(signal.correlate(output, samples, "valid"))) :][: len(samples)]


@pytest.mark.parametrize(
    "params, is_complex",
    [
        *(({"channels": channels}, True) for channels in (2, 7, 64, 200, 4096)),
        ({"channels": 64}, False),
        ({"channels": 60, "oversample": 1.5}, True),
        ({"channels": 64, "oversample": 4, "taps_per_channel": 8}, True),
        ({"spacing": "12.5k", "grid": 1234.5}, True),
    ],
    ids=str,
)
def test_reconstruction_error_is_below_minus_70_db(tmp_path, device, params, is_complex):
    samples = harness.generate_noise(harness.create_rng("rejoined"), 50_000, is_complex)
    error = reconstruct(params, samples, tmp_path, device) - samples
    error_db = 20 * np.log10(harness.compute_rms(error) / harness.compute_rms(samples))
    print(f"{params} {is_complex} {error_db:.1f} dB")
    assert error_db < -70


def test_unselected_channels_are_omitted(tmp_path):
    times = np.arange(20_000)
    selected, dropped = np.exp(2j * np.pi * np.outer([0.125, -0.2], times)) * np.hanning(len(times))
    chain = Chain([("channelizer", {"channels": 20, "select": "100k..150k"}), ("synthesizer", {})])
    with_both, with_selected = (
        harness.process_chain(chain, [x[:, None]], tmp_path) for x in (selected + dropped, selected)
    )
    harness.assert_close(with_both.values, with_selected.values, 1e-4)
    assert np.linalg.norm(with_selected.values) == pytest.approx(np.linalg.norm(selected), rel=1e-4)


@pytest.mark.parametrize(
    "upstream_blocks, pattern",
    [
        ([], "after a channelizer"),
        ([("channelizer", {"spacing": "30k"})], "whose spacing divides the rate"),
        ([("channelizer", {"channels": 16, "oversample": 1})], "oversample.* 2"),
        ([("channelizer", {"channels": 16}), ("shift", {"offset": "1k"})], "shift"),
        ([("channelizer", {"channels": 16}), ("resample", {"rate": "250k"})], "resampling"),
    ],
)
def test_non_invertible_input_is_rejected(tmp_path, upstream_blocks, pattern):
    with pytest.raises(bandsaw.Refused, match=pattern):
        harness.plan_chain(Chain([*upstream_blocks, ("synthesizer", {})]), tmp_path)
