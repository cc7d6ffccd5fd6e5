"""Machines with many cores: results stay the same, and memory within its limit."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import harness
import references
from recording_files import write_flowgraph

INPUT_FLAGS = ["--rate", "4096k", "--device", "cpu"]


@pytest.mark.parametrize("threads", [2, 256])
@pytest.mark.parametrize("output_flags", [[], ["--out", "o/"], ["--demod", "fm", "--out", "o/"]])
def test_4096_channels_are_planned_in_200_mb(run, tmp_path, threads, output_flags):
    with open(tmp_path / "x.cs8", "wb") as file:
        file.truncate(10**9)
    graph = run(
        "channelize", "x.cs8", *INPUT_FLAGS, "--channels", 4096, *output_flags, "--print-graph"
    ).stdout
    plan = run("plan", "-", "--json", "--device", "cpu", "--threads", threads, input=graph).stdout
    assert json.loads(plan)["host_bytes"] < 170e6  # the rest is for the program itself


def test_directory_output_with_more_threads_than_calls(run, tmp_path):
    rng = harness.create_rng("directory")
    x = harness.generate_noise(rng, (1_500_000,)).astype(np.complex64)
    taps = harness.generate_taps(rng, 130 * 28, False).astype(np.float32)
    x.tofile(tmp_path / "x.cf32")
    taps.tofile(tmp_path / "h.f32")
    flags = ["--channels", 130, "--taps", "h.f32", "--threads", 200, "--out", "o/"]
    run("channelize", "x.cf32", "--rate", "130k", "--device", "cpu", *flags)
    channel_indices = [-65, -23, -22, 20, 21, 64]  # at the ends of each writing thread's partition
    written = [
        np.fromfile(tmp_path / f"o/ch_{k * 1000}.sigmf-data", np.complex64) for k in channel_indices
    ]
    harness.assert_close(
        np.transpose(written), references.channelize(x, taps, 130, 65, channel_indices)
    )


@pytest.mark.parametrize("width", [1, 3, 100])
@pytest.mark.parametrize("format", ["cf32", "f32"])
def test_power_table_counts_every_finite_sample(run, tmp_path, width, format):
    x = harness.generate_noise(harness.create_rng("powers"), (1201, width)) * np.arange(
        1, width + 1
    )
    x = x.astype(np.complex64) if format == "cf32" else x.real.astype(np.float32)
    x[-1, -1], x[300:900, 0] = 1000, np.nan
    x.tofile(tmp_path / f"x.{format}")
    source = {"type": "file_source", "path": f"x.{format}", "rate": 1, "channels": width}
    graph = write_flowgraph(tmp_path, source, {"type": "power_table"})
    lines = run("run", graph, "--threads", 4, "--batch", 555).stdout.splitlines()[1:]
    powers = abs(x.astype(complex)) ** 2
    expected = 10 * np.log10([np.nanmean(powers, 0), np.nanmax(powers, 0)]).T
    assert_allclose([[float(n) for n in line.split()[1:3]] for line in lines], expected, atol=0.051)
