"""Checks the mocks of the USB libraries, and radio_drivers.py, with third-party clients only."""

import socket
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from radio_drivers import (
    SERIALS,
    ZERO_FILL,
    attach_radios,
    decode_counter,
    find_gaps,
    find_program,
)

SYSTEM_PYTHON = "/usr/bin/python3"
SOAPY_CLIENT = Path(__file__).parents[1] / "fixtures" / "usb_mocks" / "soapy_client.py"


def run_program(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, timeout=60)


def convert_cu8(data):
    return ((np.frombuffer(data, np.uint8).astype(np.float32) - 127.5) / 127.5).view(np.complex64)


def record_rtl_sdr(*arguments):
    return convert_cu8(run_program(find_program("rtl_sdr"), *arguments, "-").stdout)


def record_soapy(directory, arguments, stream_format, sample_count, rate=2.5e6):
    if not any(Path("/usr/lib/python3/dist-packages").glob("SoapySDR.py")):
        pytest.skip("python3-soapysdr is not installed")
    path = directory / "samples.cf32"
    settings = [stream_format, rate, 433e6, sample_count]
    result = run_program(SYSTEM_PYTHON, SOAPY_CLIENT, arguments, *settings, path)
    assert result.returncode == 0, result.stderr.decode()
    return np.fromfile(path, np.complex64)


def test_rtl_sdr_gets_rounded_settings_and_real_time_samples(tmp_path):
    with attach_radios(tmp_path, "rtlsdr", crystal_ppm=100) as radios:
        start_ns = time.time_ns()
        samples = record_rtl_sdr("-f", "100M", "-s", "1000000", "-g", "20", "-n", "200000")
        decoded = radios.decode(samples)
    start = radios.wait_for_event("start")
    assert np.array_equal(decoded.index, start.index + np.arange(200000))
    assert np.all(decoded.frequency == 100e6)
    assert start_ns < start.time_ns < radios.get_sample_time_ns(decoded.index[-1]) < time.time_ns()
    settings = radios.get_settings()
    assert settings["rate"] == pytest.approx(1000000.026491, abs=1e-6)
    assert settings["gain"] == 19.7
    assert start.clock_rate == pytest.approx(settings["rate"] * 1.0001, abs=1e-3)


def test_faults_lose_the_logged_samples(tmp_path):
    faults = "drop@0.05+0.01,burst@0.1+0.1,stall@0.25+0.05,unplug@0.4"
    with attach_radios(tmp_path, "rtlsdr", faults=faults) as radios:
        index = radios.decode(record_rtl_sdr("-s", "2400000", "-b", "16384")).index
        assert len(record_rtl_sdr("-n", "1000")) == 0
    assert find_gaps(index) == [(120000, 24000), (576000, 120000)]
    assert [event.value for event in radios.read_log("drop", "stall")] == [24000, 120000]
    assert 0 < radios.wait_for_event("unplug").index - index[-1] <= 8192


def test_a_replugged_device_keeps_its_index_and_loses_its_settings(tmp_path):
    with attach_radios(tmp_path, "rtlsdr", faults="unplug@0.1+0.1") as radios:
        record_rtl_sdr("-g", "20")
        time.sleep(0.1)
        index = radios.decode(record_rtl_sdr("-n", "1000")).index
    first, second = radios.read_log("start")
    assert index[0] - first.index == pytest.approx(
        (second.time_ns - first.time_ns) * 2.048e-3, rel=0.1
    )
    assert radios.get_settings(first.index)["gain"] == 19.7
    assert "gain" not in radios.get_settings()


def test_decoding_locates_gaps_inside_words(tmp_path):
    with attach_radios(tmp_path, "rtlsdr"):
        samples = record_rtl_sdr("-n", "4000")
    selection = np.r_[3:101, 714:1003, 2000:3001]
    expected = decode_counter(samples)[0][selection]
    selected = samples[selection]
    selected[500:520], expected[500:520] = 0, ZERO_FILL
    assert np.array_equal(decode_counter(selected)[0], expected)


def test_carriers_are_at_their_offsets_from_the_tuner(tmp_path):
    with attach_radios(tmp_path, "rtlsdr", carriers={99.7e6: 0.5, 102e6: 0.4}, crystal_ppm=50):
        samples = record_rtl_sdr("-f", "100M", "-s", "2400000", "-n", "240000")
    spectrum = np.abs(np.fft.fft(samples))
    peak = np.fft.fftfreq(len(samples), 1 / 2.4e6)[spectrum.argmax()]
    assert peak == pytest.approx(-305e3 / 1.00005, abs=10)
    assert np.var(samples) == pytest.approx(0.5**2 + 0.02**2, rel=0.02)


def test_rtl_tcp_retunes_at_the_logged_sample(tmp_path):
    with attach_radios(tmp_path, "rtlsdr") as radios:
        server = radios.start_rtl_tcp("-f", "100M")
        with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
            stream = connection.makefile("rb")
            assert stream.read(12) == struct.pack(">4sII", b"RTL0", 5, 29)
            data = stream.read(262144)
            connection.sendall(struct.pack(">BI", 1, 433_000_000))
            while radios.decode(convert_cu8(data[-64:])).frequency[-1] != 433e6:
                data += stream.read(262144)
    decoded = radios.decode(convert_cu8(data))
    retune = radios.read_log("frequency")[-1]
    assert find_gaps(decoded.index) == []
    assert np.array_equal(decoded.tuning == retune.tuning, decoded.index >= retune.index)


@pytest.mark.parametrize(
    ("driver", "stream_format", "lost_count"),
    [
        ("rtlsdr", "CF32", 25000),
        ("rtlsdr", "CS8", 25000),
        ("hackrf", "CF32", 25000),
        ("airspy", "CF32", 65536),
        ("airspy", "CS16", 65536),
    ],
)
def test_counter_survives_each_soapy_driver(tmp_path, driver, stream_format, lost_count):
    with attach_radios(tmp_path, driver, faults="drop@0.15+0.01") as radios:
        decoded = radios.decode(record_soapy(tmp_path, f"driver={driver}", stream_format, 500000))
    assert len(decoded.index) == 500000
    assert np.all(decoded.frequency == 433e6)
    assert [count for _, count in find_gaps(decoded.index)] == [lost_count]


@pytest.mark.parametrize("driver", SERIALS)
def test_soapy_drivers_close_an_unplugged_device(tmp_path, driver):
    with attach_radios(tmp_path, driver, faults="unplug@0.2") as radios:
        assert 0 < len(record_soapy(tmp_path, f"driver={driver}", "CF32", 1000000)) <= 500000
    assert [event.name for event in radios.read_log()[-3:]] == ["unplug", "stop", "close"]


@pytest.mark.parametrize("device_count", [0, 2])
def test_soapy_enumerates_the_attached_devices(tmp_path, device_count):
    with attach_radios(tmp_path, *SERIALS, device_count=device_count):
        output = run_program(find_program("SoapySDRUtil"), "--find").stdout.decode()
    serials = [line.split()[-1] for line in output.splitlines() if "serial =" in line]
    assert sorted(serials) == sorted(s for pair in SERIALS.values() for s in pair[:device_count])


def test_soapy_remote_loses_the_chosen_datagrams(tmp_path):
    with attach_radios(tmp_path, "rtlsdr") as radios:
        server = radios.start_soapy_server(dropped_datagrams=[(10, 3)])
        samples = record_soapy(tmp_path, server.device_arguments, "CF32", 50000)
        gaps = find_gaps(radios.decode(samples).index)
    # The server reads before the stream is activated, so SoapyRTLSDR's buffer reset can take effect
    # after the first datagram of 714 samples and discard the rest of the first transfer.
    assert [gap for gap in gaps if gap != (714, 131072 - 714)] == [(10 * 714, 3 * 714)]


def test_soapy_remote_discovery_is_disabled(tmp_path):
    with attach_radios(tmp_path, "rtlsdr") as radios:
        server = radios.start_soapy_server()
        descriptors = Path(f"/proc/{server.process.pid}/fd")
        result = run_program(find_program("SoapySDRUtil"), "--find")
        assert b"No devices found" in result.stdout + result.stderr
        sockets = [path for path in descriptors.iterdir() if "socket:" in str(path.readlink())]
        assert len(sockets) == 1  # The TCP listener.
