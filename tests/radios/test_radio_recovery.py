"""Radios that are unplugged or silent, through the real drivers."""

import time

import numpy as np
import pytest

from processes import wait_until
from radio_drivers import SERIALS
from radio_runs import (
    ALL_PATHS,
    RATE,
    assert_contiguous,
    connect_radio,
    count_recorded_bytes,
    read_captures,
    record_radio,
    start_controlled_recording,
    start_recording,
)


@pytest.mark.parametrize(
    "path, fault", [*((path, "unplug") for path in ALL_PATHS), ("hackrf", "stall")]
)
def test_lost_radio_ends_the_run_and_keeps_its_samples(tmp_path, path, fault):
    with connect_radio(tmp_path, path, faults=f"{fault}@0.8") as connection:
        job = record_radio(tmp_path, connection, status=1, reconnect=False)
        [capture] = read_captures(tmp_path, connection.radios)
        last_sample_ns = connection.radios.get_sample_time_ns(capture.index[-1])
        [start] = connection.radios.read_log("start")
    assert "no samples for 2.5 s" in job.stderr_text
    assert_contiguous(capture)
    assert last_sample_ns - start.time_ns > 0.7e9


@pytest.mark.parametrize(
    "path, settings",
    [("rtlsdr", ",biastee=true"), ("hackrf", ",bias_tx=true"), ("airspy", ",biastee=true"),
     ("remote-rtlsdr", ",biastee=true")],
)  # fmt: skip
def test_reconnection_restores_the_settings_and_counts_the_gap(run, tmp_path, path, settings):
    params = {"reconnect": True, "gain": 20, "ppm": 0 if path in ("hackrf", "airspy") else 12}
    with connect_radio(tmp_path, path, settings, faults="unplug@2+3", device_count=2) as connection:
        radios = connection.radios
        with start_controlled_recording(run, tmp_path, connection, **params) as (job, set_param):
            wait_until(lambda: count_recorded_bytes(tmp_path))
            set_param("freq", "145M")
            set_param("gain", 28)
            set_param("gain", "TUNER=25" if "rtlsdr" in path else "vga=6")
            job.wait_for_log_message("reconnecting")
            size = count_recorded_bytes(tmp_path)
            wait_until(lambda: count_recorded_bytes(tmp_path) > size)
            job.interrupt()
        *_, before, after = read_captures(tmp_path, radios)
        assert radios.get_settings(after.index[-1]) == radios.get_settings(before.index[-1])
        assert {event.serial for event in radios.read_log("start")} == {
            SERIALS[radios.drivers[0]][0]
        }
        outage_ns = np.diff(
            [radios.get_sample_time_ns(i) for i in (before.index[0], after.index[0])]
        )
    assert_contiguous(after)
    assert after.metadata["frequency"] == after.frequency[0] == 145e6
    elapsed = (after.metadata["global_index"] - before.metadata["global_index"]) / RATE
    assert elapsed == pytest.approx(outage_ns[0] / 1e9, abs=0.02)
    assert (job.get_counter("reconnections"), job.stats["gaps_estimated"]) == (1, 1)


@pytest.mark.parametrize("faults", ["unplug@0.5", "stall@0"])
def test_duration_elapses_during_an_outage(tmp_path, faults):
    with connect_radio(tmp_path, "rtlsdr", faults=faults) as connection:
        job = record_radio(tmp_path, connection, reconnect=True, duration=4)
    assert job.stats["samples_in"] + job.stats["samples_lost"] == 4 * RATE
    assert job.stats["samples_in"] <= 0.5 * RATE and job.stats["gaps"] == 1
    assert job.stderr_text.count("cannot reconnect") <= 1


@pytest.mark.parametrize("path", ["rtl_tcp", "remote-rtlsdr"])
def test_restarted_server_receives_the_settings(tmp_path, path):
    with connect_radio(tmp_path, path, ",biastee=true") as connection:
        radios = connection.radios
        params = {"ppm": 5} | ({} if path == "rtl_tcp" else {"reconnect": True})
        with start_recording(tmp_path, connection, **params) as job:
            wait_until(lambda: count_recorded_bytes(tmp_path))
            connection.server.stop()
            job.wait_for_log_message("cannot reconnect")
            size = count_recorded_bytes(tmp_path)
            start = radios.start_rtl_tcp if path == "rtl_tcp" else radios.start_soapy_server
            start(port=connection.server.port)
            wait_until(lambda: count_recorded_bytes(tmp_path) > size)
            job.interrupt()
        before, after = read_captures(tmp_path, radios)
        assert radios.get_settings(after.index[0]) == radios.get_settings(before.index[0])
    assert_contiguous(after)
    assert job.get_counter("reconnections") == 1


def test_rtl_tcp_accepts_consecutive_runs(tmp_path):
    with connect_radio(tmp_path, "rtl_tcp") as connection:
        for frequency in 145e6, 433e6, 868e6:
            directory = tmp_path / f"{frequency}"
            directory.mkdir()
            record_radio(directory, connection, freq=frequency, count=200_000)
            [capture] = read_captures(directory, connection.radios)
            assert (capture.frequency == frequency).all()


def test_interrupt_during_an_outage_counts_the_gap_so_far(tmp_path):
    with (
        connect_radio(tmp_path, "rtlsdr", faults="unplug@0.3") as connection,
        start_recording(tmp_path, connection, reconnect=True) as job,
    ):
        job.wait_for_log_message("cannot reconnect")
        time.sleep(0.1)
        assert job.interrupt().stats["samples_lost"] > 2.5 * RATE
