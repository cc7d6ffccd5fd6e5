"""The monitor's HTTP server, over loopback."""

import contextlib
import errno
import itertools
import json
import os
import socket
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from monitor_client import (
    AM_HZ,
    BURST_HZ,
    BURST_SECONDS,
    BURST_START,
    CENTRE,
    FM_HZ,
    RATE,
    TONE_DB,
    TONE_HZ,
    generate_band,
    play_band,
    requires_monitor,
    start_monitor,
)
from processes import create_tcp_address, find_free_port, wait_until
from recording_files import (
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    generate_noise,
    get_error_message,
    write_flowgraph,
    write_sigmf,
)

pytestmark = requires_monitor
NULL_SINK = {"type": "null_sink"}
ENDLESS_TONE = {"type": "signal_source", "signal": "tone", "rate": "100M", "freq": "1G"}


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    with play_band(tmp_path_factory.mktemp("monitor")) as client:
        yield client


def find_peak(spectrum):
    index = np.argmax(spectrum["db"])
    return spectrum["frequencies"][index], spectrum["db"][index]


# Spectra ------------------------------------------------------------------------------------------


@pytest.mark.parametrize("size", [256, 2048, 32768])
def test_spectrum_matches_reference(monitor, size):
    spectrum = next(monitor.read_spectra(size))
    window = np.hanning(size + 1)[:-1]
    rows = np.resize(generate_band(), (8, size)) * window / window.sum()
    expected = 10 * np.log10(np.mean(np.abs(np.fft.fftshift(np.fft.fft(rows), 1)) ** 2, 0))
    assert_array_equal(spectrum["frequencies"], CENTRE + (np.arange(size) / size - 0.5) * RATE)
    assert np.argmax(spectrum["db"]) == np.argmax(expected)
    assert spectrum["db"].max() == pytest.approx(expected.max(), abs=0.05)
    assert not spectrum["snapshot"]


def test_burst_is_reported_with_time_and_frequency(monitor):
    signals = {}
    for message in monitor.read_messages(512):
        assert message.get("seconds", 0) < 600
        if message["type"] == "signal" and abs(message["frequency"] - BURST_HZ) < 400:
            signal = signals[message["id"]] = signals.get(message["id"], {}) | message
            if "end" in signal and len(signals) > 1:  # the first may be truncated
                break
    assert signal["start"] % 1 == pytest.approx(BURST_START, abs=0.01)
    assert signal["end"] - signal["start"] == pytest.approx(BURST_SECONDS, abs=0.01)


@pytest.mark.parametrize("format", ["cu8", "cs16", "cf32", "s16"])
def test_unthrottled_stream_is_shown_in_snapshots(tmp_path, device, format):
    graph = write_flowgraph(
        tmp_path, ENDLESS_TONE | {"format": format, "device": device}, NULL_SINK
    )
    with start_monitor(tmp_path, "run", graph) as monitor:
        for spectrum in itertools.islice(monitor.read_spectra(), 3):
            frequency, level = find_peak(spectrum)
            assert spectrum["snapshot"]
            assert frequency == 1e9 + 100e6 / 8
            assert level == pytest.approx(-12.04 if format[0] == "c" else -18.06, abs=0.1)
        error = monitor.get_text("/audio?frequency=1G&mode=fm", 409)
        assert all(part in error for part in ["100M", "max_rate", "20M"])
    assert monitor.job.stats["downloads"] == monitor.job.stats["uploads"] == 0
    assert {block["device"][:3] for block in monitor.job.stats["blocks"]} == {device[:3]}


def test_tap_and_column_select_the_channel(tmp_path, device):
    tone = ENDLESS_TONE | {"offset": 25e6 + 50e6 / 16}
    graph = write_flowgraph(tmp_path, tone, {"type": "channelizer", "channels": 4}, NULL_SINK)
    flags = ["--monitor-tap", "b1", "--monitor-column", 3, "--device", device]
    with start_monitor(tmp_path, "run", graph, *flags) as monitor:
        frequency, level = find_peak(next(monitor.read_spectra()))
    assert frequency == 1e9 + tone["offset"]
    assert level == pytest.approx(-12.04, abs=0.15)
    assert monitor.job.stats["downloads"] == 0


def test_timestamps_follow_time_labels(tmp_path):
    hours = np.datetime64("2024-05-01T00:00:00") + np.arange(80) * np.timedelta64(1, "h")
    captures = [
        build_core_fields(sample_start=i * RATE // 4, datetime=f"{hours[i]}Z") for i in range(80)
    ]
    x = np.tile(generate_band(), 20)
    path = write_sigmf(tmp_path / "x", x, captures, sample_rate=RATE)
    with start_monitor(tmp_path, "channelize", path, "--channels", 4, "--realtime") as monitor:
        for spectrum in itertools.islice(monitor.read_spectra(), 25):
            hour = np.datetime64(spectrum["time"][:13])
            assert hour == hours[int(spectrum["seconds"] * 4)]


def test_spectra_follow_retunes_and_gaps(tmp_path):
    captures = [
        build_core_fields(
            sample_start=i * RATE // 4, global_index=i * RATE // 2, frequency=CENTRE + i * 1e6
        )
        for i in range(80)
    ]
    x = np.tile(generate_band(), 20)
    path = write_sigmf(tmp_path / "x", x, captures, sample_rate=RATE)
    with start_monitor(tmp_path, "channelize", path, "--channels", 4, "--realtime") as monitor:
        seen_captures = set()
        for spectrum in monitor.read_spectra():
            capture, offset_seconds = divmod(spectrum["seconds"], 0.5)
            assert offset_seconds < 0.25
            assert find_peak(spectrum)[0] == pytest.approx(TONE_HZ + capture * 1e6, abs=RATE / 2048)
            assert find_peak(spectrum)[1] > TONE_DB - 1.5
            seen_captures.add(capture)
            if len(seen_captures) == 3:
                break
        status = monitor.get_json("/status")
    assert len(seen_captures) == 3
    assert status["band"]["centre"] >= CENTRE + 2e6
    assert status["samples_lost"] >= RATE // 2


def test_non_finite_samples_do_not_affect_later_spectra(tmp_path):
    x = generate_band()
    x[[1000, RATE // 2]] = np.nan, np.inf
    with play_band(tmp_path, samples=x) as monitor:
        levels = [
            find_peak(spectrum)[1] for spectrum in itertools.islice(monitor.read_spectra(), 30)
        ]
    assert np.median(levels) == pytest.approx(TONE_DB, abs=1.5)


def test_channel_list_matches_channelizer(monitor):
    assert monitor.get_json("/channels") == [[CENTRE + 12500 * k, 12500] for k in range(-8, 8)]


def test_channel_list_follows_live_change(run, tmp_path):
    output_address, control = create_tcp_address(), create_tcp_address()
    flags = ["--tune", "145M:10k,145.05M:25k", "--max-channels", 3, "--demod", "lsb"]
    flags += ["--out", output_address, "--subscribers", 0, "--control", control]
    with play_band(tmp_path, *flags) as monitor:
        assert monitor.get_json("/status")["band"]["mode"] == "lsb"
        assert monitor.get_json("/channels") == [[145e6, 10e3], [145.05e6, 25e3]]
        run("ctl", control, "set", "channelizer.tune", "145.05M:25k,144.95M:12k,145.02M:10k")
        channels = sorted(monitor.get_json("/channels"))
    assert channels == [[144.95e6, 12e3], [145.02e6, 10e3], [145.05e6, 25e3]]


def test_channel_list_follows_subscriptions(tmp_path):
    zmq_peers = pytest.importorskip("zmq_peers")
    output_address = create_tcp_address()
    with play_band(
        tmp_path, "--on-demand", "10k", "--out", output_address, "--subscribers", 0
    ) as monitor:
        assert monitor.get_json("/channels") == []
        with zmq_peers.open_subscriber(output_address, f"ch/{TONE_HZ}/"):
            wait_until(lambda: monitor.get_json("/channels") == [[TONE_HZ, 10e3]])
        wait_until(lambda: monitor.get_json("/channels") == [])


# Audio --------------------------------------------------------------------------------------------


def read_audio(monitor, query):
    with monitor.send_request(f"/audio?{query}") as response:
        assert response.status == 200, response.read()
        return np.frombuffer(response.read(2 * 14400), np.int16)[-4800:] / 32768


@pytest.mark.parametrize(
    ("query", "tone_hz"),
    [
        (f"frequency={FM_HZ}&mode=fm", 1000),
        (f"frequency={AM_HZ}&mode=am", 600),
        (f"frequency={TONE_HZ - 800}&mode=usb", 800),
        (f"frequency={TONE_HZ + 1500}&mode=lsb", 1500),
    ],
)
def test_audio_contains_demodulated_tone(monitor, query, tone_hz):
    audio = read_audio(monitor, query)
    power = np.abs(np.fft.rfft(audio - audio.mean())) ** 2
    assert power[tone_hz // 10] > 0.99 * power.sum()
    assert 0.1 < audio.std() < 0.6


def test_squelch_mutes_idle_channel(monitor):
    assert read_audio(monitor, f"frequency={CENTRE}&mode=fm").any()
    assert not read_audio(monitor, f"frequency={CENTRE}&mode=fm&squelch=-40").any()


@pytest.mark.parametrize(
    ("path", "expected_parts"),
    [
        ("/audio?mode=fm", ["frequency=HZ"]),
        ("/audio?frequency=145M&mode=dmr", ["mode", "dmr", "fm|wfm|am|usb|lsb"]),
        ("/audio?frequency=145M&mode=%FF", ["mode", "\ufffd"]),
        ("/audio?frequency=high&mode=fm", ["frequency", "high"]),
        ("/audio?frequency=145M&mode=fm&bandwidth=1", ["bandwidth 1", "1k", "500k"]),
        ("/audio?frequency=145M&mode=fm&squelch=" + "9" * 99, ["squelch"]),
        ("/audio?frequency=146M&mode=fm", ["tuner", "146M"]),
        ("/band?size=1000", ["size", "1000", "256", "32768"]),
        ("/band?size=1M", ["size", "1M", "256", "32768"]),
    ],
)
def test_invalid_query_returns_400_with_parameter_and_value(monitor, path, expected_parts):
    error = monitor.get_text(path, 400)
    assert all(part in error for part in expected_parts), error


# Access control -----------------------------------------------------------------------------------

PATHS = [
    "/",
    "/main.js",
    "/status",
    "/channels",
    "/metrics",
    "/band",
    "/audio?frequency=145M&mode=am",
]


@pytest.mark.parametrize("path", PATHS)
def test_foreign_host_and_origin_are_rejected(monitor, path):
    for host in ["localhost:1", "LOCALHOST", "127.0.0.1", f"[::1]:{monitor.port}"]:
        assert monitor.get_status_code(path, "HEAD", Host=host, Origin=f"http://{host}") == 200
    for host in ["site.example", "localhost.site.example", "127.0.0.1.example", "192.0.2.1", ""]:
        assert monitor.get_status_code(path, Host=host) == 403
    for origin in [
        "http://site.example",
        "null",
        "http://127.0.0.1:1",
        monitor.url[:-1] + ".example",
    ]:
        assert monitor.get_status_code(path, Origin=origin) == 403
    assert monitor.get_status_code(path, **{"Sec-Fetch-Site": "cross-site"}) == (
        200 if path == "/" else 403
    )


def test_server_is_read_only_and_serves_no_files(monitor):
    for method in ["POST", "PUT", "DELETE", "OPTIONS"]:
        assert monitor.get_status_code("/status", method) == 405
    assert monitor.get_status_code("/band.cf32") == 404
    with monitor.send_request("/") as response:
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_server_binds_one_loopback_address(monitor):
    with socket.socket() as other_socket:
        other_socket.bind(("127.0.0.2", monitor.port))  # fails if the monitor binds all addresses
        assert monitor.get_status_code("/") == 200


# Metrics ------------------------------------------------------------------------------------------


def test_prometheus_parses_metrics(tmp_path):
    parser = pytest.importorskip("prometheus_client.parser")
    name = 'a"b\\c{é}'
    clipping_source = ENDLESS_TONE | {"amplitude": 2, "format": "cs8"}
    graph = {
        "blocks": {name: clipping_source, "monitor": NULL_SINK},
        "connect": [f"{name} -> monitor"],
    }
    (tmp_path / "g.yaml").write_text(json.dumps(graph))
    with start_monitor(tmp_path, "run", "g.yaml", "--device", "cpu") as monitor:
        wait_until(lambda: monitor.get_json("/status")["samples_in"])
        earlier_count = monitor.get_json("/status")["samples_in"]
        families = {
            f.name: f for f in parser.text_string_to_metric_families(monitor.get_text("/metrics"))
        }
    samples = families["bandsaw_samples_in"]
    assert samples.type == "counter"
    assert earlier_count <= samples.samples[0].value <= monitor.job.stats["samples_in"]
    assert families["bandsaw_samples_lost"].samples[0].value == 0
    rates = {s.labels["block"]: s.value for s in families["bandsaw_block_rate_hertz"].samples}
    assert rates == {name: 100e6, "monitor": 100e6, "monitor2": 100e6}
    (clipped,) = families["bandsaw_block_events"].samples
    assert (clipped.labels["block"], clipped.labels["event"]) == (name, "clipped")
    assert clipped.value > 0


# Slow clients -------------------------------------------------------------------------------------


def connect_stalled_client(monitor, request):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    client.connect(("127.0.0.1", monitor.port))
    client.sendall(request.encode())
    return client


def test_stalled_clients_do_not_block_or_alter_stream(tmp_path):
    """The clients request megabytes per second and read nothing."""
    x = generate_noise(1 << 19)
    graph = write_flowgraph(
        tmp_path,
        describe_file_source("-", format="cf32", rate="8M", realtime=True),
        describe_file_sink("out.cf32"),
    )
    request = "GET /band?size=32768 HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with (
        start_monitor(tmp_path, "run", graph, stdin=subprocess.PIPE) as monitor,
        contextlib.ExitStack() as clients,
    ):
        for request_text in [request] * 8 + ["", "GET / HT"]:
            clients.enter_context(connect_stalled_client(monitor, request_text))
        monitor.job.process.communicate(x.tobytes() * 8, timeout=30)
    assert_array_equal(np.fromfile(tmp_path / "out.cf32", np.complex64), np.tile(x, 8))


def test_session_count_is_limited_and_disconnect_frees_slot(tmp_path):
    with play_band(tmp_path) as monitor:
        responses = [monitor.send_request("/band") for _ in range(8)]
        assert [response.status for response in responses] == [200] * 8
        assert "8" in monitor.get_text("/band", 503)
        assert monitor.get_status_code("/metrics") == 200
        responses.pop().close()
        wait_until(lambda: monitor.get_status_code("/band", "HEAD") == 200)


# The command --------------------------------------------------------------------------------------


def test_scan_supports_monitor(tmp_path):
    np.tile(generate_band(), 20).tofile(tmp_path / "x_145M_200k.cf32")
    arguments = ["scan", "x_145M_200k.cf32", "--realtime", "--threshold", 30, "--out", "signals/"]
    with start_monitor(tmp_path, *arguments, stdout=subprocess.DEVNULL) as monitor:
        assert monitor.get_json("/channels") == []
        signals = (message for message in monitor.read_messages(512) if message["type"] == "signal")
        assert any(abs(signal["frequency"] - TONE_HZ) < 200 for signal in signals)


def test_invalid_options_are_rejected_before_output_is_created(run, tmp_path):
    generate_noise(100).tofile(tmp_path / "x_1M_1k.cf32")
    command = ["channelize", "x_1M_1k.cf32", "--channels", 2, "--out", "out.cf32"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        used_port = listener.getsockname()[1]
        error = get_error_message(run, *command, "--monitor", used_port)
    assert f":{used_port}" in error and os.strerror(errno.EADDRINUSE) in error
    port = find_free_port()
    for flags, expected_parts in [
        (["--monitor", 70000], ["--monitor", "70000"]),
        (["--monitor", f"[::1]:{port}"], ["--monitor", "::1", "IPv4"]),
        (["--monitor", port, "--monitor-tap", "radio"], ["--monitor-tap", "radio"]),
        (["--monitor", port, "--monitor-column", 1], ["--monitor-column is 1", "0 to 0"]),
        (["--monitor-column", 1], ["--monitor-column", "--monitor PORT"]),
    ]:
        error = get_error_message(run, *command, *flags)
        assert all(part in error for part in expected_parts), error
    assert not (tmp_path / "out.cf32").exists()


def test_monitor_adds_no_gpu_transfer_and_preserves_fusion(run, tmp_path, cuda_back_end):
    blocks = [ENDLESS_TONE, {"type": "fft"}, {"type": "ifft"}, NULL_SINK]
    graph_yaml = run(
        "run", write_flowgraph(tmp_path, *blocks), "--monitor", 8080, "--print-graph"
    ).stdout
    plan = json.loads(run("plan", "-", "--capability", "9.0", "--json", input=graph_yaml).stdout)
    assert plan["uploads"] == plan["downloads"] == 0
    assert [node["name"] for node in plan["nodes"]] == ["b0", "b1+b2", "b3", "monitor"]
