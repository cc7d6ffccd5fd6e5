"""Recordings played at their own rate."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recording_files import (
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    generate_noise,
    get_error_message,
    read_with_file_source,
    write_flowgraph,
    write_sigmf,
)

SAMPLES = generate_noise(30000)


@pytest.mark.parametrize("from_pipe", [False, True])
def test_no_sample_arrives_early_and_none_is_lost(binary, tmp_path, from_pipe):
    rate = 30_000
    SAMPLES.tofile(tmp_path / "x.cf32")
    file_source = describe_file_source("-" if from_pipe else "x.cf32", format="cf32", rate=rate)
    command = [
        binary,
        "run",
        write_flowgraph(tmp_path, file_source, describe_file_sink("-")),
        "--realtime",
    ]
    pipes = {"cwd": tmp_path, "stdout": subprocess.PIPE}
    received, arrivals = b"", []
    # Playback starts later than this, so load can only make samples late.
    start_time = time.monotonic()
    with (
        subprocess.Popen(["cat", "x.cf32"], **pipes) as writer,
        subprocess.Popen(command, stdin=writer.stdout if from_pipe else None, **pipes) as process,
    ):
        while chunk := os.read(process.stdout.fileno(), 1 << 20):
            received += chunk
            arrivals.append((time.monotonic() - start_time, len(received) // SAMPLES.itemsize))
    assert process.returncode == 0
    for arrival_time, end_position in arrivals:
        assert arrival_time >= end_position / rate
    assert_array_equal(np.frombuffer(received, SAMPLES.dtype), SAMPLES)


def test_playback_skips_long_gap(run, tmp_path):
    captures = [
        build_core_fields(sample_start=0, global_index=0),
        build_core_fields(sample_start=100, global_index=1000100),
    ]
    path = write_sigmf(tmp_path / "x", SAMPLES[:200], captures)
    samples, _ = read_with_file_source(
        run, tmp_path, path, dtype="c8", realtime=True, start=50, count=1000100
    )
    assert_array_equal(samples, np.r_[SAMPLES[50:100], np.zeros(1000000), SAMPLES[100:150]])


def test_output_is_incremental_and_stops_on_signal(binary, tmp_path):
    SAMPLES.tofile(tmp_path / "x.cf32")
    command = [binary, "channelize", "x.cf32", "--rate", "100", "--channels", "2", "--realtime"]
    command += ["--out", "-", "--stats", "stats.json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(16)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert process.returncode == 0
    assert 0 < stats["samples_in"] < len(SAMPLES)


def test_realtime_flag_requires_file_source(run, tmp_path):
    graph = write_flowgraph(
        tmp_path, {"type": "signal_source", "samples": 1}, describe_file_sink("-")
    )
    assert "no file_source" in get_error_message(run, "run", graph, "--realtime")
