"""Demodulators, squelch, resample and shift, against docs/guides/demodulation.md."""

from fractions import Fraction

import numpy as np
from scipy import signal

from harness import Case, Chain, create_rng, generate_noise, generate_taps

RATE = 25e3


def create_kaiser_window(count, beta):
    """Returns the Kaiser window that ends half a sample beyond its outer points."""
    return np.kaiser(2 * count + 1, beta)[1::2]


def create_resampler(rate, new_rate, low=None, high=None, transition=None, deemphasis=0):
    """Returns a function that applies the 80 dB filter with a passband from `low` to `high`."""
    up, down = Fraction(new_rate / rate).limit_denominator(2**16).as_integer_ratio()
    high = high or 0.4 * min(rate, new_rate)
    low, transition = low or -high, transition or high / 4
    count = int(np.ceil((85 - 7.95) / 14.36 * rate * up / transition)) | 1
    times = (np.arange(count) - count // 2) / (rate * up)
    taps = np.sinc((high - low + transition) * times) * create_kaiser_window(
        count, signal.kaiser_beta(85)
    )
    taps *= up / taps.sum()
    if low != -high:
        taps = taps * np.exp(1j * np.pi * (low + high) * times)
    if deemphasis:
        pole = np.exp(-1 / (deemphasis * rate * up))
        taps = np.pad(taps, (0, int(np.ceil(12 * deemphasis * rate * up))))
        taps = signal.lfilter([1 - pole], [1, -pole], taps)
    return lambda x: signal.upfirdn(taps, x, up, down, axis=0)


def demodulate_fm(x, gain=1 / np.pi):
    steps = x * np.pad(x, ((1, 0), (0, 0)))[:-1].conj()
    return gain * np.angle(np.where(steps == 0, 1, steps))


def hold_peaks(levels, hold):
    padded = np.pad(levels, ((hold, 0), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, hold + 1, axis=0).max(axis=-1)


def apply_squelch(x, threshold, step, hold):
    power = np.pad(abs(x) ** 2, ((0, -len(x) % step), (0, 0)))
    means = power.reshape(-1, step, x.shape[1]).mean(axis=1)
    return x * np.repeat(hold_peaks(means, hold) > 10 ** (threshold / 10), step, axis=0)[: len(x)]


def measure_level(x, step, tail, hold=0):
    """Returns the input, delayed by two steps, and its mean magnitude around each sample."""
    frames = len(x) + tail
    window = create_kaiser_window(4 * step, 0.12438 * 71.3)
    magnitudes = np.pad(abs(x), ((step + 1, tail + step), (0, 0)))
    # Mean j is that of the window which ends before frame j steps.
    means = signal.upfirdn(window / window.sum(), magnitudes, down=step, axis=0)[1:]
    knots = hold_peaks(means, hold)
    index, remainder = np.divmod(np.arange(frames), step)
    level = knots[index] + (knots[index + 1] - knots[index]) * (remainder / step)[:, None]
    return np.pad(x, ((2 * step, tail), (0, 0)))[:frames], level


def normalise_by_level(values, level, limit):
    return np.clip(np.divide(values, level, np.zeros_like(level), where=level > 0), -limit, limit)


def demodulate_am(x, step=125, agc=True):
    x, carrier = measure_level(x, step, 5 * step)
    return normalise_by_level((abs(x) - carrier) / 2, carrier, 0.7) if agc else abs(x) - carrier


def apply_agc(x, step):
    x, level = measure_level(x, step, 2 * step, hold=50)
    return normalise_by_level(x / (2 * np.pi), level, 0.99)


def generate_phase_walk(rng, shape):
    """Has phase steps in every octant, but none so close to pi that rounding decides the sign."""
    phase = np.cumsum(rng.uniform(-3.1, 3.1, shape), axis=0)
    return rng.uniform(0.3, 0.9, shape) * np.exp(1j * phase)


def create_burst_generator(step):
    """Returns a generator of windows whose power is far above or far below -30 dB."""

    def generate_bursts(rng, shape):
        is_active = rng.random((-(-shape[0] // step), shape[1])) < 0.2
        values = (1 + 1j) * rng.choice([-1, 1], shape) + generate_noise(rng, shape) / 8
        return values * np.repeat(np.where(is_active, 0.5, 0.01), step, axis=0)[: shape[0]]

    return generate_bursts


def create_case(
    name, block, params, reference, memory, width=1, formats=("cf32",), rate=RATE, **settings
):
    chain = Chain([(block, params)], *formats, width=width, rate=rate)
    return Case(f"{block}-{name}-w{width}", chain, reference, memory, **settings)


def create_fm_case(name, params, reference, memory, width, **settings):
    return create_case(
        name, "fm_demod", params, reference, memory, width, signal=generate_phase_walk, **settings
    )


def create_squelch_case(step, hold, width, sample_format="cf32", **settings):
    return create_case(
        f"{step}-{hold}-{sample_format}",
        "squelch",
        {"threshold": -30, "window": step / RATE, "hang": hold * step / RATE},
        lambda x: apply_squelch(x, -30, step, hold),
        (hold + 2) * step,
        width,
        (sample_format,),
        signal=create_burst_generator(step),
        recursive=True,
        **settings,
    )


def create_resample_case(new_rate, width, sample_format="cf32", **settings):
    memory = int(60 * max(1, RATE / new_rate)) + 520
    reference = create_resampler(RATE, new_rate)
    params = {"rate": new_rate}
    return create_case(
        new_rate, "resample", params, reference, memory, width, (sample_format,), **settings
    )


def create_custom_taps_case(up, down, count, width, complex_taps=False):
    taps = generate_taps(create_rng("resample", up, down), count, complex_taps)
    return create_case(
        f"{up}-{down}-l{count}",
        "resample",
        {"rate": RATE * up / down, "taps": taps},
        lambda x: signal.upfirdn(taps.astype(np.result_type(taps, float)), x, up, down, axis=0),
        count + down + 20,
        width,
    )


def create_shift_case(offset, width, formats):
    def reference(x):
        return x * np.exp(2j * np.pi * offset / RATE * np.arange(len(x)))[:, None]

    return create_case(offset, "shift", {"offset": offset}, reference, 1, width, formats)


resample_to_8k = create_resampler(RATE, 8e3)
filter_broadcast = create_resampler(240e3, 48e3, high=15e3, deemphasis=50e-6)
filter_two_way = create_resampler(RATE, RATE, high=3e3, deemphasis=750e-6)
filter_upper_sideband = create_resampler(RATE, 8e3, 300, 3000, 300)
filter_lower_sideband = create_resampler(4e3, 4e3, -1600, -500, 400)

CASES = [
    create_fm_case("default", {}, demodulate_fm, 2, 1, sanitizer=True, capabilities=(75,)),
    create_fm_case("cs16", {}, demodulate_fm, 2, 192, formats=("cs16", "s16")),
    create_fm_case("8k", {"rate": 8e3}, lambda x: resample_to_8k(demodulate_fm(x)), 220, 77),
    create_fm_case(
        "two-way",
        {"deviation": 5e3, "high": 3e3, "deemphasis": 750},
        lambda x: filter_two_way(demodulate_fm(x, RATE / 5e3 / (2 * np.pi))),
        450,
        3,
    ),
    create_fm_case(
        "broadcast",
        {"mode": "broadcast"},
        lambda x: filter_broadcast(demodulate_fm(x, 2.4 / (2 * np.pi))),
        550,
        2,
        rate=240e3,
    ),
    create_case("default", "am_demod", {}, demodulate_am, 900, recursive=True),
    create_case(
        "long", "am_demod", {}, lambda x: demodulate_am(x, 5000), 36000, rate=1e6, recursive=True
    ),
    create_case(
        "8k",
        "am_demod",
        {"rate": 8e3, "agc": False},
        lambda x: resample_to_8k(demodulate_am(x, agc=False)),
        1100,
        45,
        recursive=True,
        sanitizer=True,
        capabilities=(86,),
    ),
    create_case(
        "upper", "ssb_demod", {"rate": 8e3}, lambda x: filter_upper_sideband(x).real, 500, 5
    ),
    create_case(
        "lower",
        "ssb_demod",
        {"sideband": "lower", "low": 500, "agc": True},
        lambda x: apply_agc(filter_lower_sideband(x).real, 40),
        2400,
        2,
        rate=4e3,
        recursive=True,
        capabilities=(75,),
    ),
    create_squelch_case(125, 4, 1),
    create_squelch_case(125, 4, 100, sanitizer=True, capabilities=(86,)),
    create_squelch_case(1, 0, 33, "cs8"),
    create_squelch_case(7, 30, 3, "f32"),
    create_resample_case(8e3, 1),
    create_resample_case(48e3, 3, "f32", sanitizer=True),
    create_resample_case(22050, 70, "s16"),
    create_resample_case(RATE / 3, 256, "f32"),
    create_custom_taps_case(3, 2, 40, 1, complex_taps=True),
    create_custom_taps_case(7, 5, 3, 9),
    create_shift_case(1234.5, 1, ("cf32",)),
    create_shift_case(-12500, 37, ("f32",)),
    create_shift_case(-0.25, 4, ("cu8",)),
]

# Parts of the demodulators.
TESTED_IN = dict.fromkeys(
    ["agc", "audio_filter", "discriminator", "envelope"], "test_block_cases.py"
)
