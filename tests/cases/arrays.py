"""Cases for fft2d and matrix."""

import numpy as np

from harness import Case, Chain, create_rng, generate_taps


def create_fft2d_case(
    row_count, column_count, width, inverse=False, sample_format="cf32", **settings
):
    def compute_reference(x):
        stack = np.pad(x.ravel(), (0, -x.size % (row_count * column_count))).reshape(
            -1, row_count, column_count
        )
        return (np.fft.ifft2 if inverse else np.fft.fft2)(stack).reshape(-1, column_count)

    params = {"rows": row_count, "inverse": inverse} | (
        {"columns": column_count} if width != column_count else {}
    )
    name = f"fft2d-{row_count}x{column_count}-w{width}-{sample_format}" + "-inverse" * inverse
    chain = Chain([("fft2d", params)], sample_format, width=width)
    return Case(
        name, chain, compute_reference, 2 * row_count * column_count // width, 20, **settings
    )


def create_matrix_case(output_count, input_count, sample_format="cf32", **settings):
    name = f"matrix-{output_count}x{input_count}-{sample_format}"
    weights = generate_taps(
        create_rng(name), output_count * input_count, is_complex=output_count != 3
    )
    chain = Chain(
        [("matrix", {"weights": weights, "outputs": output_count})],
        sample_format,
        width=input_count,
    )
    return Case(
        name, chain, lambda x: x @ weights.reshape(output_count, input_count).T, work=30, **settings
    )


CASES = [
    create_fft2d_case(256, 256, 256),
    create_fft2d_case(16, 32, 1, inverse=True),
    create_fft2d_case(7, 30, 210, sample_format="cs16"),
    create_fft2d_case(1, 9, 9, inverse=True, sample_format="f32"),
    create_matrix_case(1, 1),
    create_matrix_case(1, 8, "cu8"),
    create_matrix_case(3, 5, "f32"),
    create_matrix_case(16, 16, capabilities=(75,)),
    create_matrix_case(64, 64, sanitizer=True, capabilities=(75, 80, 86)),
    create_matrix_case(37, 2),
    create_matrix_case(131, 45, sanitizer=True),
    create_matrix_case(2, 5000),
    create_matrix_case(40, 700),
]
