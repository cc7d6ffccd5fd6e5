"""What reaches the mock radios through the real drivers, and what is rejected."""

import pytest

from processes import describe_recording_sink, read_recording, wait_until
from radio_runs import (
    ALL_PATHS,
    connect_radio,
    count_recorded_bytes,
    read_captures,
    record_radio,
    start_controlled_recording,
)
from recording_files import write_flowgraph

RTL_PATHS = ["rtlsdr", "remote-rtlsdr", "rtl_tcp"]


def get_applied_settings(directory, path, settings="", **params):
    """Returns the mock's settings at the last recorded sample, and the standard error."""
    with connect_radio(directory, path, settings) as connection:
        job = record_radio(directory, connection, count=100_000, **params)
        [capture] = read_captures(directory, connection.radios)
        return connection.radios.get_settings(capture.index[-1]), job.stderr_text


@pytest.mark.parametrize("path", RTL_PATHS)
def test_ppm_survives_tuning_and_retuning(run, tmp_path, path):
    with connect_radio(tmp_path, path) as connection:
        with start_controlled_recording(run, tmp_path, connection, ppm=-37) as (job, set_param):
            wait_until(lambda: count_recorded_bytes(tmp_path))
            set_param("freq", "145M")
            wait_until(lambda: connection.radios.get_settings()["frequency"] == 145e6)
            job.interrupt()
        assert [event.value for event in connection.radios.read_log("ppm")][-1:] == [-37]
    assert read_recording(tmp_path)[0][0]["frequency"] == 433.92e6


@pytest.mark.parametrize("path", ["hackrf", "airspy"])
def test_ppm_offsets_the_tuning_where_the_driver_has_no_correction(tmp_path, path):
    settings, _ = get_applied_settings(tmp_path, path, ppm=20)
    assert settings["frequency"] * (1 + 20e-6) == pytest.approx(433.92e6, abs=1)
    assert read_recording(tmp_path)[0][0]["frequency"] == 433.92e6


@pytest.mark.parametrize(
    "path, settings, params, expected",
    [
        *[(path, ",biastee=1, digital_agc=On", {}, {"bias_tee": 1, "digital_agc": 1})
          for path in RTL_PATHS],
        *[(path, ",direct_samp=2", {"freq": "7.1M"}, {"direct_sampling": 2, "frequency": 7.1e6})
          for path in RTL_PATHS],
        ("rtlsdr", "", {"bandwidth": "1M", "ppm": 1.7}, {"bandwidth": 1e6, "ppm": 2}),
        ("rtlsdr", "", {"gain": "auto"}, {"manual_gain": 0}),
        ("hackrf", ",bias_tx=yes", {"rate": "2.4M"}, {"bias_tee": 1, "rate": 2.4e6}),
        ("hackrf", "", {"gain": "lna=24, VGA=20dB,AMP=14"},
         {"lna_gain": 24, "vga_gain": 20, "amplifier": 1}),
        ("airspy", ",biastee=TRUE", {"gain": 12}, {"bias_tee": 1, "lna_gain": 12, "mixer_gain": 0}),
    ],
)  # fmt: skip
def test_setting_reaches_the_device(tmp_path, path, settings, params, expected):
    applied, _ = get_applied_settings(tmp_path, path, settings, **params)
    assert {name: applied.get(name) for name in expected} == expected


@pytest.mark.parametrize("gain", [0, 30, 52, 100, 116])
def test_hackrf_stages_add_up_to_the_gain(tmp_path, gain):
    applied, _ = get_applied_settings(tmp_path, "hackrf", gain=gain)
    assert applied["lna_gain"] + applied["vga_gain"] + 14 * applied["amplifier"] == gain


@pytest.mark.parametrize(
    "path, gain, expected",
    [("rtlsdr", 19.7, 19.7), ("rtlsdr", 30, 32.8), ("rtlsdr", 43.9, 43.4), ("rtlsdr", 49.6, 49.6),
     ("rtl_tcp", 30, 32.8), ("rtl_tcp", 43.9, 43.9), ("rtl_tcp", 60, 49.6)],
)  # fmt: skip
def test_rtlsdr_has_the_reported_gain(tmp_path, path, gain, expected):
    applied, stderr = get_applied_settings(tmp_path, path, gain=gain)
    assert applied["gain"] == pytest.approx(expected)
    assert (f"uses gain {expected} instead of {gain}" in stderr) == (gain != expected)


@pytest.mark.parametrize("path", ALL_PATHS)
def test_default_rate_and_frequency_are_programmed(tmp_path, path):
    applied, _ = get_applied_settings(tmp_path, path, rate=None, freq=None)
    [capture] = read_recording(tmp_path)[0]
    assert capture["rate"] == applied["rate"]
    assert capture.get("frequency") in (None, applied.get("frequency"))


@pytest.mark.parametrize(
    "path, settings, params, expected",
    [
        *[(path, "", {"rate": "500k"}, "to 300k") for path in RTL_PATHS],
        *[(path, "", {"freq": "7.1M"}, "direct_samp=2") for path in RTL_PATHS],
        *[(path, ",bias=true", {}, "'bias'") for path in RTL_PATHS],
        *[(path, ",biastee=maybe", {}, "'maybe' for biastee") for path in RTL_PATHS],
        *[(path, ",direct_samp=3", {}, "'3' for direct_samp") for path in RTL_PATHS],
        *[(path, ",direct_samp=2", {"freq": "100M"}, "28.8M") for path in RTL_PATHS],
        *[(path, ",offset_tune=true", {}, "offset_tune") for path in RTL_PATHS],
        ("rtlsdr", ",bufflen=many", {}, "'many' for bufflen"),
        ("airspy", "", {"rate": "8M"}, "2.5M, 10M"),
        ("airspy", "", {"bandwidth": "1M"}, "no adjustable bandwidth"),
        ("hackrf", "", {"rate": "30M"}, "1M to 20M"),
        ("hackrf", "", {"gain": "auto"}, "no automatic gain"),
        ("hackrf", "", {"gain": "IF=3"}, "LNA, AMP, VGA"),
        ("hackrf", "", {"gain": "LNA=50"}, "0 to 40"),
        ("hackrf", ",biastee=true", {}, "bias_tx"),
    ],
)  # fmt: skip
def test_unsupported_value_is_rejected(run, tmp_path, path, settings, params, expected):
    with connect_radio(tmp_path, path, settings) as connection:
        graph = write_flowgraph(
            tmp_path, connection.block | params, describe_recording_sink(tmp_path)
        )
        assert expected in run("run", graph, status=2).stderr.splitlines()[-1]
    assert not list(tmp_path.glob("out.*"))
