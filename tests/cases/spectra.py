"""Cases for fft, multiply and ifft, alone and in chains."""

import numpy as np

import references
from harness import Case, Chain, create_rng, generate_taps


def format_name(kind, params):
    return "-".join([kind, *(f"{key}={value}" for key, value in params.items())])


def create_fft_case(formats=("cf32",), settings=None, **params):
    return Case(
        format_name("fft", params) + "-" + "-".join(formats),
        Chain([("fft", params)], *formats),
        lambda x: references.fft(x, **params),
        params["size"],
        30 * params["size"] / (params["size"] - params.get("overlap", 0)),
        **(settings or {}),
    )


def create_response_case(row_count, is_complex=True, settings=None, **fft_params):
    name = format_name(f"response-rows={row_count}", fft_params)
    count = row_count * fft_params["size"]
    table = generate_taps(create_rng(name), count, is_complex) * np.float32(np.sqrt(count))
    scale = 1 if row_count == 1 else 0.5

    def compute_reference(x):
        spectra = references.multiply(references.fft(x, **fft_params), table) * scale
        return references.ifft(
            spectra, len(x), fft_params.get("overlap", 0), fft_params.get("shift", False)
        )

    multiply = ("multiply", {"response": table, "rows": row_count, "scale": scale})
    chain = Chain([("fft", fft_params), multiply, ("ifft", {})])
    return Case(name, chain, compute_reference, fft_params["size"], 100, **(settings or {}))


def create_taps_case(tap_counts, formats=("cf32",), **fft_params):
    name = format_name(f"taps={'+'.join(map(str, tap_counts))}", fft_params)
    filters = [generate_taps(create_rng(name, count), count, count % 2) for count in tap_counts]

    def compute_reference(x):
        for taps in filters:
            x = references.convolve(x, taps)
        return x.astype(complex)

    blocks = [
        ("fft", fft_params),
        *(("multiply", {"taps": taps}) for taps in filters),
        ("ifft", {}),
    ]
    return Case(name, Chain(blocks, *formats), compute_reference, fft_params["size"])


def create_circular_case(size, row_count, count):
    name = f"circular-size={size}-rows={row_count}"
    taps = generate_taps(create_rng(name), row_count * count)
    table = np.fft.fft(references.to_double_precision(taps).reshape(row_count, count), size) * 3
    multiply = ("multiply", {"taps": taps, "rows": row_count, "circular": True, "scale": 3})
    return Case(
        name,
        Chain([("fft", {"size": size}), multiply, ("ifft", {})]),
        lambda x: references.ifft(references.multiply(references.fft(x, size), table), len(x)),
        size,
    )


def create_channelizer_case():
    taps = generate_taps(create_rng("first"), 33)
    prototype = generate_taps(create_rng("second"), 128)
    blocks = [
        ("fft", {"size": 256, "overlap": 32}),
        ("multiply", {"taps": taps}),
        ("ifft", {}),
        ("channelizer", {"channels": 16, "taps": prototype}),
    ]
    return Case(
        "fft-multiply-ifft-channelizer",
        Chain(blocks),
        lambda x: references.channelize(references.convolve(x, taps), prototype, 16, 8),
        512,
    )


def create_post_ifft_case(name, block, reference):
    """The padding of the last row must not reach the next block."""
    response = generate_taps(create_rng(name), 32, True)

    def compute_chain_reference(x):
        return reference(
            references.ifft(references.multiply(references.fft(x, 32), response), len(x))
        )

    blocks = [("fft", {"size": 32}), ("multiply", {"response": response}), ("ifft", {}), block]
    return Case(f"ifft-then-{name}", Chain(blocks), compute_chain_reference, 1024)


WITH_SANITIZER = {"sanitizer": True}
ON_OLDER_GPUS = {"capabilities": (75, 86)}
CPU_ONLY = {"on_gpu": False}
WEIGHTS = generate_taps(create_rng("weights"), 15)

CASES = [
    *(create_fft_case(size=size) for size in (1, 2, 8, 64, 512, 2048, 16384, 1000, 97, 65536)),
    create_fft_case(size=4096, settings=ON_OLDER_GPUS),
    create_fft_case(("cu8",), WITH_SANITIZER, size=256, overlap=128, window="hann", shift=True),
    create_fft_case(("s16",), size=1024, overlap=1, window="blackmanharris"),
    create_fft_case(("cf32", "cs16"), size=15, overlap=14, window="hamming", shift=True),
    create_fft_case(settings=CPU_ONLY, size=48, window="blackman"),
    create_fft_case(settings=CPU_ONLY, size=33, overlap=7, window="flattop"),
    create_response_case(1, size=1024, settings=WITH_SANITIZER | ON_OLDER_GPUS),
    create_response_case(32, size=4096),
    create_response_case(3, False, size=60, overlap=11, shift=True, window="hamming"),
    create_response_case(1, False, size=45, shift=True),
    create_taps_case([129], size=1024, overlap=128),
    create_taps_case([20], ("cs16", "cs16"), size=128, overlap=40, shift=True),
    create_taps_case([9, 14], ("f32",), size=75, overlap=21, shift=True),
    create_circular_case(32, 5, 32),
    create_channelizer_case(),
    create_post_ifft_case(
        "filter", ("filter", {"taps": WEIGHTS[:5]}), lambda x: references.convolve(x, WEIGHTS[:5])
    ),
    create_post_ifft_case(
        "fft", ("fft", {"size": 20, "overlap": 5}), lambda x: references.fft(x, 20, 5)
    ),
    create_post_ifft_case(
        "multiply",
        ("multiply", {"response": WEIGHTS, "rows": 15}),
        lambda x: references.multiply(x, WEIGHTS),
    ),
    Case(
        "ifft-of-stored-spectra",
        Chain([("ifft", {})], width=128),
        lambda x: np.fft.ifft(x).reshape(-1, 1),
    ),
    Case(
        "multiply-real-channels",
        Chain([("multiply", {"response": WEIGHTS, "rows": 3})], "s16", width=5),
        lambda x: references.multiply(x, WEIGHTS),
    ),
    Case("multiply-scale", Chain([("multiply", {"scale": -2.5})]), lambda x: -2.5 * x),
    Case(
        "multiply-two-inputs",
        Chain([("multiply", {"scale": 2})], width=7, inputs=2),
        lambda a, b: 2 * a * b,
        sanitizer=True,
        capabilities=(75,),
    ),
    Case("multiply-two-integers", Chain([("multiply", {})], "cs8", inputs=2), np.multiply),
]
