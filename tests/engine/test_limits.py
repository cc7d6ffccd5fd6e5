"""Input beyond a limit is rejected within 1 s of CPU time and 1 GiB, and sizes never wrap."""

import json
import os
import zipfile

import pytest

from recording_files import (
    build_core_fields,
    build_metadata,
    describe_file_source,
    generate_noise,
    get_error_message,
    limit_resources,
    write_flowgraph,
    write_sigmf,
)

NOISE = {"type": "signal_source", "samples": 1000}


@pytest.fixture
def get_rejection(run, tmp_path):
    def run_chain(*blocks):
        graph = write_flowgraph(tmp_path, *blocks, {"type": "null_sink"})
        return get_error_message(
            run, "run", graph, "--device=cpu", "--threads=2", preexec_fn=limit_resources
        )

    return run_chain


def create_block(block_type, **params):
    return {"type": block_type} | params


EXCESSIVE_BLOCKS = [
    ("2 to 1048576", create_block("channelizer", channels=2**20 + 1)),
    ("use 0.95", create_block("channelizer", spacing=0.5)),
    ("use 0.95", create_block("channelizer", spacing=1e-300)),
    ("33554432 taps", create_block("channelizer", channels=2**20, taps_per_channel=33)),
    ("33554432 taps", create_block("channelizer", channels=2**20, taps_per_channel=2**25)),
    ("33554432 taps", create_block("channelizer", channels=64, passband=1, stopband=1 + 1e-12)),
    ("limit of taps", create_block("filter", high="1k", transition=1e-3)),
    ("limit of taps", create_block("filter", high=1e-300)),
    ("1 to 16777216", create_block("fft", size=2**24 + 1)),
    ("1 to 16777216", create_block("fft", size=2**64 + 1024)),
    ("268435456 samples", create_block("fft2d", rows=2**24, columns=2**24)),
    ("too narrow", create_block("tuner", tune="0:1e-300")),
    ("cannot be made", create_block("resample", rate=1e300)),
    ("cannot be made", create_block("resample", rate=1e-300)),
]


@pytest.mark.parametrize(("limit", "excessive_block"), EXCESSIVE_BLOCKS, ids=str)
def test_parameter_limits(get_rejection, limit, excessive_block):
    assert limit in get_rejection(NOISE, excessive_block)


@pytest.mark.parametrize(
    "excessive_block",
    [create_block("filter", high="1k"), create_block("squelch", threshold=0, window=10)],
    ids=str,
)
def test_history_with_max_channels(get_rejection, excessive_block):
    assert "134217728" in get_rejection(NOISE | {"channels": 2**24}, excessive_block)


@pytest.mark.parametrize(("name", "limit"), [("h.txt", 128), ("h.f32", 128), ("h.cf32", 256)])
def test_taps_file_limits(get_rejection, tmp_path, name, limit):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, 1 << 36)
    assert f"{limit} MiB" in get_rejection(NOISE, create_block("filter", taps=name))


def test_infinite_taps_file(get_rejection):
    assert "128 MiB" in get_rejection(NOISE, create_block("filter", taps="/dev/zero"))


METADATA = {
    "3000000 values": lambda: "[" + "{}," * 20_000_000 + "{}]",
    "16384 keys": lambda: "{" + ",".join(f'"{key}":0' for key in range(100_000)) + "}",
    "64 levels": lambda: "[" * 1_000_000,
    "64 MiB": lambda: " " * (65 << 20),
}


@pytest.mark.parametrize("limit", METADATA)
def test_metadata_limits(get_rejection, tmp_path, limit):
    with zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("x.sigmf-meta", METADATA[limit]())
    assert limit in get_rejection(describe_file_source("x.zip"))


def test_text_in_metadata_does_not_count_as_structure(run, tmp_path):
    path = write_sigmf(tmp_path / "x", generate_noise(1))
    path.write_text(json.dumps(build_metadata(description='\\"[{:' * 20_000 + "\\")))
    run("info", path)


@pytest.mark.parametrize(
    ("channels", "blocks"),
    [(4, []), (1, [create_block("resample", rate=16_000)])],
    ids=["wide", "raised"],
)
def test_positions_do_not_wrap(get_rejection, tmp_path, channels, blocks):
    captures = [
        build_core_fields(sample_start=0),
        build_core_fields(sample_start=10, global_index=2**61),
    ]
    path = write_sigmf(tmp_path / "x", generate_noise(80), captures, num_channels=channels)
    assert "2^62" in get_rejection(describe_file_source(path), *blocks)


@pytest.mark.skipif(
    "BANDSAW_PRELOAD" in os.environ, reason="AddressSanitizer cannot run under a memory limit"
)
@pytest.mark.parametrize(
    "large_block",
    [create_block("fft", size=2**24), create_block("fft2d", rows=2**14, columns=2**14)],
    ids=str,
)
def test_out_of_memory_reports_the_size(run, tmp_path, large_block):
    graph = write_flowgraph(tmp_path, NOISE, large_block, create_block("file_sink", path="y.cf32"))
    result = run("run", graph, "--device=cpu", "--threads=4", status=1, preexec_fn=limit_resources)
    assert "iB of memory" in result.stderr and not (tmp_path / "y.cf32").exists()
