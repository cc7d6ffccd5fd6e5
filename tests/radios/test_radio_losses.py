"""Gaps and time labels through the real drivers, against the mocks' own count of their samples."""

import signal
import time

import numpy as np
import pytest

from processes import get_capture_time_ns, wait_until
from radio_runs import (
    ALL_PATHS,
    LOCAL_PATHS,
    RATE,
    TRANSFER_SAMPLES,
    assert_contiguous,
    connect_radio,
    count_recorded_bytes,
    read_captures,
    record_radio,
    start_controlled_recording,
    start_recording,
)

CLOCK_TOLERANCE = 0.01 * RATE  # samples, for a length that only the clock provides


def assert_true_labels(captures, radios):
    for capture in captures:
        assert_contiguous(capture)
        assert (capture.frequency == capture.metadata["frequency"]).all()
        assert (
            abs(get_capture_time_ns(capture.metadata) - radios.get_sample_time_ns(capture.index[0]))
            < 50e6
        )


@pytest.mark.parametrize("path", [*ALL_PATHS, "remote-hackrf", "remote-airspy"])
def test_faultless_stream_has_no_gap(tmp_path, path):
    with connect_radio(tmp_path, path, crystal_ppm=-100) as connection:
        stats = record_radio(tmp_path, connection, duration=1).stats
        captures = read_captures(tmp_path, connection.radios)
        assert (stats["samples_in"], stats["samples_lost"], len(captures)) == (RATE, 0, 1)
        assert_true_labels(captures, connection.radios)


@pytest.mark.parametrize("path", ["rtlsdr", "hackrf", "rtl_tcp"])
def test_delay_that_the_buffers_absorb_is_no_gap(tmp_path, path):
    with connect_radio(tmp_path, path, faults="burst@0.8+0.6") as connection:
        assert record_radio(tmp_path, connection, duration=2).stats["samples_lost"] == 0
        assert_true_labels(read_captures(tmp_path, connection.radios), connection.radios)


@pytest.mark.parametrize("path", LOCAL_PATHS)
def test_overflow_has_its_true_length(tmp_path, path):
    with connect_radio(tmp_path, path, faults="burst@0.5+2") as connection:
        job = record_radio(tmp_path, connection, duration=3.5)
        first, *_, last = read_captures(tmp_path, connection.radios)
    assert job.get_counter("overflows") > 0
    assert_contiguous(first)
    assert_contiguous(last)
    assert last.offset == pytest.approx(first.offset, abs=CLOCK_TOLERANCE)


def test_suspended_process_does_not_report_a_silent_radio(tmp_path):
    with connect_radio(tmp_path, "rtlsdr") as connection:
        with start_recording(tmp_path, connection, duration=3.5) as job:
            wait_until(lambda: count_recorded_bytes(tmp_path))
            job.process.send_signal(signal.SIGSTOP)
            time.sleep(2.7)
            job.process.send_signal(signal.SIGCONT)
            job.finish()
        captures = read_captures(tmp_path, connection.radios)
        assert_true_labels(captures, connection.radios)
    assert len({capture.offset for capture in captures}) == 1


def test_rtlsdr_overflow_is_exact_although_its_timestamps_count_bytes(tmp_path):
    with connect_radio(tmp_path, "rtlsdr", ",buffers=2", faults="burst@0.5+1") as connection:
        stats = record_radio(tmp_path, connection, duration=2).stats
        captures = read_captures(tmp_path, connection.radios)
        assert_true_labels(captures, connection.radios)
    assert stats["samples_lost"] > 0 and stats["gaps_estimated"] == 0
    assert len({capture.offset for capture in captures}) == 1


@pytest.mark.parametrize(
    "path, seconds", [("airspy", 0.0262144), ("airspy", 0.3), ("rtlsdr", 0.2), ("hackrf", 0.2),
                      ("remote-airspy", 0.3), ("rtl_tcp", 0.3)],
)  # fmt: skip
def test_unreported_drop_is_found_by_the_clock(tmp_path, path, seconds):
    with connect_radio(tmp_path, path, faults=f"drop@1+{seconds}") as connection:
        stats = record_radio(tmp_path, connection, duration=2.5).stats
        before, after = read_captures(tmp_path, connection.radios)
        [drop] = connection.radios.read_log("drop")
    assert (stats["gaps"], stats["gaps_estimated"]) == (1, 1)
    assert stats["samples_lost"] == pytest.approx(drop.value, abs=CLOCK_TOLERANCE)
    # A drop within a transfer is placed before that transfer.
    assert abs(before.index[-1] - drop.index) <= max(TRANSFER_SAMPLES.values())
    assert after.metadata["gap_estimated"]


def test_repeated_drops_are_separate_gaps(tmp_path):
    faults = ",".join(f"drop@{0.6 + 0.4 * i}+0.05" for i in range(4))
    with connect_radio(tmp_path, "airspy", faults=faults) as connection:
        stats = record_radio(tmp_path, connection, duration=2.5).stats
    assert stats["gaps"] == 4
    assert stats["samples_lost"] == pytest.approx(0.2 * RATE, abs=CLOCK_TOLERANCE)


def test_retune_during_a_drop_mislabels_no_sample(run, tmp_path):
    with connect_radio(tmp_path, "rtlsdr", faults="drop@0.5+1") as connection:
        with start_controlled_recording(run, tmp_path, connection, duration=2.5) as (
            job,
            set_param,
        ):
            wait_until(lambda: count_recorded_bytes(tmp_path))
            time.sleep(0.5)
            set_param("freq", "145M")
            job.finish()
        captures = read_captures(tmp_path, connection.radios)
        assert_true_labels(captures, connection.radios)
    assert captures[-1].metadata["frequency"] == 145e6


def test_interrupt_delivers_pending_samples_after_a_drop(tmp_path):
    with connect_radio(tmp_path, "rtl_tcp", faults="drop@1+0.3") as connection:
        with start_recording(tmp_path, connection) as job:
            drop = connection.radios.wait_for_event("drop")
            time.sleep(1.5)
            job.interrupt()
        last = read_captures(tmp_path, connection.radios)[-1]
    assert last.index[-1] > drop.index + 1.2 * RATE
    assert job.stats["samples_lost"] == pytest.approx(drop.value, abs=CLOCK_TOLERANCE)


@pytest.mark.parametrize("driver", ["rtlsdr", "hackrf"])
def test_lost_datagrams_of_soapy_remote_are_gaps(tmp_path, driver):
    drops = [(1000, 1), (3000, 40)]
    with connect_radio(tmp_path, f"remote-{driver}", dropped_datagrams=drops) as connection:
        job = record_radio(tmp_path, connection, duration=1.2)
        captures = read_captures(tmp_path, connection.radios)
        assert_true_labels(captures, connection.radios)
    assert (job.stats["gaps"], job.get_counter("sequence_errors")) == (2, 2)
    # SoapyRTLSDR's timestamps are right within a transfer, and SoapyHackRF has none.
    tolerance = 0 if driver == "rtlsdr" else CLOCK_TOLERANCE
    assert np.ptp([capture.offset for capture in captures]) <= tolerance


@pytest.mark.parametrize("path", ALL_PATHS)
def test_no_sample_carries_another_frequency_across_retunes(run, tmp_path, path):
    frequencies = [433.92e6, 145e6, 868.3e6]
    with connect_radio(tmp_path, path) as connection:
        with start_controlled_recording(run, tmp_path, connection) as (job, set_param):
            positions = [0]
            for frequency in [*frequencies[1:], None]:
                wait_until(lambda: count_recorded_bytes(tmp_path) // 8 > positions[-1] + 10_000)
                if frequency:
                    positions.append(int(set_param("freq", frequency).stdout.split()[-1]))
            job.interrupt()
        captures = read_captures(tmp_path, connection.radios)
        assert_true_labels(captures, connection.radios)
    first_positions = {c.metadata["frequency"]: c.metadata["global_index"] for c in captures[::-1]}
    assert [first_positions[frequency] for frequency in frequencies] == positions
    assert 0 < job.get_counter("samples_discarded_in_retunes") <= job.stats["samples_lost"]
