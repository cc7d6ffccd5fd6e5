"""How zmq_source handles valid, missing and malformed messages, and dry runs."""

import contextlib
import json
import select
import socket

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from processes import (
    create_tcp_address,
    describe_recording_sink,
    get_capture_starts,
    get_capture_time_ns,
    read_recording,
    start_graph,
    wait_until,
)
from recording_files import (
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    generate_noise,
    get_error_message,
    write_flowgraph,
    write_sigmf,
)
from zmq_peers import encode_message, open_publisher

SAMPLES = generate_noise(30_000)
START_TIME_NS = 1714564800 * 10**9


def describe_zmq_source(address, **params):
    return {"type": "zmq_source", "address": address} | params


@contextlib.contextmanager
def run_with_messages(directory, messages, **params):
    address = create_tcp_address()
    with (
        open_publisher(address) as pub,
        start_graph(
            directory, describe_zmq_source(address, **params), describe_recording_sink(directory)
        ) as job,
    ):
        pub.recv()
        for frames in messages:
            pub.send_multipart(frames)
        job.publisher = pub
        yield job


@pytest.mark.parametrize("wire", ["bandsaw", "gnuradio", "gnuradio-tags"])
@pytest.mark.parametrize("sockets", ["pub sub", "push pull", "rep req"])
def test_round_trip_from_sink_to_source(tmp_path, sockets, wire):
    samples, address = generate_noise(400_000), create_tcp_address()
    captures = [
        build_core_fields(
            sample_start=0, global_index=0, frequency=1e8, datetime="2024-05-01T12:00:00Z"
        ),
        build_core_fields(
            sample_start=900, global_index=1000, frequency=1e8, datetime="2024-05-01T12:00:01Z"
        ),
        build_core_fields(
            sample_start=5000, global_index=5100, frequency=2e8, datetime="2024-05-01T13:00:00Z"
        ),
    ]
    sender, receiver = sockets.split()
    sender_sink = {"type": "zmq_sink", "address": address, "socket": sender, "wire": wire}
    params = {} if wire == "bandsaw" else {"format": "cf32", "count": len(samples) + 100}
    params |= {"rate": 1000} if wire == "gnuradio" else {}
    with (
        start_graph(
            tmp_path,
            describe_file_source(write_sigmf(tmp_path / "in", samples, captures)),
            sender_sink,
        ) as sender_job,
        start_graph(
            tmp_path,
            describe_zmq_source(address, socket=receiver, wire=wire, **params),
            describe_recording_sink(tmp_path),
        ) as receiver_job,
    ):
        receiver_job.finish()
        sender_job.finish()
    received_captures, received = read_recording(tmp_path)
    if wire == "gnuradio":
        assert_array_equal(received, np.insert(samples, 900, np.zeros(100)))
        return
    assert_array_equal(received, samples)
    assert get_capture_starts(received_captures) == [(0, 0), (900, 1000), (5000, 5100)]
    assert [capture["frequency"] for capture in received_captures] == [1e8, 1e8, 2e8]
    assert [get_capture_time_ns(capture) - START_TIME_NS for capture in received_captures] == [
        0,
        10**9,
        3600 * 10**9,
    ]


def test_unsplit_frames_retain_frequencies_with_curve(run, tmp_path):
    auth, address = pytest.importorskip("zmq.auth"), create_tcp_address()
    server, client = (auth.create_certificates(tmp_path, name) for name in "ab")
    upstream = (
        describe_file_source(write_sigmf(tmp_path / "in", SAMPLES), freq=1e6),
        {"type": "channelizer", "channels": 4},
    )
    sender_sink = {
        "type": "zmq_sink",
        "address": address,
        "split": False,
        "key": server[1],
        "peer_keys": client[0],
    }
    with start_graph(tmp_path, *upstream, sender_sink) as sender_job:
        run(
            "run",
            write_flowgraph(
                tmp_path,
                describe_zmq_source(address, key=client[1], peer_keys=server[0]),
                describe_file_sink("remote/"),
            ),
        )
        sender_job.finish()
    run("run", write_flowgraph(tmp_path, *upstream, describe_file_sink("local/")))
    local, remote = (
        {path.name: path.read_bytes() for path in (tmp_path / side).glob("*-data")}
        for side in ("local", "remote")
    )
    assert len(local) == 4 and local == remote


@pytest.mark.parametrize("has_key", [False, True])
def test_failed_handshake_error_names_key_parameters(run, tmp_path, has_key):
    auth, address = pytest.importorskip("zmq.auth"), create_tcp_address()
    server, client, untrusted = (auth.create_certificates(tmp_path, name) for name in "abc")
    sender_sink = {"type": "zmq_sink", "address": address, "key": server[1], "peer_keys": client[0]}
    keys = {"key": untrusted[1], "peer_keys": server[0]} if has_key else {}
    with start_graph(
        tmp_path, describe_file_source(write_sigmf(tmp_path / "in", SAMPLES)), sender_sink
    ) as sender_job:
        sender_job.wait_for_log_message("waiting")
        graph = write_flowgraph(
            tmp_path,
            describe_zmq_source(address, timeout=1.5, **keys),
            describe_file_sink("remote/"),
        )
        assert "peer_keys" in run("run", graph, status=2).stderr


def test_missed_messages_become_gap(tmp_path):
    first_index = 2**53 + 1
    messages = [
        encode_message(SAMPLES[:10_000], first_index, time_ns=START_TIME_NS),
        encode_message(
            SAMPLES[15_000:25_000],
            first_index + 15_000,
            time_ns=START_TIME_NS + 15_000_000,
            end=True,
        ),
    ]
    with run_with_messages(tmp_path, messages) as job:
        assert job.finish().stats["samples_lost"] == 5000
    captures, samples = read_recording(tmp_path)
    assert get_capture_starts(captures) == [(0, 0), (10_000, 15_000)]
    assert get_capture_time_ns(captures[1]) == START_TIME_NS + 15_000_000
    assert_array_equal(samples, np.r_[SAMPLES[:10_000], SAMPLES[15_000:25_000]])


def test_closed_squelch_outputs_zeros_without_loss(tmp_path):
    with run_with_messages(
        tmp_path,
        [
            encode_message(SAMPLES[:9], 0, gated=True),
            encode_message(SAMPLES[:9], 99, gated=True, end=True),
        ],
    ) as job:
        assert job.finish().stats["samples_lost"] == 0
    assert_array_equal(read_recording(tmp_path)[1], np.r_[SAMPLES[:9], np.zeros(90), SAMPLES[:9]])


def test_sender_restart_causes_estimated_gap(tmp_path):
    with run_with_messages(
        tmp_path,
        [encode_message(SAMPLES[:100], 500), encode_message(SAMPLES[100:200], 0, end=True)],
    ) as job:
        assert job.finish().stats["gaps_estimated"] == job.get_counter("restarts") == 1
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:200])


def test_malformed_messages_are_counted_and_skipped(tmp_path):
    topic, header, _ = encode_message(b"", 100)
    malformed = [
        [bytes(803)],
        encode_message(bytes(803), 100),
        encode_message(SAMPLES[:8], -1),
        encode_message(SAMPLES[:8], 100, v=2),
        encode_message(SAMPLES[:8], 100, datatype="\x1b[2J"),
        encode_message(SAMPLES[:8], 100, sample_rate=0),
        encode_message(SAMPLES[:8], "100"),
        [topic, header[:-1], bytes(8)],
        [topic, b"[" * 100_000, bytes(8)],
        encode_message(SAMPLES[:8], 100, other=[0] * 1_100_000),
        [topic, header],
        [topic, header, bytes(8), bytes(8)],
    ]
    incompatible = [
        encode_message(SAMPLES[:8], 100, datatype="ci16_le"),
        encode_message(SAMPLES[:8], 100, channels=2),
    ]
    valid = (
        [encode_message(SAMPLES[:100], 0)],
        [encode_message(SAMPLES[100:200], 100, time_ns=None, end=True)],
    )
    with run_with_messages(
        tmp_path, malformed + valid[0] + malformed + incompatible + valid[1]
    ) as job:
        assert job.finish().get_counter("malformed_messages") == 2 * len(malformed) + 2
        assert "803 bytes" in job.stderr_text
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:200])


def test_headerless_message_with_partial_sample_is_skipped(tmp_path):
    messages = [[SAMPLES[:100]], [bytes(803)], [b""], [SAMPLES[100:200]]]
    with run_with_messages(
        tmp_path, messages, wire="gnuradio", format="cf32", rate=1e6, count=200
    ) as job:
        assert job.finish().get_counter("malformed_messages") == 1
        assert "803 bytes" in job.stderr_text
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:200])


def test_source_reconnects_after_oversized_message(tmp_path):
    with run_with_messages(
        tmp_path, [encode_message(SAMPLES[:100], 0), encode_message(bytes(65 << 20), 100)]
    ) as job:
        job.wait_for_log_message("64 MiB")
        while job.publisher.recv() != b"\1":
            pass
        job.publisher.send_multipart(encode_message(SAMPLES[:100], 300, end=True))
        assert job.finish().stats["samples_lost"] == 200


def test_topic_is_not_matched_by_prefix(tmp_path):
    messages = [[b"ch10", SAMPLES[100:200]], [b"ch1", SAMPLES[:100]]] * 2
    with run_with_messages(
        tmp_path, messages, wire="gnuradio", format="cf32", rate=1e6, count=200, topic="ch1"
    ) as job:
        job.finish()
    assert_array_equal(read_recording(tmp_path)[1], np.tile(SAMPLES[:100], 2))


def test_channel_selects_topic_by_frequency(tmp_path):
    messages = [
        encode_message(SAMPLES[100:200], 0, "ch/5/", end=True),
        encode_message(SAMPLES[:100], 0, end=True),
    ]
    with run_with_messages(tmp_path, messages, channel="100M") as job:
        job.finish()
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:100])


def test_several_topics_require_selection(tmp_path):
    with run_with_messages(
        tmp_path, [encode_message(SAMPLES[:9], 0, "ch/\x1b[2J/", topics=4)]
    ) as job:
        assert "several topics, such as ch/?[2J/" in job.finish(2).stderr_text
    assert not (tmp_path / "out.sigmf-meta").exists()
    with run_with_messages(
        tmp_path, [encode_message(SAMPLES[:9], 0), encode_message(SAMPLES[:9], 0, "ch/5/")]
    ) as job:
        assert "several topics" in job.finish(1).stderr_text


def test_sample_rate_change_fails_run(tmp_path):
    with run_with_messages(
        tmp_path, [encode_message(SAMPLES[:9], 0), encode_message(SAMPLES[:9], 9, sample_rate=2e6)]
    ) as job:
        assert "from 1M to 2M" in job.finish(1).stderr_text


def test_disconnection_of_lossless_sender_fails_run(tmp_path):
    with run_with_messages(tmp_path, [encode_message(SAMPLES[:9], 0, lossless=True)]) as job:
        # The sink creates its file after the source has received the first message.
        wait_until((tmp_path / "out.sigmf-data").exists)
        job.publisher.close(linger=1000)
        assert "before the end" in job.finish(1).stderr_text
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:9])


def test_aborted_stream_fails_run(tmp_path):
    with run_with_messages(
        tmp_path, [encode_message(SAMPLES[:9], 0, end=True, aborted=True)]
    ) as job:
        assert "before the end" in job.finish(1).stderr_text
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:9])


def test_error_names_parameters_that_sender_does_not_supply(run, tmp_path):
    address = create_tcp_address()
    with open_publisher(address):
        for params, expected in [
            ({"wire": "gnuradio", "rate": 1}, "`format`"),
            ({"wire": "gnuradio", "format": "cf32"}, "`rate`"),
            ({"timeout": 0.1}, "`timeout`"),
            ({"timeout": 1, "channel": "7M"}, "ch/7000000/"),
        ]:
            graph = write_flowgraph(
                tmp_path, describe_zmq_source(address, **params), describe_recording_sink(tmp_path)
            )
            assert expected in get_error_message(run, "run", graph)


def test_stop_interrupts_wait_for_first_message(tmp_path):
    with run_with_messages(tmp_path, [], timeout=1000) as job:
        job.wait_for_log_message("waiting for the first message")
        job.process.terminate()
        assert job.process.wait(10) != 0


def get_planned_stream(run, directory, block):
    graph = write_flowgraph(directory, block, {"type": "null_sink"})
    edge = json.loads(run("plan", graph, "--json").stdout)["edges"][0]
    return edge["format"], edge["rate"], edge["width"]


@pytest.mark.parametrize("bind", [False, True])
@pytest.mark.parametrize("wire", ["bandsaw", "gnuradio", "gnuradio-tags"])
def test_plan_with_format_and_rate_opens_no_socket(run, tmp_path, wire, bind):
    params = {"wire": wire, "bind": bind, "format": "cs16", "rate": 2e6, "channels": 3}
    with socket.create_server(("127.0.0.1", 0)) as listener:  # makes a bind fail
        block = describe_zmq_source(listener.getsockname()[1], **params)
        assert get_planned_stream(run, tmp_path, block) == ("cs16", 2e6, 3)
        assert not select.select([listener], [], [], 0)[0]


def test_plan_without_message_uses_channel_as_frequency(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        block = describe_zmq_source(
            listener.getsockname()[1], format="cf32", rate=1e6, channel="100M"
        )
        tuner = {"type": "tuner", "tune": "100.1M:10k"}
        run("plan", write_flowgraph(tmp_path, block, tuner, {"type": "null_sink"}))


def test_plan_infers_stream_from_running_sender(run, tmp_path):
    address = create_tcp_address()
    generator = {"type": "signal_source", "samples": 10**12, "rate": 250e3}
    sender_sink = {"type": "zmq_sink", "address": address, "format": "cs16"}
    with start_graph(tmp_path, generator, sender_sink) as sender_job:
        sender_job.wait_for_log_message(address)
        assert get_planned_stream(run, tmp_path, describe_zmq_source(address)) == ("cs16", 250e3, 1)


def test_plan_without_message_times_out_early_and_names_parameters(run, tmp_path):
    address = create_tcp_address()
    graph = write_flowgraph(tmp_path, describe_zmq_source(address), {"type": "null_sink"})
    with open_publisher(address):
        error = run("plan", graph, status=2, timeout=30).stderr.splitlines()[-1]  # a run waits 60 s
    assert address in error and "`format`" in error and "`rate`" in error
