"""--control, ctl and --on-demand, over real sockets."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import threading

import numpy as np
import pytest

import references
from cases.tuner import tune
from conftest import BUILD
from harness import assert_close, create_rng, generate_noise, generate_taps
from processes import (
    TIMEOUT,
    create_tcp_address,
    find_free_port,
    get_capture_starts,
    read_recording,
    start_command,
    start_graph,
    wait_until,
)
from recording_files import (
    build_core_fields,
    describe_file_source,
    generate_components,
    get_error_message,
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

INPUT = generate_noise(create_rng("control"), 1_500_000).astype(np.complex64)
TAPS = generate_taps(create_rng("control"), 80)
PIPE_SOURCE = ["-", "--format", "cf32", "--rate", "1M", "--freq", "100M", "--lossless"]


def assert_contains(message, *expected_parts):
    assert all(part in message for part in expected_parts), message


class Pipeline:
    """A running `bandsaw channelize`, with its input pipe, a subscriber and a control client."""

    def __init__(self, job, control, listener):
        self.job, self.control, self.listener = job, control, listener
        self.fed_count, self.messages = 0, {}

    def send_request(self, command, name=None, value=None):
        fields = {"command": command, "name": name, "value": value}
        self.control.send_json({key: item for key, item in fields.items() if item is not None})
        return self.control.recv_json()

    def set_param(self, name, value):
        reply = self.send_request("set", name, value)
        assert reply["ok"], reply
        return reply["sample"]

    def get_param(self, name):
        reply = self.send_request("get", name)
        assert reply["ok"], reply
        return reply["value"]

    def assert_set_fails(self, name, value, *expected_parts):
        reply = self.send_request("set", name, value)
        assert reply["ok"] is False
        assert_contains(reply["error"], *expected_parts)

    def feed_samples(self, count):
        self.job.process.stdin.write(INPUT[self.fed_count : self.fed_count + count].tobytes())
        self.job.process.stdin.flush()
        self.fed_count += count

    def receive_message(self):
        topic, header, data = receive_message(self.listener, np.uint8)
        samples = data.view({"cf32_le": np.complex64, "rf32_le": np.float32}[header["datatype"]])
        self.messages.setdefault(topic, []).append((header, samples))
        return topic, header

    def feed_until_topic(self, topic):
        """Feed samples until a message on `topic` shows that a change has reached the sink."""
        while topic not in self.messages:
            assert self.fed_count < len(INPUT)
            self.feed_samples(30_000)
            while self.listener.poll(30):
                self.receive_message()

    def finish_stream(self, count=60_000):
        """Feed `count` more samples and end the stream. Return the entire input."""
        self.feed_samples(count)
        self.job.process.stdin.close()
        self.job.finish()
        while self.listener.poll(200):
            self.receive_message()
        return INPUT[: self.fed_count].astype(complex)

    def get_topic_samples(self, topic):
        """Return the start position and the samples of a topic without gaps."""
        start = self.messages[topic][0][0]["sample_start"]
        chunks = [
            (h | {"sample_start": h["sample_start"] - start}, y)
            for h, y in self.messages[topic]
            if len(y)
        ]
        return start, concatenate_samples(chunks)


@contextlib.contextmanager
def start_pipeline(directory, *flags, topics=("",), source_flags=PIPE_SOURCE, rcvhwm=0):
    output_address, control = create_tcp_address(), create_tcp_address()
    arguments = ["channelize", *source_flags, "--out", output_address, "--control", control, *flags]
    with (
        start_command(directory, *arguments, stdin=subprocess.PIPE) as job,
        open_subscriber(output_address, *topics, rcvhwm=rcvhwm) as listener,
        open_peer(zmq.REQ, control) as control_socket,
    ):
        yield Pipeline(job, control_socket, listener)


def assert_topic_matches(pipeline, topic, expected, start=0, end=None):
    first, samples = pipeline.get_topic_samples(topic)
    assert first == start
    assert_close(samples, expected[start:end])


def test_select_change_does_not_affect_retained_channels(tmp_path, device):
    TAPS.tofile(tmp_path / "taps.f32")
    flags = [
        "--channels",
        10,
        "--taps",
        "taps.f32",
        "--select",
        "99.9M,100.2M",
        "--max-channels",
        3,
    ]
    with start_pipeline(tmp_path, *flags, "--device", device) as pipeline:
        pipeline.feed_until_topic("ch/99900000/")
        (tmp_path / "taps.f32").unlink()
        first = pipeline.set_param("channelizer.select", ["100M", "100.2M", 100.4e6])
        pipeline.feed_until_topic("ch/100400000/")
        second = pipeline.set_param("channelizer.select", "100.2M..100.3M")
        x = pipeline.finish_stream()
    y = references.channelize(x, TAPS, 10, 5)
    assert_topic_matches(pipeline, "ch/100200000/", y[:, 7])
    assert_topic_matches(pipeline, "ch/99900000/", y[:, 4], 0, first)
    assert_topic_matches(pipeline, "ch/100000000/", y[:, 5], first, second)
    assert_topic_matches(pipeline, "ch/100400000/", y[:, 9], first, second)
    assert_topic_matches(pipeline, "ch/100300000/", y[:, 8], second)
    assert len(pipeline.messages) == 5
    assert all(messages[-1][0]["end"] for messages in pipeline.messages.values())


@pytest.mark.parametrize("mode", ["am", "fm"])
def test_new_channel_has_no_state_from_previous_channel(tmp_path, device, mode):
    flags = ["--spacing", "20k", "--demod", mode, "--device", device, "--select"]
    with start_pipeline(tmp_path, *flags, "100.1M") as pipeline:
        pipeline.feed_until_topic("ch/100100000/")
        pipeline.set_param("channelizer.select", "99.8M")
        x = pipeline.finish_stream()
    with start_pipeline(tmp_path, *flags, "99.8M") as reference:
        reference.finish_stream(len(x))
    [(header, _), *_] = pipeline.messages["ch/99800000/"]
    actual, expected = (
        np.concatenate([y for _, y in instance.messages["ch/99800000/"]])
        for instance in (pipeline, reference)
    )
    assert_close(actual, expected[header["sample_start"] :], 1e-5)


def test_tuner_accepts_new_channel_list(tmp_path, device):
    flags = ["--tune", "100.1M:50k,99.7M:100k", "--device", device]
    with start_pipeline(tmp_path, *flags) as pipeline:
        pipeline.feed_until_topic("ch/99700000/")
        pipeline.assert_set_fails("channelizer.tune", "100M:1k", "channelizer", "50k")
        pipeline.assert_set_fails("channelizer.tune", "101M:50k", "channelizer", "101M")
        position = pipeline.set_param("channelizer.tune", "99.7M:100k,100.123456M:60k")
        x = pipeline.finish_stream()
    y = tune(x, 1e6, [(1e5, 5e4), (-3e5, 1e5), (123456, 6e4)], 2e5)
    assert_topic_matches(pipeline, "ch/100100000/", y[:, 0], 0, position)
    assert_topic_matches(pipeline, "ch/99700000/", y[:, 1])
    assert_topic_matches(pipeline, "ch/100123456/", y[:, 2], position)


def test_channels_with_same_centre_keep_columns_and_topics(tmp_path):
    narrow, wide, other = "100.1M:50k", "100.1M:80k", "99.7M:50k"
    with start_pipeline(tmp_path, "--tune", f"{narrow},{other}", "--max-channels", 3) as pipeline:
        pipeline.feed_until_topic("ch/99700000/")
        added = pipeline.set_param("channelizer.tune", [wide, other, narrow])
        pipeline.feed_until_topic("ch/100100000_2/")
        removed = pipeline.set_param("channelizer.tune", [wide, other])
        x = pipeline.finish_stream()
    y = tune(x, 1e6, [(1e5, 5e4), (-3e5, 5e4), (1e5, 8e4)], 1e5)
    assert_topic_matches(pipeline, "ch/100100000/", y[:, 0], 0, removed)
    assert_topic_matches(pipeline, "ch/99700000/", y[:, 1])
    assert_topic_matches(pipeline, "ch/100100000_2/", y[:, 2], added)


def test_subscriptions_start_and_stop_channels(tmp_path, device):
    first, second, third = (f"ch/{hertz}/" for hertz in (100_012_345, 99_600_000, 100_400_001))
    flags = ["--on-demand", "50k", "--max-channels", 2, "--device", device]
    with start_pipeline(tmp_path, *flags, topics=[first, "ch/5/", "ch/"]) as pipeline:
        pipeline.job.wait_for_log_message("ch/5/")
        pipeline.job.wait_for_log_message("ch/99525000/")  # the lowest valid topic
        pipeline.listener.unsubscribe("ch/")
        pipeline.feed_until_topic(first)
        pipeline.listener.subscribe(second)
        pipeline.listener.subscribe(third)
        pipeline.feed_until_topic(second)
        pipeline.job.wait_for_log_message(third)  # pending, since max_channels is 2
        pipeline.listener.unsubscribe(second)
        pipeline.feed_until_topic(third)
        pipeline.assert_set_fails("channelizer.tune", "100M", "tune", "subscri")
        assert pipeline.get_param("channelizer.tune") == "100.012345M,100.400001M"
        x = pipeline.finish_stream()
    y = tune(x, 1e6, [(12345, 5e4), (-4e5, 5e4), (400_001, 5e4)], 1e5)
    assert_topic_matches(pipeline, first, y[:, 0])
    start, samples = pipeline.get_topic_samples(second)
    assert_close(samples, y[start : start + len(samples), 1])
    assert_topic_matches(pipeline, third, y[:, 2], pipeline.get_topic_samples(third)[0])


def test_control_responds_while_on_demand_waits_for_subscriber(run, tmp_path):
    port = find_free_port()
    flags = ["--on-demand", "10k", "--out", create_tcp_address(), "--control", port]
    with start_command(tmp_path, "channelize", *PIPE_SOURCE, *flags, stdin=subprocess.PIPE) as job:
        job.wait_for_log_message("waiting for 1 subscriber")
        assert json.loads(run("ctl", port, "stats").stdout)["samples_in"] == 0
        run("ctl", port, "stop")
        job.finish()


@pytest.mark.parametrize("sample_count", [0, 1000, 300_000])
def test_file_input_waits_for_subscriptions_and_ends_all_topics(tmp_path, device, sample_count):
    INPUT[:sample_count].tofile(tmp_path / "in.cf32")
    output_address, topic, unserved = create_tcp_address(), "ch/100012345/", "ch/5/"
    flags = ["--rate", "1M", "--freq", "100M", "--on-demand", "50k", "--device", device]
    with start_command(tmp_path, "channelize", "in.cf32", *flags, "--out", output_address) as job:
        job.wait_for_log_message("waiting for 1 subscriber")
        with open_subscriber(output_address, topic, unserved) as listener:
            messages = receive_until_end(listener, 2)
            job.finish()
    assert [len(samples) for _, samples in messages[unserved]] == [0]
    y = tune(INPUT[:sample_count].astype(complex), 1e6, [(12345, 5e4)], 1e5)
    assert_close(concatenate_samples(messages[topic]), y[:, 0] if sample_count else INPUT[:0])


@pytest.mark.parametrize(
    "flags, expected_parts",
    [
        (["--on-demand", "10k"], ["tcp://"]),
        (["--on-demand", "10k", "--out", "channels/"], ["dynamic channel"]),
        (["--on-demand", "10k", "--out", "ipc://a", "--socket", "push"], ["socket"]),
        (["--on-demand", "10k", "--out", "ipc://a", "--out", "ipc://b"], ["one", "sink"]),
        (["--on-demand", "2M", "--out", "ipc://a"], ["--on-demand", "1M"]),
        (["--on-demand", "10k", "--tune", "100M:10k"], ["--on-demand", "--tune"]),
        (["--channels", 8, "--max-channels", 2], ["8", "2"]),
        (["--channels", 8, "--control", "nowhere"], ["--control", "nowhere"]),
    ],
)
def test_invalid_flags_are_rejected_at_startup(run, tmp_path, flags, expected_parts):
    assert_contains(
        get_error_message(run, "channelize", *PIPE_SOURCE, *flags, input=""), *expected_parts
    )
    assert not list(tmp_path.iterdir())


@contextlib.contextmanager
def start_rtl_tcp_server():
    """Send zeros at about 250 kS/s, and record the received commands."""
    commands = []

    def serve_client(listener):
        with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
            connection.sendall(b"RTL0" + bytes(8))
            connection.settimeout(0.004)
            while True:
                connection.send(b"\x80" * 2000)
                with contextlib.suppress(TimeoutError):
                    if command := connection.recv(5):
                        commands.append(struct.unpack(">Bi", command))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        threading.Thread(target=serve_client, args=[listener], daemon=True).start()
        address = f"rtl_tcp://127.0.0.1:{listener.getsockname()[1]}"
        yield [address, "--rate", "250k", "--freq", "100M"], commands


def wait_for_topic(pipeline, expected_topic):
    for _ in range(10_000):
        topic, header = pipeline.receive_message()
        if topic == expected_topic:
            return header
    raise AssertionError(f"no message on {expected_topic} in 10000 messages")


def test_retune_updates_radio_topics_and_captures(tmp_path):
    flags = ["--channels", 5, "--decimation", 5, "--select", "100.05M", "--out", "out.sigmf-meta"]
    with (
        start_rtl_tcp_server() as (source_flags, commands),
        start_pipeline(tmp_path, *flags, source_flags=source_flags) as pipeline,
    ):
        wait_for_topic(pipeline, "ch/100050000/")
        pipeline.assert_set_fails("input.freq", "5G", "input", "4.29G")
        position = pipeline.set_param("input.freq", "433.92M")
        header = wait_for_topic(pipeline, "ch/433970000/")
        pipeline.set_param("input.gain", 19.7)
        wait_until(lambda: commands[2:] == [(1, 433_920_000), (3, 1), (4, 197)])
        assert pipeline.get_param("input.freq") == 433_920_000
        assert pipeline.send_request("stop") == {"ok": True}
        pipeline.job.finish()
    assert (header["frequency"], header["sample_start"]) == (433.97e6, -(-position // 5))
    captures, _ = read_recording(tmp_path)
    assert [capture["frequency"] for capture in captures] == [100.05e6, 433.97e6]
    assert get_capture_starts(captures)[1][1] == header["sample_start"]


def test_select_uses_retuned_frequencies(tmp_path):
    flags = ["--channels", 5, "--select", "100.05M"]
    with (
        start_rtl_tcp_server() as (source_flags, _),
        start_pipeline(tmp_path, *flags, source_flags=source_flags) as pipeline,
    ):
        pipeline.set_param("input.freq", "200M")
        pipeline.set_param("channelizer.taps", [0.5, 0.5])
        wait_for_topic(pipeline, "ch/200050000/")
        pipeline.assert_set_fails("channelizer.select", "100M", "199.9M", "200.1M")
        pipeline.set_param("channelizer.select", "199.9M")
        wait_for_topic(pipeline, "ch/199900000/")


@pytest.mark.parametrize("pacing_flags", [[], ["--realtime"]])
def test_select_uses_frequency_of_current_capture(tmp_path, pacing_flags):
    frequencies = {0: 100e6, 1000: 200e6, 10**9: 300e6}
    captures = [
        build_core_fields(sample_start=position, frequency=hertz)
        for position, hertz in frequencies.items()
    ]
    path = write_sigmf(tmp_path / "in", b"", captures, datatype="ci8", sample_rate=1e6)
    os.truncate(path.with_suffix(".sigmf-data"), 2 * 10**9 + 2)
    flags = ["--channels", 10, "--select", "100M", *pacing_flags]
    with start_pipeline(tmp_path, *flags, source_flags=[path], rcvhwm=1) as pipeline:
        wait_for_topic(pipeline, "ch/200000000/")
        pipeline.set_param("channelizer.select", "200.1M")
        wait_for_topic(pipeline, "ch/200100000/")


def test_subscription_keeps_frequency_across_retunes(tmp_path):
    near, far = "ch/100020000/", "ch/100200000/"
    with (
        start_rtl_tcp_server() as (source_flags, _),
        start_pipeline(
            tmp_path, "--on-demand", "10k", topics=[near, far], source_flags=source_flags
        ) as pipeline,
    ):
        wait_for_topic(pipeline, near)
        assert far not in pipeline.messages
        pipeline.set_param("input.freq", "100.1M")
        wait_for_topic(pipeline, far)
        wait_for_topic(pipeline, near)


def test_on_demand_is_lossless_for_recording_with_retunes(tmp_path, device):
    centres = {0: 100e6, 200_000: 100.1e6, 200_001: 100.2e6, 400_000: 100.05e6}
    captures = [
        build_core_fields(sample_start=position, frequency=hertz)
        for position, hertz in centres.items()
    ]
    path = write_sigmf(tmp_path / "in", INPUT[:600_000], captures, sample_rate=1e6)
    output_address, persistent, transient = create_tcp_address(), "ch/100020000/", "ch/100600000/"
    flags = ["--on-demand", "50k", "--device", device, "--out", output_address]
    with (
        start_command(tmp_path, "channelize", path, *flags) as job,
        open_subscriber(output_address, persistent, transient) as listener,
    ):
        messages = receive_until_end(listener, 2)
        job.finish()
    channels = [(offset, 5e4) for offset in (2e4, -1.8e5, -3e4, 4e5)]
    y = tune(INPUT[:600_000].astype(complex), 1e6, channels, 1e5)
    # `transient` is in the band only between two retunes, which apply from the start of an FFT.
    first = messages[transient][0][0]["sample_start"]
    samples = np.concatenate([samples for _, samples in messages[transient]])
    second = first + len(samples)
    assert 19_000 < first <= 20_000 and 39_000 < second <= 40_000
    assert_close(samples, y[first:second, 3])
    assert_close(
        concatenate_samples(messages[persistent]),
        np.r_[y[:first, 0], y[first:second, 1], y[second:, 2]],
    )


def test_soapy_source_applies_or_rejects_change(tmp_path, monkeypatch):
    modules = BUILD / "tests" / "fixtures" / "soapy" / "modules"
    if not modules.exists():
        pytest.skip("built without SoapySDR")
    monkeypatch.setenv("SOAPY_SDR_ROOT", str(tmp_path))
    monkeypatch.setenv("SOAPY_SDR_PLUGIN_PATH", str(modules))
    generate_components("ci16_le", 1000).tofile(tmp_path / "samples")
    source_flags = ["soapy:driver=scripted,samples=samples,log=log,script=r30000000"]
    with start_pipeline(
        tmp_path, "--channels", 4, "--select", "100M", source_flags=source_flags
    ) as pipeline:
        pipeline.assert_set_fails("input.freq", "1M", "24M", "1.7G")
        pipeline.assert_set_fails("input.gain", 60, "0 to 50")
        pipeline.set_param("input.gain", "12.5 dB")
        position = pipeline.set_param("input.freq", "145M")
        assert wait_for_topic(pipeline, "ch/145000000/")["sample_start"] >= position // 2
    assert "gain 12.5" in (tmp_path / "log").read_text()


def test_ctl_get_set_stats_and_stop(run, tmp_path):
    port = find_free_port()
    flags = ["--channels", 4, "--squelch", -50, "--control", port, "--out", "x.cf32"]
    with start_command(tmp_path, "channelize", *PIPE_SOURCE, *flags, stdin=subprocess.PIPE) as job:
        assert run("ctl", port, "get", "squelch.threshold").stdout == "-50\n"
        assert run("ctl", port, "set", "squelch.threshold", "-42.5").stdout == "from sample 0\n"
        lines = [line.split() for line in run("ctl", port, "get").stdout.splitlines()]
        assert ["*", "squelch.threshold", "-42.5"] in lines
        assert ["channelizer.channels", "4"] in lines
        assert json.loads(run("ctl", port, "stats").stdout)["samples_in"] == 0
        for request, expected_parts in [
            (["set", "squelch.threshold", "999"], ["threshold", "999", "300"]),
            (["set", "output.path", "y.cf32"], ["output", "path"]),
            (["get", "squelch.colour"], ["squelch.colour"]),
            (["set", "squelch.threshold"], ["BLOCK.PARAM VALUE"]),
        ]:
            assert_contains(get_error_message(run, "ctl", port, *request), *expected_parts)
        assert run("ctl", port, "stop").stdout == ""
        job.finish()
    error = run("ctl", port, "stats", "--timeout", 0.2, status=1).stderr
    assert_contains(error, f":{port}", "--timeout", "0.2 s")


def test_get_evaluates_time_units_and_ratios(run, tmp_path):
    port = find_free_port()
    blocks = [
        describe_file_source("-", format="cf32", rate="1M"),
        {"type": "channelizer", "channels": "64/2", "oversample": "32/27"},
        {"type": "squelch", "threshold": -50, "hang": "250ms"},
        {"type": "null_sink"},
    ]
    with start_graph(tmp_path, *blocks, flags=["--control", port], stdin=subprocess.PIPE):
        assert_contains(
            get_error_message(run, "ctl", port, "set", "b2.hang", "1s"), "hang"
        )  # not live
        run("ctl", port, "set", "b2.threshold", "-85/2")
        values = json.loads(run("ctl", port, "get", "--json").stdout)["values"]
    assert values["b1.channels"] == 32
    assert values["b1.oversample"] == pytest.approx(32 / 27, rel=1e-14)
    assert values["b2.hang"] == 0.25
    assert values["b2.threshold"] == -42.5


def test_get_replaces_invalid_utf8(tmp_path):
    with start_pipeline(
        tmp_path, "--channels", 4, "--out", os.fsdecode(b"a\xffb.cf32")
    ) as pipeline:
        assert "a\ufffdb.cf32" in pipeline.send_request("get")["values"].values()


@pytest.mark.parametrize(
    "request_frames",
    [
        [b""],
        [b"\xff\xfe"],
        [b"[]", b"more"],
        [b'{"command": "reboot"}'],
        [b'{"command": "set", "name": "channelizer"}'],
        [b'{"command": "set", "name": "channelizer.select", "value": {"a": 1}}'],
        [b'{"command": "set", "name": "channelizer.select", "value": []}'],
        [b'{"command": "stop", "when": "later"}'],
        [json.dumps({"command": "set", "name": "x" + "é" * 300 + ".a", "value": 1}).encode()],
    ],
)
def test_invalid_request_returns_error_and_changes_nothing(tmp_path, request_frames):
    with start_pipeline(tmp_path, "--channels", 4) as pipeline:
        pipeline.control.send_multipart(request_frames)
        reply = pipeline.control.recv_json()
        assert reply["ok"] is False and "memory" not in reply["error"]
        assert pipeline.send_request("get", "channelizer.select") == {"ok": True, "value": None}


def test_curve_keys_reject_unauthorised_clients(run, tmp_path):
    for name in "server", "client", "other":
        public, secret = zmq.curve_keypair()
        (tmp_path / f"{name}.public").write_bytes(public)
        (tmp_path / f"{name}.secret").write_bytes(secret)
        (tmp_path / f"{name}.secret").chmod(0o600)
    port = find_free_port()
    keys = ["--control-key", "server.secret", "--control-peer-keys", "client.public"]
    flags = ["--channels", 4, "--control", port, *keys]
    with start_command(tmp_path, "channelize", *PIPE_SOURCE, *flags, stdin=subprocess.PIPE) as job:
        key_flags = ["--peer-keys", "server.public", "--key"]
        assert (
            run("ctl", port, "get", "input.rate", *key_flags, "client.secret").stdout == "1000000\n"
        )
        run("ctl", port, "stop", "--timeout", 0.5, status=1)
        run("ctl", port, "stop", "--timeout", 0.5, *key_flags, "other.secret", status=1)
        assert job.process.poll() is None


def test_request_without_handshake_is_ignored(run, tmp_path):
    """ZMTP 1.0 has no handshake, so a crafted HTTP request could be parsed as a message."""
    port = find_free_port()
    flags = ["--channels", 4, "--control", port]
    with start_command(tmp_path, "channelize", *PIPE_SOURCE, *flags, stdin=subprocess.PIPE):
        run("ctl", port, "stats")
        request = b'{"command":"stop"}'
        with socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
            connection.sendall(b"\x01\x00" + b"\x01\x01" + bytes([len(request) + 1, 0]) + request)
            with contextlib.suppress(ConnectionError):
                while reply := connection.recv(100):
                    assert b"ok" not in reply
        run("ctl", port, "stats")
