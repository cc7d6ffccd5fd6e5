import references
from harness import Case, Chain, create_rng, generate_taps

MAX_ROW_SIZE = 4096


def create_case(
    tap_count, decimation=1, width=1, formats=("cf32",), complex_taps=False, **settings
):
    name = f"filter-l{tap_count}{'c' * complex_taps}-d{decimation}-w{width}-{'-'.join(formats)}"
    taps = generate_taps(create_rng(name), tap_count, complex_taps)
    return Case(
        name,
        Chain([("filter", {"taps": taps, "decimation": decimation})], *formats, width=width),
        lambda x: references.convolve(x, taps, decimation),
        max(MAX_ROW_SIZE, 16 * tap_count) if width == 1 else tap_count + decimation + 16,
        **settings,
    )


def create_random_case(index):
    rng = create_rng("filter", index)
    tap_count, decimation, width = (
        int(2 ** rng.uniform(0, max_exponent)) for max_exponent in (9, 5, 8)
    )
    formats = (str(rng.choice(["cf32", "f32", "cs8"])),)
    return create_case(tap_count, decimation, width, formats, rng.random() < 0.3, on_gpu=index < 4)


CASES = [
    create_case(1),
    create_case(3, formats=("f32",)),
    create_case(100),
    create_case(129, sanitizer=True, capabilities=(75, 86)),
    create_case(1025, formats=("cu8", "cs16")),
    create_case(5000, complex_taps=True),
    create_case(257, 3, formats=("s16",)),
    create_case(200, 4, formats=("f32",), complex_taps=True),
    create_case(2500, 100, sanitizer=True),
    create_case(3, 1000, formats=("f32",)),
    create_case(3000, 1, 2),
    create_case(100_000, 5000, 2),
    create_case(31, 1, 3, complex_taps=True),
    create_case(64, 5, 4, ("f32",)),
    create_case(45, 2, 77, ("f32",), sanitizer=True, capabilities=(75,)),
    create_case(90, 3, 4096, ("f32", "s16")),
    create_case(17, 1, 200),
    *(create_random_case(index) for index in range(24)),
]
