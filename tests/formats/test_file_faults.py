"""Full disks, closed and stalled pipes, signals: errors are reported and output stays valid."""

import ctypes
import json
import os
import re
import resource
import select
import signal
import socket
import subprocess
import time
import wave
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from conftest import BUILD
from processes import start_command, wait_until
from recording_files import (
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    generate_components,
    generate_noise,
    read_sigmf,
    write_flowgraph,
    write_sigmf,
)

ENDLESS_SOURCE = describe_file_source("/dev/zero", format="cf32", rate=1000)


@pytest.fixture
def start_chain(binary, tmp_path):
    processes = []

    def start_process(*blocks, **options):
        command = [binary, "run", write_flowgraph(tmp_path, *blocks)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | options
        processes.append(subprocess.Popen(command, cwd=tmp_path, **pipes))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


def wait_for_size(path, size):
    wait_until(lambda: path.exists() and path.stat().st_size >= size)


def limit_file_size(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def read_wav(path):
    with wave.open(str(path)) as reader:
        frames = reader.readframes(reader.getnframes())
        assert len(frames) == 4 * reader.getnframes()
    return frames


def test_full_disk_fails_run(run, tmp_path):
    result = run(
        "run", write_flowgraph(tmp_path, ENDLESS_SOURCE, describe_file_sink("/dev/full")), status=1
    )
    assert "No space left" in result.stderr


@pytest.mark.parametrize("name", ["y.sigmf-data", "y.wav", "y.cs16"])
def test_failed_write_leaves_complete_samples(run, tmp_path, name):
    data = generate_components("ci16_le", 100_000)
    data.tofile(tmp_path / "x_1k.cs16")
    graph = write_flowgraph(
        tmp_path, describe_file_source("x_1k.cs16"), describe_file_sink(name, format="cs16")
    )
    result = run("run", graph, status=1, preexec_fn=limit_file_size(100_047))
    assert f"{name}: File too large" in result.stderr
    if name == "y.wav":
        assert read_wav(tmp_path / name) == data.tobytes()[:100_000]
    else:
        assert (tmp_path / name).read_bytes() == data.tobytes()[:100_044]


@pytest.mark.parametrize("limit", [2000, 10_000])
def test_metadata_stays_valid_at_file_size_limit(run, tmp_path, limit):
    captures, recording = write_recording_with_gaps(tmp_path, 1000)
    graph = write_flowgraph(tmp_path, recording, describe_file_sink("y.sigmf-meta"))
    result = run("run", graph, status=1, preexec_fn=limit_file_size(limit))
    assert not list(tmp_path.glob(".*"))
    assert "y.sigmf-meta: File too large" in result.stderr
    meta, samples = read_sigmf(tmp_path / "y")
    assert samples.size > 10 and meta["captures"] == captures[: samples.size]


@pytest.mark.parametrize("name", ["y.sigmf-data", "y.wav", "y.cf32", "y/"])
def test_failed_close_fails_run(run, tmp_path, name):
    graph = write_flowgraph(tmp_path, ENDLESS_SOURCE | {"count": 1000}, describe_file_sink(name))
    preload = {
        "LD_PRELOAD": str(BUILD / "tests" / "fixtures" / "failing_close" / "failing_close.so")
    }
    stderr = run("run", graph, status=1, env=os.environ | preload).stderr
    assert f"cannot finish {name}" in stderr and "quota exceeded" in stderr


def test_closed_pipe_fails_run(start_chain):
    process = start_chain(ENDLESS_SOURCE, describe_file_sink("-"))
    process.stdout.read(8)
    process.stdout.close()
    assert process.wait(60) == 1
    assert b"Broken pipe" in process.stderr.read()


@pytest.mark.parametrize("path", ["-", "fifo"])
def test_stalled_or_absent_reader_does_not_block_exit(start_chain, tmp_path, path):
    os.mkfifo(tmp_path / "fifo")
    process = start_chain(
        describe_file_source("-", format="cu8", rate=1000), describe_file_sink(path)
    )
    process.stdin.write(bytes(1_400_000))  # what is read of it exceeds the output pipe as cf32
    process.stdin.flush()
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 1
    assert b"undelivered" in process.stderr.read()


@pytest.fixture(params=["pipe", "socket", "pipe that cannot be reopened"])
def stdout_pair(request):
    """Yields a reader, the descriptor of its writer, and options for the writing process."""
    if request.param == "socket":
        reader, writer = (end.detach() for end in socket.socketpair())
    else:
        reader, writer = os.pipe()
    options = {}
    if request.param == "pipe that cannot be reopened":
        os.fchmod(writer, 0)
        if os.geteuid() == 0:  # root ignores the mode while it has CAP_DAC_OVERRIDE
            prctl, drop_capability, dac_override = ctypes.CDLL(None).prctl, 24, 1
            options["preexec_fn"] = lambda: prctl(drop_capability, dac_override, 0, 0, 0)
    with open(reader, "rb") as file, open(writer, "wb") as writer_file:
        yield file, writer_file, options


def wait_until_full(writer):
    wait_until(lambda: not select.select([], [writer], [], 0)[1])


def test_stdout_stays_blocking_and_stop_ends_within_2_s(start_chain, stdout_pair):
    _, writer, options = stdout_pair
    process = start_chain(ENDLESS_SOURCE, describe_file_sink("-"), stdout=writer, **options)
    wait_until_full(writer)
    assert os.get_blocking(writer.fileno())
    start_time = time.monotonic()
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 1
    assert time.monotonic() - start_time < 2
    assert b"undelivered" in process.stderr.read()


def test_stdout_stays_blocking_after_sigkill(start_chain, stdout_pair):
    _, writer, options = stdout_pair
    process = start_chain(ENDLESS_SOURCE, describe_file_sink("-"), stdout=writer, **options)
    wait_until_full(writer)
    process.kill()
    process.wait(30)
    assert os.get_blocking(writer.fileno())


def test_stalled_stdout_delivers_all_samples(start_chain, tmp_path, stdout_pair):
    reader, writer, options = stdout_pair
    samples = generate_noise(1_000_000)
    samples.tofile(tmp_path / "x_1k.cf32")
    process = start_chain(
        describe_file_source("x_1k.cf32"), describe_file_sink("-"), stdout=writer, **options
    )
    wait_until_full(writer)
    writer.close()
    assert reader.read() == samples.tobytes()
    assert process.wait(30) == 0


def test_warning_is_not_lost_when_stderr_shares_full_stdout(start_chain, tmp_path, stdout_pair):
    reader, writer, options = stdout_pair
    stdin_source = describe_file_source("-", format="cf32", rate=1000, pace="lossless")
    process = start_chain(
        stdin_source, describe_file_sink("-"), stdout=writer, stderr=writer, **options
    )
    process.stdin.write(bytes(1_600_003))
    process.stdin.flush()
    wait_until_full(writer)
    writer.close()
    process.stdin.close()
    output = b""
    while chunk := reader.read(
        4096
    ):  # slowly, so that the pipe is full when the warning is written
        output += chunk
        time.sleep(0.001)
    assert process.wait(30) == 0
    assert b"3 trailing bytes" in output and output.count(0) == 1_600_000


def test_directory_output_creates_no_threads_while_running(start_chain, tmp_path):
    channel_count, frame_count = 200, 16
    frames = generate_noise(channel_count * frame_count).reshape(frame_count, channel_count)
    stdin_source = describe_file_source(
        "-", format="cf32", rate=1, channels=channel_count, pace="lossless"
    )
    process = start_chain(stdin_source, describe_file_sink("y/"))
    paths = [tmp_path / f"y/ch_0_{column}.sigmf-data" for column in range(channel_count)]
    tasks = Path(f"/proc/{process.pid}/task")
    thread_ids = None
    for index, frame in enumerate(frames):
        process.stdin.write(frame.tobytes())
        process.stdin.flush()
        while thread_ids and process.poll() is None and paths[-1].stat().st_size <= 8 * index:
            assert set(os.listdir(tasks)) <= thread_ids
        wait_for_size(paths[-1], 8 * (index + 1))
        thread_ids = thread_ids or set(os.listdir(tasks))
    process.stdin.close()
    assert process.wait(30) == 0
    assert_array_equal([np.fromfile(path, np.complex64) for path in paths], frames.T)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("name", ["y.sigmf-data", "y.wav"])
def test_signal_preserves_written_samples(start_chain, tmp_path, name, signal_number):
    data = generate_components("ci16_le", 5000).tobytes()
    process = start_chain(
        describe_file_source("-", format="cs16", rate=1000), describe_file_sink(name, format="cs16")
    )
    process.stdin.write(data)
    process.stdin.flush()
    wait_for_size(tmp_path / name, len(data))
    process.send_signal(signal_number)
    assert process.wait(30) == (0 if signal_number == signal.SIGTERM else -signal_number)
    if name == "y.wav":
        assert read_wav(tmp_path / name) == data
    else:
        meta, samples = read_sigmf(tmp_path / name)
        assert meta["global"]["core:datatype"] == "ci16_le" and samples.tobytes() == data


def test_stop_does_not_wait_for_end_of_gap(tmp_path):
    """The zeros of a gap are computed while another source has samples."""
    path = write_sigmf(
        tmp_path / "x",
        generate_noise(2),
        [{}, build_core_fields(sample_start=1, global_index=2**50)],
    )
    rate = json.loads(path.read_text())["global"]["core:sample_rate"]
    blocks = {"a": describe_file_source(path), "b": {"type": "signal_source", "rate": rate}}
    blocks |= {"c": {"type": "multiply"}, "out": describe_file_sink("y.sigmf-meta")}
    graph = {"blocks": blocks, "connect": ["a -> c -> out", "b -> c.b"]}
    (tmp_path / "graph.yaml").write_text(json.dumps(graph, default=str))
    with start_command(tmp_path, "run", "graph.yaml", "--device=cpu") as job:
        wait_for_size(tmp_path / "y.sigmf-data", 8)
        assert job.interrupt().stats["samples_lost"] < 2**50 - 1


def write_recording_with_gaps(directory, count):
    captures = [build_core_fields(sample_start=n, global_index=2 * n) for n in range(count)]
    return captures, describe_file_source(
        write_sigmf(directory / "x", generate_noise(count), captures)
    )


@pytest.mark.parametrize("size", [1000, 5000, 100_000])
def test_sigkill_between_captures_leaves_valid_metadata(start_chain, tmp_path, size):
    captures, recording = write_recording_with_gaps(tmp_path, 20_000)
    process = start_chain(recording, describe_file_sink("y.sigmf-meta"))
    wait_for_size(tmp_path / "y.sigmf-meta", size)
    process.kill()
    process.wait(30)
    meta, samples = read_sigmf(tmp_path / "y")
    assert meta["captures"] in (captures[: samples.size], captures[: samples.size + 1])


def test_no_capture_crosses_page_boundary(run, tmp_path):
    """SIGKILL can interrupt a write there, though too rarely for a test to reproduce."""
    captures, recording = write_recording_with_gaps(tmp_path, 1000)
    (tmp_path / "real").touch(0o640)
    (tmp_path / "y.sigmf-meta").symlink_to("real")
    run("run", write_flowgraph(tmp_path, recording, describe_file_sink("y.sigmf-meta")), "--force")
    assert read_sigmf(tmp_path / "y")[0]["captures"] == captures
    text = (tmp_path / "real").read_text()
    spans = [match.span() for match in re.finditer(r',?\n +{"core:sample_start.*?}', text)]
    assert len(spans) == 1000 and all(first // 4096 == end // 4096 for first, end in spans)
    assert text.endswith("}\n  ]\n}\n") and not list(tmp_path.glob(".*"))
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


def test_live_pipe_is_never_blocked_and_losses_become_gaps(start_chain, tmp_path):
    data = np.arange(1, 40_000_001, dtype="<i4")
    process = start_chain(
        describe_file_source("-", format="s32", rate=1e6, pace="live"),
        describe_file_sink("-", format="s32"),
    )
    process.stdin.write(data)  # while nothing reads the output
    written, stderr = process.communicate(timeout=60)
    samples = np.frombuffer(written, "<i4")
    is_retained = samples != 0
    assert process.returncode == 0 and b"lost" in stderr
    assert samples.size == data.size and is_retained.any() and not is_retained.all()
    assert_array_equal(samples[is_retained], data[is_retained])
