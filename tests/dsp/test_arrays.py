"""A large fft2d, and invalid shapes. tests/cases/arrays.py has the other shapes."""

import numpy as np
import pytest
from scipy import fft

import bandsaw
import harness
from harness import Chain


@pytest.mark.parametrize("inverse", [False, True])
def test_large_image_matches_scipy(tmp_path, device, inverse):
    components = harness.create_rng("image").standard_normal((3072, 2 * 3072), np.float32)
    image = components.view(np.complex64)
    chain = Chain([("fft2d", {"rows": 3072, "inverse": inverse})], width=3072)
    expected = (fft.ifft2 if inverse else fft.fft2)(image.astype(complex), overwrite_x=True)
    harness.assert_close(harness.process_chain(chain, [image], tmp_path, device).samples, expected)


@pytest.mark.parametrize(
    "block, width, pattern",
    [
        (("fft2d", {"rows": 8}), 1, "rows.*columns"),
        (("fft2d", {"rows": 8, "columns": 8}), 6, "columns.* to 6"),
        (("fft2d", {"rows": 65536, "columns": 65536}), 1, "at most 4096 rows"),
        (("matrix", {"weights": np.ones(7)}), 4, "weights.* 7 .* 4 "),
        (("matrix", {"weights": np.ones(8), "outputs": 1}), 4, "outputs.* to 2"),
        (("matrix", {"weights": np.array([1, np.nan])}), 2, "(?i)nan|finite"),
    ],
)
def test_invalid_shape_is_rejected(tmp_path, block, width, pattern):
    with pytest.raises(bandsaw.Refused, match=pattern):
        harness.plan_chain(Chain([block], width=width), tmp_path)
