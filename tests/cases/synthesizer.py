"""A channelizer and a synthesizer with custom taps, against the definitions of both."""

import numpy as np
from scipy import signal

import references
from harness import Case, Chain


def create_case(
    channels, decimation, sample_format="cf32", channel_indices=None, offset=0, rate=1e6, **settings
):
    analysis = signal.firwin(8 * channels + 1, 1 / channels, window=("kaiser", 8)).astype("f4")
    taps = signal.firwin(12 * decimation + 3, 0.9 / decimation, window=("kaiser", 12)).astype("f4")
    delay = (len(analysis) + len(taps)) // 2 - 1
    gain = channels / decimation * np.convolve(analysis.astype(float), taps)[delay]
    is_complex = sample_format.startswith("c")
    params = {"channels": channels, "decimation": decimation, "taps": analysis, "grid": offset}
    if channel_indices:
        params["select"] = [k * rate / channels + offset for k in channel_indices]
    channel_indices = np.array(
        channel_indices or references.get_channel_indices(channels, is_complex)
    )

    def compute_reference(x):
        x = x.ravel() * np.exp(-2j * np.pi * offset / rate * np.arange(len(x)))
        channel_samples = references.channelize(x, analysis, channels, decimation, channel_indices)
        upsampled = signal.upfirdn(taps / gain, channel_samples, decimation, axis=0)
        upsampled = np.pad(upsampled, ((0, -len(upsampled) % decimation), (0, 0)))
        cycles = np.outer(
            np.arange(len(upsampled)) - delay, channel_indices / channels + offset / rate
        )
        mixed = upsampled * np.exp(2j * np.pi * cycles)
        if not is_complex:
            mixed = mixed.real * np.where(2 * channel_indices % channels, 2, 1)
        return mixed.sum(axis=1, keepdims=True)

    name = f"synthesizer-m{channels}-d{decimation}-{sample_format}-k{len(channel_indices)}"
    chain = Chain(
        [("channelizer", params), ("synthesizer", {"taps": taps})], sample_format, rate=rate
    )
    return Case(
        name, chain, compute_reference, 24 * channels, 30 * len(channel_indices), **settings
    )


CASES = [
    create_case(16, 8, sanitizer=True, capabilities=(75,)),
    create_case(9, 4, "f32"),
    create_case(10, 3, "s16"),
    create_case(256, 128, "cu8", channel_indices=[-128, -1, 0, 77], offset=1234.5),
]
