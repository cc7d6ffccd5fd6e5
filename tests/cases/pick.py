from harness import Case, Chain


def create_case(sample_format, width, column):
    return Case(
        f"pick-{sample_format}-{column}-of-{width}",
        Chain([("pick", {"column": column})], sample_format, width=width),
        lambda x: x[:, [column]],
        on_gpu=False,
    )


CASES = [
    create_case("cf32", 5, 4),
    create_case("cs16", 2, 0),
    create_case("cu8", 64, 17),
    create_case("u8", 3, 1),
]
