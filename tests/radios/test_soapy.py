"""soapy_source through the SoapySDR library, with the driver in tests/fixtures/soapy/."""

import json
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conftest import BUILD
from processes import (
    describe_recording_sink,
    get_capture_starts,
    get_capture_time_ns,
    read_recording,
    start_command,
    start_graph,
)
from recording_files import (
    generate_components,
    get_error_message,
    scale_components,
    write_flowgraph,
)

MODULE_DIRECTORY = BUILD / "tests" / "fixtures" / "soapy" / "modules"
pytestmark = pytest.mark.skipif(not MODULE_DIRECTORY.exists(), reason="built without SoapySDR")
COMPONENTS = generate_components("ci16_le", 30_000)
SAMPLES = scale_components(COMPONENTS).view(np.complex64)
START_TIME_NS = 1714564800 * 10**9


@pytest.fixture(autouse=True)
def load_only_scripted_driver(monkeypatch, tmp_path):
    """The installed drivers would search the USB bus and the network for radios."""
    monkeypatch.setenv("SOAPY_SDR_ROOT", str(tmp_path))
    monkeypatch.setenv("SOAPY_SDR_PLUGIN_PATH", str(MODULE_DIRECTORY))
    COMPONENTS.tofile(tmp_path / "samples")


def create_source(script, settings="", **params):
    args = f"driver=scripted,samples=samples,log=log,script={script}{settings}"
    return {"type": "soapy_source", "args": args} | params


def record_script(directory, *script, status=0, **params):
    with start_graph(
        directory, create_source(*script, **params), describe_recording_sink(directory)
    ) as job:
        return job.finish(status)


@pytest.mark.parametrize(
    "native_format, datatype, scale",
    [("CS8", "ci8", 128), ("CU8", "cu8", 128), ("CS16", "ci16_le", 32768),
     ("CS16", "ci16_le", 2048), ("CS16", "ci16_le", 32767), ("CS8", "ci8", 127),
     ("CF32", "cf32_le", 1), ("CS12", "cf32_le", 2048)],
)  # fmt: skip
def test_native_format_and_full_scale(tmp_path, native_format, datatype, scale):
    raw = generate_components(datatype, 5000)
    raw.tofile(tmp_path / "samples")
    record_script(tmp_path, "r5000", f",format={native_format},scale={scale}", count=5000)
    expected = raw if raw.dtype.kind == "f" else (raw - 128.0 * (native_format == "CU8")) / scale
    assert_allclose(read_recording(tmp_path)[1].view(np.float32), expected, rtol=2e-7)
    assert (
        f"format {'CF32' if native_format == 'CS12' else native_format}"
        in (tmp_path / "log").read_text()
    )


def test_settings_are_applied_and_actual_rate_is_recorded(tmp_path):
    flags = "--rate 2400.5k --freq 446.1M --gain 20 --antenna rx2 --bandwidth 200k --ppm -1.5"
    flags += " --count 1000 --channels 2 --select 446.1M --out out.sigmf-meta"
    with start_command(
        tmp_path, "channelize", "soapy:" + create_source("r1000")["args"], *flags.split()
    ) as job:
        assert "rate 2.4M instead of 2.4005M" in job.finish().stderr_text
    assert (tmp_path / "log").read_text().splitlines() == [
        "antenna RX2", "bandwidth 200000", "ppm -1.5", "agc 0", "gain 20",
        "format CS16", "activate", "deactivate", "close",
    ]  # fmt: skip
    [capture] = read_recording(tmp_path)[0]
    assert (capture["rate"], capture["frequency"]) == (2.4e6, 446.1e6)


@pytest.mark.parametrize("overflow_command", ["o/", ""])
@pytest.mark.parametrize("clock", [5, START_TIME_NS])
def test_overflow_with_timestamps_is_exact_gap(tmp_path, overflow_command, clock):
    launch_time_ns = time.time_ns()
    job = record_script(
        tmp_path, f"r10000/l5000/{overflow_command}r10000", f",clock={clock}", count=25_000
    )
    captures, samples = read_recording(tmp_path)
    assert [job.stats[key] for key in ("samples_lost", "gaps", "gaps_estimated")] == [5000, 1, 0]
    assert_array_equal(samples, np.r_[SAMPLES[:10_000], SAMPLES[15_000:25_000]])
    assert get_capture_starts(captures) == [(0, 0), (10_000, 15_000)]
    assert get_capture_time_ns(captures[1]) - get_capture_time_ns(captures[0]) == 15_000_000
    assert (
        get_capture_time_ns(captures[0]) == START_TIME_NS
        if clock == START_TIME_NS
        else get_capture_time_ns(captures[0]) > launch_time_ns - 10**8
    )


def test_overflow_is_gap_in_zmq_headers(tmp_path):
    from zmq_peers import open_subscriber, receive_until_end  # skips without ZeroMQ

    address = f"ipc://{tmp_path}/s"
    source = create_source(
        "l700000/r10000/l5000/o/r10000", f",clock={START_TIME_NS - 700_000_000}", count=25_000
    )
    with open_subscriber(address, bind=True) as subscription:
        sink = {"type": "zmq_sink", "address": address, "bind": False}
        with start_graph(tmp_path, source, sink) as job:
            messages = receive_until_end(subscription)["ch/100000000/"]
            job.finish()
    positions = np.concatenate(
        [header["sample_start"] + np.arange(len(samples)) for header, samples in messages]
    )
    assert_array_equal(positions, np.r_[:10_000, 15_000:25_000])
    assert all(
        header["time_ns"] == START_TIME_NS + 1000 * header["sample_start"] for header, _ in messages
    )


def test_overflow_without_timestamps_is_estimated_from_host_clock(tmp_path):
    stats = record_script(tmp_path, "r200000/l200000/o/r700000", count=1_000_000).stats
    assert stats["samples_lost"] == pytest.approx(200_000, abs=5000)
    assert stats["gaps_estimated"] == 1


def test_unreported_drops_of_a_pluto_are_counted(tmp_path):
    script = "r655360/" + "l32768/r65536/" * 10 + "r9000000"
    stats = record_script(tmp_path, script, ",model=PlutoSDR", rate="1M", duration=2.5).stats
    assert stats["samples_lost"] == pytest.approx(10 * 32768, abs=5000)
    assert read_recording(tmp_path)[0][0]["rate"] == 1e6


def test_stream_error_ends_run(tmp_path):
    assert "STREAM_ERROR" in record_script(tmp_path, "r1000/e", status=1).stderr_text
    assert_array_equal(read_recording(tmp_path)[1], SAMPLES[:1000])


@pytest.mark.parametrize(
    "settings, params, expected",
    [
        (",model=usrp2", {"gain": 25}, ["gain 25"]),
        (",model=SDRplay", {"gain": 48}, ["agc 0", "IFGR 20", "RFGR 0"]),
        (",model=SDRplay", {"gain": 30}, ["agc 0", "IFGR 38", "RFGR 0"]),
        (",model=SDRplay", {"gain": 0}, ["agc 0", "IFGR 59", "RFGR 9"]),
        (",calibrate=5M", {"gain": "auto"}, ["agc 1", "CALIBRATE 5000000"]),
    ],
)
def test_gain_follows_each_drivers_convention(tmp_path, settings, params, expected):
    assert (
        "instead of"
        not in record_script(tmp_path, "r1000", settings, count=1000, **params).stderr_text
    )
    assert (tmp_path / "log").read_text().splitlines()[:-4] == expected


@pytest.mark.parametrize(
    "model, rate, expected", [("usrp2", 2.4e6, 100e6 / 42), ("b200", 56e6, 56e6)]
)
def test_usrp_accepts_an_unlisted_rate(tmp_path, model, rate, expected):
    job = record_script(tmp_path, "r1000", f",model={model},spp=200", count=1000, rate=rate)
    assert read_recording(tmp_path)[0][0]["rate"] == pytest.approx(expected, rel=1e-12)
    assert "no setting 'spp'" in job.stderr_text


@pytest.mark.parametrize(
    "params, expected",
    [
        ({"args": "driver=absent"}, "no driver 'absent'"),
        ({"rate": "50M"}, "10k to 20M"),
        ({"freq": "1M"}, "24M to 1.7G"),
        ({"gain": 70}, "0 to 50"),
        ({"antenna": "TX"}, "RX1, RX2"),
        ({"receiver": 1}, "has 1"),
        (create_source("r1", ",CALIBRATE=1M"), "outside the range"),
        (create_source("r1", ",model=SDRplay", rate="1.5M"), "1M, 2M to 10.66M"),
        (create_source("r1", ",model=usrp2", rate="22M"), "125 values from 781.25k to 25M"),
        (create_source("r1", ",model=usrp2", gain="auto"), "no automatic gain"),
    ],
)
def test_invalid_parameter_is_rejected(run, tmp_path, params, expected):
    graph = write_flowgraph(
        tmp_path, create_source("r1") | params, describe_recording_sink(tmp_path)
    )
    assert expected in get_error_message(run, "run", graph)


def test_plan_with_rate_does_not_open_radio(run, tmp_path):
    source = create_source("r1", rate="2M", freq="100M")
    plan = run(
        "plan", write_flowgraph(tmp_path, source, describe_recording_sink(tmp_path)), "--json"
    ).stdout
    assert json.loads(plan)["edges"][0]["rate"] == 2e6
    assert not (tmp_path / "log").exists()
    assert "'x'" in get_error_message(
        run,
        "plan",
        write_flowgraph(tmp_path, source | {"gain": "x"}, describe_recording_sink(tmp_path)),
    )
