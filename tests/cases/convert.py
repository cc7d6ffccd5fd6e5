import numpy as np

from bandsaw import SampleType
from harness import ALL_FORMATS, Case, Chain, create_rng, decode, encode


def create_case(source, target, scale=1, width=1, **settings):
    drops_imaginary = source.startswith("c") and not target.startswith("c")
    params = {"format": target, "scale": scale, "real": drops_imaginary}
    return Case(
        f"convert-{source}-{target}-x{scale}",
        Chain([("convert", params)], source, width=width),
        lambda x: (x.real if drops_imaginary else x) * scale,
        **settings,
    )


def generate_off_threshold_samples(rng, shape):
    """Values far from the rounding thresholds of 8 bits, some of them out of range."""
    return (rng.integers(-200, 200, (*shape, 2)) + 0.25) / 128 @ np.array([1, 1j])


def quantise_and_scale(x):
    return decode(encode(x, SampleType.named("cs8")), SampleType.named("cs8")) * 3


TARGETS = create_rng("targets").permutation(ALL_FORMATS)

CASES = [
    create_case("cu8", "cf32", sanitizer=True),
    create_case("cf32", "cs16", 4, width=3, capabilities=(75,)),
    create_case("cf32", "cf32"),
    create_case("cs8", "cs8"),
    *(
        create_case(source, str(target), 1 if i % 3 else 1.5, on_gpu=i % 3 == 0)
        for i, (source, target) in enumerate(zip(ALL_FORMATS, TARGETS))
    ),
    Case(
        "convert-rounds-between-fused-blocks",
        Chain([("convert", {"format": "cs8"}), ("convert", {"scale": 3})]),
        quantise_and_scale,
        signal=generate_off_threshold_samples,
    ),
]
