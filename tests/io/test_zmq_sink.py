"""The messages, back pressure, addresses and encryption of zmq_sink."""

import json
import os
import select
import socket
import subprocess
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from processes import create_tcp_address, find_free_port, start_command, start_graph, wait_until
from recording_files import (
    build_core_fields,
    describe_file_source,
    generate_noise,
    get_error_message,
    write_flowgraph,
    write_sigmf,
)
from zmq_peers import (
    concatenate_samples,
    open_peer,
    open_subscriber,
    receive_message,
    receive_until_end,
    zmq,
)

SAMPLES = generate_noise(200_000)
START_TIME, START_TIME_NS = "2024-05-01T12:00:00Z", 1714564800 * 10**9
ENDLESS_SOURCE = {"type": "signal_source", "samples": 10**12, "rate": 1e6}
PIPE_FLAGS = ["-", "--format", "cf32", "--rate", "1M"]
SMALL_BUFFERS = {"rcvhwm": 1, "rcvbuf": 1 << 17}


@pytest.fixture
def capture(tmp_path):
    first = build_core_fields(sample_start=0, frequency=100e6, datetime=START_TIME)
    return write_sigmf(tmp_path / "in", SAMPLES, [first], sample_rate=1e6)


@pytest.fixture
def address():
    return create_tcp_address()


def describe_zmq_sink(address, **params):
    return {"type": "zmq_sink", "address": address} | params


def wait_for_back_pressure(run, control_port):
    """Waits until the source stalls with a full ring, which SMALL_BUFFERS cannot absorb."""
    sample_counts = [0]

    def is_source_stalled():
        stats = json.loads(run("ctl", control_port, "stats").stdout)
        sample_counts.append(stats["samples_in"])
        return stats["blocks"][0]["fill"] > 0.75 and sample_counts[-1] == sample_counts[-2]

    wait_until(is_source_stalled)


def compute_reference_channel(index, taps, channels):
    mixed = SAMPLES * np.exp(-2j * np.pi * (index * np.arange(len(SAMPLES)) % channels) / channels)
    return signal.upfirdn(taps, mixed, down=channels // 2)


@pytest.mark.parametrize("channels", [8, 1000])
def test_each_channel_is_sent_completely_on_its_topic(tmp_path, capture, address, device, channels):
    taps = signal.firwin(2 * channels + 1, 1 / channels).astype(np.float32)
    taps.tofile(tmp_path / "taps.f32")
    flags = ["--channels", channels, "--taps", "taps.f32", "--device", device, "--out", address]
    with (
        start_command(tmp_path, "channelize", capture, *flags) as job,
        open_subscriber(address) as sub,
    ):
        topics = receive_until_end(sub, channels)
        job.finish()
    spacing = 10**6 // channels
    indices = range(-channels // 2, channels // 2)
    assert set(topics) == {f"ch/{10**8 + index * spacing}/" for index in indices}
    for index in (indices[0], -1, 0, 3, indices[-1]):
        messages = topics[f"ch/{10**8 + index * spacing}/"]
        assert_allclose(
            concatenate_samples(messages),
            compute_reference_channel(index, taps, channels),
            atol=2e-6,
        )
        assert [header["end"] for header, _ in messages] == [False] * (len(messages) - 1) + [True]
        for header, _ in messages:
            assert (header["v"], header["datatype"]) == (1, "cf32_le")
            assert header["sample_rate"] == 2 * spacing
            assert header["frequency"] == 1e8 + index * spacing
            input_position = header["sample_start"] * channels // 2 - channels
            assert header["time_ns"] == START_TIME_NS + 1000 * input_position


def test_start_waits_for_all_subscribers_and_late_subscriptions(tmp_path, capture, address):
    flags = ["--channels", 4, "--out", address, "--subscribers", 2]
    with start_command(tmp_path, "channelize", capture, *flags) as job:
        job.wait_for_log_message("waiting for 2 subscribers")
        with open_subscriber(address, "ch/100000000/") as first:
            assert not first.poll(400)
            with open_subscriber(address, "ch/100000000/", wait_for_handshake=True) as second:
                second.subscribe("ch/99750000/")
                first_topics, second_topics = receive_until_end(first), receive_until_end(second, 2)
        job.finish()
    assert_array_equal(
        concatenate_samples(first_topics["ch/100000000/"]),
        concatenate_samples(second_topics["ch/100000000/"]),
    )
    assert len(concatenate_samples(second_topics["ch/99750000/"])) > len(SAMPLES) // 2


def test_unmatched_subscription_logs_available_topics(tmp_path, capture, address):
    with start_command(tmp_path, "channelize", capture, "--channels", 4, "--out", address) as job:
        with open_subscriber(address, "ch/5/"):
            job.wait_for_log_message("ch/99500000/ to ch/100250000/")
        job.interrupt(1)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_slow_subscriber_receives_every_sample(run, tmp_path, address, transport):
    samples = generate_noise(5_000_000)
    address = address if transport == "tcp" else f"ipc://@bandsaw-test-{os.getpid()}"
    blocks = describe_file_source(write_sigmf(tmp_path / "in", samples)), describe_zmq_sink(address)
    control_port = find_free_port()
    with (
        start_graph(tmp_path, *blocks, flags=["--control", control_port]) as job,
        open_subscriber(address, **SMALL_BUFFERS) as sub,
    ):
        messages = [receive_message(sub)[1:]]
        wait_for_back_pressure(run, control_port)
        while not messages[-1][0]["end"]:
            messages.append(receive_message(sub)[1:])
            if messages[-1][0]["sample_start"] > len(samples) - 150_000:
                time.sleep(0.1)  # limits the read rate while the sink drains its queues
        job.finish()
    assert_array_equal(concatenate_samples(messages), samples)


def test_headers_report_gaps_and_retunes(tmp_path, address):
    captures = [
        build_core_fields(sample_start=0, global_index=0, frequency=1e8, datetime=START_TIME),
        build_core_fields(sample_start=10_000, global_index=15_000, frequency=1e8)
        | {"core:datetime": "2024-05-01T12:00:00.015Z", "bandsaw:gap_estimated": True},
        build_core_fields(sample_start=20_000, global_index=25_000, frequency=2e8),
    ]
    path = write_sigmf(tmp_path / "in", SAMPLES[:21_000], captures, sample_rate=1e6)
    with (
        start_graph(tmp_path, describe_file_source(path), describe_zmq_sink(address)) as job,
        open_subscriber(address) as sub,
    ):
        topics = receive_until_end(sub, 2)
        job.finish()
    before, after = topics["ch/100000000/"], topics["ch/200000000/"]
    assert [(header["sample_start"], len(samples)) for header, samples in before + after] == [
        (0, 10_000), (15_000, 10_000), (26_000, 0), (25_000, 1000), (26_000, 0),
    ]  # fmt: skip
    assert before[1][0]["time_ns"] == START_TIME_NS + 15_000_000
    assert before[1][0]["estimated"]
    assert_array_equal(np.concatenate([samples for _, samples in before + after]), SAMPLES[:21_000])


def test_unsplit_frames_in_integer_format(tmp_path, capture, address):
    channelizer = {"type": "channelizer", "channels": 4, "oversample": 1, "taps": [0.5]}
    blocks = (
        describe_file_source(capture),
        channelizer,
        describe_zmq_sink(address, split=False, format="cs16"),
    )
    with start_graph(tmp_path, *blocks) as job, open_subscriber(address) as sub:
        messages = receive_until_end(sub, dtype="(4,2)<i2")["frames/"]
        job.finish()
    header = messages[0][0]
    assert (header["datatype"], header["channels"]) == ("ci16_le", 4)
    assert header["frequencies"] == [99.5e6, 99.75e6, 100e6, 100.25e6]
    assert_allclose(concatenate_samples(messages)[:, 1, 0], SAMPLES[::4].real * 16384, atol=0.51)


def test_push_socket_connects_to_bound_peer(tmp_path, capture, address):
    blocks = describe_file_source(capture), describe_zmq_sink(address, socket="push", bind=False)
    with start_graph(tmp_path, *blocks) as job, open_peer(zmq.PULL, address, bind=True) as pull:
        assert_array_equal(concatenate_samples(receive_until_end(pull)["ch/100000000/"]), SAMPLES)
        job.finish()


def test_reply_does_not_exceed_requested_count(tmp_path, capture, address):
    blocks = describe_file_source(capture), describe_zmq_sink(address, socket="rep")
    with start_graph(tmp_path, *blocks) as job, open_peer(zmq.REQ, address) as req:
        messages = []
        while not messages or not messages[-1][0]["end"]:
            max_count = 5000 * (len(messages) % 3)
            req.send(max_count.to_bytes(4, "little"))
            messages.append(receive_message(req)[1:])
            assert len(messages[-1][1]) <= max_count
        job.finish()
    assert_array_equal(concatenate_samples(messages), SAMPLES)
    assert all(
        header["time_ns"] == START_TIME_NS + 1000 * header["sample_start"] for header, _ in messages
    )


def test_queued_replies_retain_their_frequencies(tmp_path, address):
    captures = [build_core_fields(sample_start=1000 * i, frequency=1e6 * i) for i in range(50)]
    path = write_sigmf(tmp_path / "in", SAMPLES[:50_000], captures, sample_rate=1e6)
    channelizer = {"type": "channelizer", "channels": 2, "decimation": 1, "taps": "1.0"}
    blocks = (
        describe_file_source(path),
        channelizer,
        describe_zmq_sink(address, socket="rep", split=False),
    )
    with start_graph(tmp_path, *blocks) as job, open_peer(zmq.REQ, address) as req:
        for i in range(100):
            req.send((500).to_bytes(4, "little"))
            assert receive_message(req)[1]["frequencies"] == [1e6 * (i // 2) - 5e5, 1e6 * (i // 2)]
        req.send(b"")
        assert receive_message(req)[1]["end"]
        job.finish()


def test_empty_stream_sends_end_message(tmp_path, address):
    blocks = (
        describe_file_source("-", format="cf32", rate=1000, pace="lossless"),
        describe_zmq_sink(address),
    )
    with start_graph(tmp_path, *blocks, stdin=subprocess.DEVNULL) as job:
        with open_subscriber(address) as sub:
            assert len(concatenate_samples(receive_until_end(sub)["ch/0/"])) == 0
        job.finish()


@pytest.mark.parametrize("socket_type", ["pub", "push", "rep"])
def test_stop_with_stalled_peer_fails(run, tmp_path, address, socket_type):
    peer_type = {"pub": zmq.SUB, "push": zmq.PULL, "rep": zmq.REQ}[socket_type]
    sink, control_port = describe_zmq_sink(address, socket=socket_type), find_free_port()
    with (
        start_graph(tmp_path, ENDLESS_SOURCE, sink, flags=["--control", control_port]) as job,
        open_peer(peer_type, address, [""] * (socket_type == "pub"), **SMALL_BUFFERS) as stalled,
    ):
        if socket_type == "rep":
            stalled.send(b"")
        receive_message(stalled)
        wait_for_back_pressure(run, control_port)
        assert "undelivered" in job.interrupt(1).stderr_text


def test_stop_without_subscriber_fails(tmp_path, address):
    with start_graph(tmp_path, ENDLESS_SOURCE, describe_zmq_sink(address)) as job:
        job.wait_for_log_message("waiting for 1 subscriber")
        assert "undelivered" in job.interrupt(1).stderr_text


def test_stop_with_active_subscriber_delivers_all_input(tmp_path, address):
    with start_graph(tmp_path, ENDLESS_SOURCE, describe_zmq_sink(address)) as job:
        with open_subscriber(address, rcvhwm=4) as sub:
            first = receive_message(sub)[1:]
            job.process.terminate()
            samples = concatenate_samples([first, *receive_until_end(sub)["ch/0/"]])
        assert job.finish().stats["samples_in"] == len(samples)


def test_lossless_stream_fails_when_last_subscriber_disconnects(tmp_path, address):
    with start_graph(tmp_path, ENDLESS_SOURCE, describe_zmq_sink(address)) as job:
        with open_subscriber(address) as sub:
            receive_message(sub)
        assert f"undelivered at {address}" in job.finish(1).stderr_text


def test_stalled_subscriber_blocks_neither_live_source_nor_other_subscriber(tmp_path, address):
    flags = ["--live", "--channels", 4, "--out", address]
    with (
        start_command(tmp_path, "channelize", *PIPE_FLAGS, *flags, stdin=subprocess.PIPE) as job,
        open_subscriber(address, rcvhwm=1) as stalled,
        open_subscriber(address, "ch/0/") as reader,
    ):
        written_count = 0
        # The poll timeouts limit the input rate, or the source would overrun while a peer connects.
        while not (stalled.poll(10) and reader.poll(10)):
            written_count += job.process.stdin.write(SAMPLES[:4096]) // 8
        header, samples = receive_message(reader)[1:]
        position = header["sample_start"] + len(samples)
        for _ in range(24):  # 77 MB for the stalled subscriber
            written_count += job.process.stdin.write(SAMPLES) // 8
            while 2 * position < written_count - 10_000:
                header, samples = receive_message(reader)[1:]
                assert header["sample_start"] == position
                position += len(samples)
        job.process.stdin.close()
        receive_until_end(reader)
        assert job.finish().stats["samples_lost"] == 0
        assert "missed the end" in job.stderr_text


def test_live_samples_are_flushed_and_idle_graph_does_not_poll(tmp_path, address):
    flags = ["--live", "--channels", 40, "--out", address]
    with (
        start_command(
            tmp_path, "channelize", *PIPE_FLAGS, *flags, stdin=subprocess.PIPE, bufsize=0
        ) as job,
        open_subscriber(address, "ch/0/") as sub,
    ):
        written_count = 0
        while not sub.poll(10):
            written_count += job.process.stdin.write(SAMPLES[:1000]) // 8
        received_position = 0
        while 20 * received_position < written_count - 2000:  # all but 2 ms
            header, samples = receive_message(sub)[1:]
            received_position = header["sample_start"] + len(samples)

        def is_idle():
            before = job.sum_status_field("voluntary_ctxt_switches")
            time.sleep(0.3)  # the measurement interval
            return (
                job.sum_status_field("voluntary_ctxt_switches") - before <= 3
            )  # the progress line

        wait_until(is_idle)
        job.interrupt()


def test_pipe_requires_explicit_pacing(run, address):
    line = get_error_message(
        run, "channelize", *PIPE_FLAGS, "--channels", 4, "--out", address, input=""
    )
    assert "--live" in line and "--lossless" in line


@pytest.mark.parametrize(
    "address_format", ["{}", ":{}", "tcp://:{}", "tcp://{}", "tcp://localhost:{}"]
)
def test_port_without_host_binds_loopback(tmp_path, capture, address_format):
    port = find_free_port()
    with start_graph(
        tmp_path, describe_file_source(capture), describe_zmq_sink(address_format.format(port))
    ) as job:
        job.wait_for_log_message(f"tcp://127.0.0.1:{port}")
        with open("/proc/net/tcp") as table:
            assert f"0100007F:{port:04X} 00000000:0000 0A" in table.read()


@pytest.mark.parametrize(
    "invalid_address",
    ["tcp://127.0.0.1", "tcp://127.0.0.1:70000", "tcp://127.0.0.1:x", "udp://:5", "ipc://"],
)
def test_invalid_address_is_rejected(run, tmp_path, capture, invalid_address):
    graph = write_flowgraph(
        tmp_path, describe_file_source(capture), describe_zmq_sink(invalid_address)
    )
    assert invalid_address in get_error_message(run, "run", graph)


def test_address_in_use_is_rejected_before_files_are_created(run, tmp_path, capture):
    (tmp_path / "existing").write_text("content")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as ipc:
        ipc.bind(str(tmp_path / "s"))
        ipc.listen()
        for occupied_address, expected in [
            (f"tcp://127.0.0.1:{tcp.getsockname()[1]}", "in use"),
            ("ipc://s", "in use"),
            ("ipc://existing", "not a socket"),
        ]:
            flags = ["--channels", 4, "--out", "out.cf32", "--out", occupied_address]
            assert expected in get_error_message(run, "channelize", capture, *flags)
    assert (tmp_path / "existing").read_text() == "content"
    assert not (tmp_path / "out.cf32").exists()


def test_plan_does_not_bind(run, tmp_path, capture):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for address in (f"tcp://127.0.0.1:{listener.getsockname()[1]}", "ipc://socket"):
            graph = write_flowgraph(
                tmp_path, describe_file_source(capture), describe_zmq_sink(address)
            )
            assert address in run("plan", graph).stdout
    assert not (tmp_path / "socket").exists()


def test_plan_does_not_connect(run, tmp_path, capture):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sink = describe_zmq_sink(listener.getsockname()[1], bind=False)
        run("plan", write_flowgraph(tmp_path, describe_file_source(capture), sink))
        assert not select.select([listener], [], [], 0)[0]


@pytest.mark.parametrize("length", [0, 64])
def test_invalid_topic_length_is_rejected(run, tmp_path, capture, address, length):
    graph = write_flowgraph(
        tmp_path, describe_file_source(capture), describe_zmq_sink(address, topic="t" * length)
    )
    assert "topic" in get_error_message(run, "run", graph)


def test_curve_accepts_only_listed_keys(tmp_path, capture, address):
    auth = pytest.importorskip("zmq.auth")
    server, trusted, untrusted = (auth.create_certificates(tmp_path, name) for name in "abc")

    def load_curve_options(files):
        public, secret = auth.load_certificate(files[1])
        server_key = auth.load_certificate(server[0])[0]
        return {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server_key}

    sink = describe_zmq_sink(address, key=server[1], peer_keys=trusted[0])
    with start_graph(tmp_path, describe_file_source(capture), sink) as job:
        with (
            open_subscriber(address) as unencrypted,
            open_subscriber(address, **load_curve_options(untrusted)) as unlisted,
        ):
            job.wait_for_log_message("handshake")
            assert not unencrypted.poll(400) and not unlisted.poll(0)
        with open_subscriber(address, **load_curve_options(trusted)) as sub:
            assert_array_equal(
                concatenate_samples(receive_until_end(sub)["ch/100000000/"]), SAMPLES
            )
        job.finish()


def test_incomplete_or_invalid_curve_keys_are_rejected(run, tmp_path, capture, address):
    public, secret = pytest.importorskip("zmq.auth").create_certificates(tmp_path, "a")
    for params, expected in [
        ({"key": secret}, "`peer_keys`"),
        ({"key": public, "peer_keys": public}, "secret-key"),
        ({"key": secret, "peer_keys": "absent"}, "cannot open absent"),
    ]:
        graph = write_flowgraph(
            tmp_path, describe_file_source(capture), describe_zmq_sink(address, **params)
        )
        assert expected in get_error_message(run, "run", graph)
