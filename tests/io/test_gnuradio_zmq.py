"""Interoperability with GNU Radio's standard ZeroMQ blocks."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from processes import (
    TIMEOUT,
    create_tcp_address,
    describe_recording_sink,
    get_capture_starts,
    get_capture_time_ns,
    read_recording,
    start_graph,
)
from recording_files import build_core_fields, describe_file_source, generate_noise, write_sigmf

SAMPLES = generate_noise(20_000)
START_SECONDS = 1714564800
SOCKET_PAIRS = [("pub", "sub"), ("push", "pull"), ("rep", "req")]


@pytest.fixture(scope="module")
def gnuradio():
    """Sends requests to a GNU Radio process. Only the system's Python can import GNU Radio."""
    command = ["/usr/bin/python3", Path(__file__).parents[1] / "support" / "gnuradio_peer.py"]
    if not Path(command[0]).exists():
        pytest.skip("needs GNU Radio")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def send_request(**request):
            print(
                json.dumps(request | {"timeout": TIMEOUT}, default=str),
                file=peer.stdin,
                flush=True,
            )
            return json.loads(peer.stdout.readline())

        if not peer.stdout.readline():
            pytest.skip("needs GNU Radio")
        yield send_request
        peer.kill()


def get_wire_format(tags):
    return "gnuradio-tags" if tags else "gnuradio"


@pytest.mark.parametrize("tags", [False, True])
@pytest.mark.parametrize("sink_socket, source_socket", SOCKET_PAIRS)
def test_gnuradio_receives_from_sink(gnuradio, tmp_path, sink_socket, source_socket, tags):
    captures = [
        build_core_fields(sample_start=0, frequency=1e8, datetime="2024-05-01T12:00:00.25Z"),
        build_core_fields(sample_start=5000, frequency=2e8, datetime="2024-05-01T12:00:05.25Z"),
    ]
    address = create_tcp_address()
    sink = {
        "type": "zmq_sink",
        "address": address,
        "socket": sink_socket,
        "wire": get_wire_format(tags),
    }
    with start_graph(
        tmp_path, describe_file_source(write_sigmf(tmp_path / "in", SAMPLES, captures)), sink
    ) as job:
        received_tags = gnuradio(
            receive=source_socket,
            address=address,
            tags=tags,
            count=len(SAMPLES),
            path=tmp_path / "x",
        )
        job.finish()
    assert_array_equal(np.fromfile(tmp_path / "x", np.complex64), SAMPLES)
    expected = [
        [offset, key, value]
        for offset, frequency, seconds in [(0, 1e8, START_SECONDS), (5000, 2e8, START_SECONDS + 5)]
        for key, value in [("rx_freq", frequency), ("rx_rate", 1000), ("rx_time", [seconds, 0.25])]
    ]
    assert sorted(received_tags) == (expected if tags else [])


def test_gnuradio_selects_channel_by_key(gnuradio, tmp_path):
    address = create_tcp_address()
    channelizer = {"type": "channelizer", "channels": 4, "oversample": 1, "taps": [1]}
    sink = {"type": "zmq_sink", "address": address, "wire": "gnuradio-tags"}
    with start_graph(
        tmp_path, describe_file_source(write_sigmf(tmp_path / "in", SAMPLES)), channelizer, sink
    ) as job:
        received_tags = gnuradio(
            receive="sub",
            address=address,
            tags=True,
            key="ch/250/",
            count=5000,
            path=tmp_path / "x",
        )
        job.finish()
    assert_array_equal(np.fromfile(tmp_path / "x", np.complex64), SAMPLES[::4])
    assert [0, "rx_freq", 250] in received_tags


def receive_from_gnuradio(gnuradio, directory, sockets, tags, status=0, key="", **params):
    address = create_tcp_address()
    SAMPLES.tofile(directory / "x")
    radio_tags = [
        [0, "rx_rate", 1e6],
        [0, "rx_freq", 1e8],
        [0, "rx_time", [START_SECONDS, 0.5]],
        [10_000, "rx_time", [START_SECONDS, 0.515]],  # after an overflow
        [12_345, "rx_freq", 2 * 10**8],
    ]
    gnuradio(
        send=sockets[0],
        address=address,
        tags=tags,
        key=key,
        path=directory / "x",
        radio_tags=radio_tags,
    )
    params = {"socket": sockets[1], "format": "cf32"} | params
    with start_graph(
        directory,
        {"type": "zmq_source", "address": address} | params,
        describe_recording_sink(directory),
    ) as job:
        gnuradio(start=True)
        return job.finish(status)


@pytest.mark.parametrize("sockets", SOCKET_PAIRS)
def test_source_receives_from_gnuradio(gnuradio, tmp_path, sockets):
    receive_from_gnuradio(
        gnuradio, tmp_path, sockets, False, wire="gnuradio", rate=1e6, count=len(SAMPLES)
    )
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES)


@pytest.mark.parametrize(
    "sockets, key", [*((pair, "") for pair in SOCKET_PAIRS), (SOCKET_PAIRS[0], "8 bytes!")]
)
def test_source_applies_gnuradio_tags(gnuradio, tmp_path, sockets, key):
    job = receive_from_gnuradio(
        gnuradio, tmp_path, sockets, True, key=key, wire=get_wire_format(True), count=25_000
    )
    captures, samples = read_recording(tmp_path)
    assert_array_equal(samples, SAMPLES)
    assert job.stats["samples_lost"] == 5000
    assert get_capture_starts(captures) == [(0, 0), (10_000, 15_000), (12_345, 17_345)]
    assert [(c["rate"], c["frequency"]) for c in captures] == [(1e6, 1e8), (1e6, 1e8), (1e6, 2e8)]
    assert [get_capture_time_ns(c) - START_SECONDS * 10**9 for c in captures] == [
        500_000_000,
        515_000_000,
        517_345_000,
    ]


@pytest.mark.parametrize(
    "tags, params, status",
    [
        (True, {"wire": "gnuradio", "rate": 1e6}, 1),
        (False, {"wire": "gnuradio-tags"}, 2),
        (True, {"wire": "bandsaw"}, 2),
    ],
)
def test_wire_mismatch_error_names_correct_format(gnuradio, tmp_path, tags, params, status):
    job = receive_from_gnuradio(gnuradio, tmp_path, SOCKET_PAIRS[1], tags, status, **params)
    assert any(
        "`wire`" in line and line.endswith(" " + get_wire_format(tags))
        for line in job.stderr_text.splitlines()
    )
    assert sum(path.stat().st_size for path in tmp_path.glob("out.sigmf-data")) == 0
