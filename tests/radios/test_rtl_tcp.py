"""rtl_tcp_source against a server on loopback."""

import contextlib
import select
import socket
import struct
import subprocess
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from processes import (
    TIMEOUT,
    describe_recording_sink,
    get_capture_starts,
    get_capture_time_ns,
    read_recording,
    start_command,
    start_graph,
    wait_until,
)
from recording_files import (
    generate_components,
    get_error_message,
    scale_components,
    write_flowgraph,
)

COMPONENTS = generate_components("cu8", 100_000)
SAMPLES = scale_components(COMPONENTS).view(np.complex64)
GREETING = b"RTL0" + struct.pack(">II", 5, 29)


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        yield listener


def create_source(server, settings=",replay=true", **params):
    port = server.getsockname()[1]
    return {"type": "rtl_tcp_source", "address": f"rtl_tcp://127.0.0.1:{port}{settings}"} | params


@contextlib.contextmanager
def accept_client(server, expected_commands):
    with server.accept()[0] as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(GREETING)
        received = connection.recv(5 * len(expected_commands), socket.MSG_WAITALL)
        assert list(struct.iter_unpack(">Bi", received)) == expected_commands
        yield connection


def test_settings_are_sent_and_samples_are_reassembled_from_any_segments(tmp_path, server):
    settings = {
        "rate": "2.4M",
        "freq": "433.92M",
        "gain": "19.7 dB",
        "ppm": -12,
        "count": len(SAMPLES),
    }
    commands = [(2, 2_400_000), (5, -12), (1, 433_920_000), (3, 1), (4, 197)]
    launch_time_ns = time.time_ns()
    with (
        start_graph(
            tmp_path, create_source(server, **settings), describe_recording_sink(tmp_path)
        ) as job,
        accept_client(server, commands) as connection,
    ):
        for chunk in np.split(COMPONENTS, [1, 2, 5, 6, 1001, 70_000]):
            connection.sendall(chunk)
            time.sleep(0.01)  # so that the chunks are not coalesced
        assert job.finish().stats["samples_lost"] == 0
    [capture], samples = read_recording(tmp_path)
    assert_array_equal(samples, SAMPLES)
    assert (capture["rate"], capture["frequency"]) == (2.4e6, 433.92e6)
    assert launch_time_ns - 10**8 < get_capture_time_ns(capture) < time.time_ns()


def test_disconnection_is_gap_of_elapsed_time(tmp_path, server):
    commands = [(2, 250_000), (3, 0)]
    with start_graph(
        tmp_path, create_source(server, rate="250k", gain="auto"), describe_recording_sink(tmp_path)
    ) as job:
        with accept_client(server, commands) as connection:
            first_send_time = time.monotonic()
            connection.sendall(COMPONENTS[:2001])
        job.wait_for_log_message("reconnecting")
        disconnect_time = time.monotonic()
        time.sleep(0.4)  # the duration of the outage
        with accept_client(server, commands) as connection:
            min_seconds = time.monotonic() - disconnect_time
            connection.sendall(COMPONENTS[2000:4000])
            job.wait_for_log_message("reconnected")
            max_seconds = time.monotonic() - first_send_time
        wait_until(lambda: (tmp_path / "out.sigmf-data").stat().st_size == 16_000)
        job.interrupt()
    (before, after, *_), samples = read_recording(tmp_path)
    assert_array_equal(samples, SAMPLES[:2000])
    assert (
        get_capture_starts([before]) == [(0, 0)]
        and after["sample_start"] == 1000
        and after["gap_estimated"]
    )
    assert min_seconds * 250_000 <= after["global_index"] <= max_seconds * 250_000 + 1000
    assert get_capture_time_ns(after) - get_capture_time_ns(before) == after["global_index"] * 4000


def test_low_latency_server_loses_no_samples_without_the_replay_setting(tmp_path, server):
    for attempt in range(10):  # a loaded machine can delay the server beyond the limit of 35 ms
        directory = tmp_path / str(attempt)
        directory.mkdir()
        source = create_source(server, "", count=1000, reconnect=False)
        with start_graph(directory, source, describe_recording_sink(directory)) as job:
            with server.accept()[0] as connection:
                connection.sendall(GREETING + COMPONENTS[:2000].tobytes())
                connection.recv(5)
            if job.process.wait(TIMEOUT) == 0:
                break
    assert_array_equal(read_recording(directory)[1], SAMPLES[:1000])


def test_greeting_may_be_delayed_by_five_seconds(tmp_path, server):
    with start_graph(
        tmp_path, create_source(server, count=1000), describe_recording_sink(tmp_path)
    ) as job:
        select.select([server], [], [], TIMEOUT)
        time.sleep(5.2)
        with accept_client(server, [(2, 2_048_000)]) as connection:
            connection.sendall(COMPONENTS[:2000])
            job.finish()
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:1000])


def test_stalled_output_does_not_block_radio(tmp_path, server):
    blocks = (
        create_source(server, duration=300 * len(SAMPLES) / 2.048e6),
        {"type": "file_sink", "path": "-"},
    )
    with (
        start_graph(tmp_path, *blocks, stdout=subprocess.PIPE) as job,
        accept_client(server, [(2, 2_048_000)]) as connection,
    ):
        connection.settimeout(TIMEOUT)
        for _ in range(300):
            connection.sendall(COMPONENTS)
        written_count = len(job.process.communicate()[0]) // 8
        stats = job.finish().stats
    assert stats["samples_lost"] > 0
    assert stats["samples_in"] + stats["samples_lost"] == written_count == 300 * len(SAMPLES)


def test_server_with_another_protocol_is_rejected(tmp_path, server):
    address = create_source(server)["address"]
    with (
        start_command(tmp_path, "channelize", address, "--channels", 4, "--out", "x.cf32") as job,
        server.accept()[0] as connection,
    ):
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n")
        assert "not rtl_tcp" in job.finish(2).stderr_text
    assert not (tmp_path / "x.cf32").exists()


@pytest.mark.parametrize(
    "params, expected",
    [
        ({}, "refused"),
        ({"rate": "500k"}, "900001"),
        ({"freq": "5G"}, "4.29G"),
        ({"freq": 433.92}, "433.92M"),
        ({"gain": "x"}, "auto"),
    ],
)
def test_invalid_parameter_is_rejected(run, tmp_path, params, expected):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        graph = write_flowgraph(
            tmp_path, create_source(bound_socket, **params), describe_recording_sink(tmp_path)
        )
        assert expected in get_error_message(run, "run", graph)


def test_plan_does_not_connect(run, tmp_path, server):
    run("plan", write_flowgraph(tmp_path, create_source(server), describe_recording_sink(tmp_path)))
    assert select.select([server], [], [], 0)[0] == []
