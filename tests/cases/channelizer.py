import numpy as np

import references
from harness import Case, Chain, create_rng, generate_taps

RATE = 1e6


def create_case(
    channels, decimation, taps_per_channel, *variants, formats=("cf32", None), **settings
):
    """Variants: "ragged" (tap count not a multiple of `channels`), "complex", "select", "grid"."""
    name_parts = [f"m{channels}", f"d{decimation}", f"p{taps_per_channel}", *variants]
    name = "-".join(["channelizer", *name_parts, *(f for f in formats if f not in ("cf32", None))])
    rng = create_rng(name)
    tap_count = channels * taps_per_channel - (
        rng.integers(1, channels) if "ragged" in variants else 0
    )
    taps = generate_taps(rng, tap_count, "complex" in variants)
    params = {"channels": channels, "decimation": decimation, "taps": taps}
    channel_indices = references.get_channel_indices(channels, formats[0].startswith("c"))
    offset = rng.uniform(-0.5, 0.5) * RATE / channels if "grid" in variants else 0
    if offset:
        params["grid"] = offset + RATE / channels
    if "select" in variants:
        channel_indices = np.unique(rng.choice(channel_indices, rng.integers(1, 40)))
        params["select"] = list(rng.permutation(channel_indices) * RATE / channels + offset)

    def compute_reference(x):
        mixer = np.exp(-2j * np.pi * offset / RATE * np.arange(len(x))) if offset else 1
        return references.channelize(x.ravel() * mixer, taps, channels, decimation, channel_indices)

    chain = Chain([("channelizer", params)], *formats, rate=RATE)
    work = (taps_per_channel + 12) * channels / decimation
    return Case(name, chain, compute_reference, channels * (taps_per_channel + 1), work, **settings)


def create_random_case(channels, index, **settings):
    rng = create_rng("channelizer", channels, index)
    odd_decimation = int(rng.integers(channels // 6, max(channels // 2, 1))) * 2 + 1
    decimation = max([channels, channels // 2, channels // 4, odd_decimation][index % 4], 1)
    taps_per_channel = int(rng.integers(1, 41 if channels <= 512 else 13))
    variants = [v for v in ("ragged", "complex", "select", "grid") if rng.random() < 0.25]
    formats = (
        str(rng.choice(["cf32", "cf32", "cf32", "cu8", "cs8", "cs16", "f32", "s16"])),
        [None, None, None, "cs16", "cs8"][rng.integers(5)],
    )
    return create_case(
        channels, decimation, taps_per_channel, *variants, formats=formats, **settings
    )


POWERS_OF_TWO = [2**n for n in range(1, 13)]
OTHER_SIZES = [3, 6, 12, 100, 192, 200, 1000, 2400, 7, 97, 1009]
OLDER_CAPABILITIES = (75, 86)

CASES = [
    # Typical configurations: the default filter length, or 16 taps per channel at critical rate.
    create_case(16, 16, 16, sanitizer=True),
    create_case(64, 32, 28, sanitizer=True, capabilities=OLDER_CAPABILITIES),
    create_case(256, 256, 16, formats=("cu8", None), sanitizer=True),
    create_case(256, 256, 16),
    create_case(1024, 1024, 16, capabilities=OLDER_CAPABILITIES, sanitizer=True),
    create_case(1024, 1024, 16, "select", formats=("cs8", "cs16")),
    create_case(1024, 512, 28),
    create_case(4096, 4096, 16, capabilities=OLDER_CAPABILITIES),
    create_case(4096, 2048, 4, sanitizer=True),
    create_case(4096, 2048, 28, formats=("cs8", None)),
    create_case(192, 96, 28, "grid", "select", formats=("cu8", "cs16"), sanitizer=True),
    create_case(200, 200, 16, capabilities=OLDER_CAPABILITIES),
    create_case(1000, 1000, 16),
    create_case(2400, 1200, 8),
    create_case(512, 256, 28, formats=("s16", None)),
    # Edge cases.
    create_case(2, 1, 1, "ragged"),
    create_case(2, 2, 2000),
    create_case(8, 1, 40),
    create_case(128, 128, 1),
    create_case(128, 128, 40),
    create_case(13, 5, 3, "ragged", "complex", sanitizer=True),
    create_case(8192, 4096, 3, "select"),
    create_case(16384, 16384, 4),
    create_case(65536, 65536, 2, "ragged", formats=("cu8", None)),
    *(create_random_case(m, i + j) for i, m in enumerate(POWERS_OF_TWO) for j in range(3)),
    *(create_random_case(m, i + j) for i, m in enumerate(OTHER_SIZES) for j in range(2)),
    *(
        create_random_case(int(m), i, on_gpu=False)
        for i, m in enumerate(create_rng("m").integers(2, 300, 16))
    ),
]
