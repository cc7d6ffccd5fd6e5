"""The tuner against docs/reference/tuner.md: a mixer and a filter, sample by sample."""

from fractions import Fraction

import numpy as np
from scipy import signal

from harness import Case, Chain, create_rng

BETA = 13


def compute_impulse_response(seconds, bandwidth, passband, stopband):
    """For a rectangular frequency response that is convolved with a Kaiser window."""
    width = (passband + stopband) / 2 * bandwidth
    edge = (stopband - passband) / 2 * bandwidth
    root = np.sqrt(BETA**2 - (np.pi * edge * seconds) ** 2 + 0j)
    return width * np.sinc(width * seconds) * np.sinc(1j * root / np.pi).real * BETA / np.sinh(BETA)


def compute_delay(channels, output_rate, passband=1, stopband=1.2):
    edge = (stopband - passband) / 2 * min(bandwidth for _, bandwidth in channels)
    return int(np.ceil(BETA / np.pi / edge * output_rate))


def tune(x, rate, channels, output_rate, passband=1, stopband=1.2):
    up, down = Fraction(output_rate / rate).limit_denominator(2**22).as_integer_ratio()
    delay = compute_delay(channels, output_rate, passband, stopband)
    times = np.arange(-delay * down, delay * down + 1) / (rate * up)
    output = np.zeros((-(-len(x) * up // down) + 2 * delay, len(channels)), complex)
    for column, (centre, bandwidth) in enumerate(channels):
        mixed = x.ravel() * np.exp(-2j * np.pi * centre / rate * np.arange(len(x)))
        taps = compute_impulse_response(times, bandwidth, passband, stopband) / rate
        y = signal.upfirdn(taps, mixed, up, down)
        output[: len(y), column] = y
    return output


def create_case(
    name,
    block,
    params,
    channels,
    output_rate,
    *,
    rate=1e6,
    sample_format="cf32",
    bands=(1, 1.2),
    **settings,
):
    def compute_reference(x):
        return tune(x, rate, channels, output_rate, *bands)

    delay = compute_delay(channels, output_rate, *bands)
    memory = int(12 * delay * rate / output_rate) + 8192
    chain = Chain([(block, params)], sample_format, rate=rate)
    return Case(name, chain, compute_reference, memory, 2 * delay * len(channels), **settings)


def create_tuner_case(name, channels, output_rate, params=None, **settings):
    params = {"tune": [f"{centre}:{width}" for centre, width in channels]} | (params or {})
    return create_case(f"tuner-{name}", "tuner", params, channels, output_rate, **settings)


def create_channelizer_case(name, params, centres, output_rate, **settings):
    channels = [(centre, params["spacing"]) for centre in centres]
    name = f"channelizer-as-tuner-{name}"
    return create_case(
        name, "channelizer", params, channels, output_rate, bands=(0.8, 1.2), **settings
    )


RANDOM_CHANNELS = [(centre, 1e5) for centre in create_rng("tuner").uniform(-4.5e5, 4.5e5, 35)]

CASES = [
    create_tuner_case("one", [(123456.789, 5e4)], 1e5, sanitizer=True, capabilities=(75,)),
    create_tuner_case(
        "mixed", [(3e5, 1e5), (-77777.7, 4e4), (1000, 6e4)], 2e5, sample_format="cu8"
    ),
    create_tuner_case("many", RANDOM_CHANNELS, 2e5),
    create_tuner_case("band-edges", [(-4.5e5, 1e5), (4.5e5, 1e5)], 1.1e5, {"rate": "110k"}),
    create_tuner_case("whole-band", [(0, 1e6)], 1e6),
    create_tuner_case(
        "real",
        [(2.5e4, 5e4), (234567, 5e4), (4.75e5, 5e4)],
        96e3,
        {"rate": 96e3},
        sample_format="s16",
    ),
    create_tuner_case(
        "real-odd", [(1e5, 9e4)], 2e5, {"rate": 2e5}, rate=9e5, sample_format="f32", on_gpu=False
    ),
    create_tuner_case("soft", [(-2e5, 5e4)], 1.5e5, {"passband": 0, "stopband": 3}, bands=(0, 3)),
    create_channelizer_case(
        "all", {"spacing": 3e5, "grid": 1.5e5}, [-4.5e5, -1.5e5, 1.5e5, 4.5e5], 6e5
    ),
    create_channelizer_case(
        "critical", {"spacing": 3e4, "oversample": 1, "select": "0,90k"}, [0, 9e4], 3e4
    ),
]
