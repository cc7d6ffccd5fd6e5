"""The plugins that were written for version 0.1.0, and one in C++, on both devices."""

import numpy as np
import pytest

import harness
from conftest import BUILD

SAMPLES = harness.generate_noise(harness.create_rng("plugins"), (5000, 3))


@pytest.mark.parametrize(
    ("directory", "block", "expected"),
    [
        (
            "version_1_plugins",
            ("limit", {"level": 0.5}),
            SAMPLES * np.minimum(1, 0.5 / np.abs(SAMPLES)),
        ),
        (
            "version_1_plugins",
            ("comb", {"delay": 3}),
            np.pad(SAMPLES, ((0, 3), (0, 0))) - np.pad(SAMPLES, ((3, 0), (0, 0))),
        ),
        ("cpp_plugin", ("negate", {}), -SAMPLES),
    ],
    ids=["limit", "comb", "negate"],
)
def test_plugin_output(monkeypatch, tmp_path, device, directory, block, expected):
    monkeypatch.setenv("BANDSAW_PLUGIN_PATH", str(BUILD / "tests" / "fixtures" / directory))
    result = harness.process_chain(
        harness.Chain([block], width=3), [SAMPLES], tmp_path, device, batch=700
    )
    harness.assert_matches(result, expected)
