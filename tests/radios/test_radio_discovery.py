"""Selection of a radio, `bandsaw info`, `bandsaw plan`, and the errors for a missing radio."""

import json

import pytest

from processes import describe_recording_sink
from radio_drivers import SERIALS, attach_radios
from radio_runs import connect_radio, start_recording
from recording_files import write_flowgraph

DRIVERS = ("rtlsdr", "hackrf", "airspy")


@pytest.mark.parametrize(
    "arguments, expected",
    [("", "00000001"), ("serial=00000002", "00000002"),
     ("driver=rtlsdr,label=Generic RTL2832U OEM :: 00000002", "00000002")],
)  # fmt: skip
def test_arguments_select_the_radio(run, tmp_path, arguments, expected):
    with attach_radios(tmp_path, "rtlsdr", device_count=2) as radios:
        run("channelize", f"soapy:{arguments}", "--channels", 4, "--count", 1000)
        assert [event.serial for event in radios.read_log("start")] == [expected]


def test_info_lists_each_radio(run, tmp_path):
    with attach_radios(tmp_path, *DRIVERS):
        airspy, hackrf, rtlsdr = json.loads(run("info", "soapy:", "--json").stdout)["radios"]
        rows = [" ".join(line.split()) for line in run("info", "soapy:").stdout.splitlines()]
        selected = json.loads(run("info", hackrf["input"], "--rate", "8M", "--json").stdout)
    assert airspy["rates"] == [[2.5e6, 2.5e6], [10e6, 10e6]]
    assert hackrf["gain_stages"] == {"LNA": [0, 40], "AMP": [0, 14], "VGA": [0, 62]}
    assert (rtlsdr["antennas"], rtlsdr["gain"]) == (["RX"], [0, 49.6])
    assert {"biastee", "direct_samp"} <= {setting["key"] for setting in rtlsdr["settings"]}
    expected = {"soapy:driver=rtlsdr,serial=00000001", "rate 2.5M, 10M", "antenna TX/RX"}
    assert expected <= set(rows)
    assert (selected["sample_rate"], selected["radios"]) == (8e6, [hackrf])


@pytest.mark.parametrize("command", [["info"], ["channelize", "--channels", 4]])
@pytest.mark.parametrize(
    "drivers, device_count, arguments, expected",
    [
        ((), 0, "", "soapysdr-module-rtlsdr"),
        ((), 0, "driver=hackrf", "soapysdr-module-hackrf"),
        (("rtlsdr",), 1, "driver=lime", "soapysdr-module-lms7"),
        (("rtlsdr",), 1, "driver=RTLSDR", "write 'rtlsdr'"),
        (("rtlsdr",), 1, "driver=rtl", "installed: rtlsdr"),
        (("rtlsdr",), 0, "", "no radio found"),
        (("rtlsdr",), 1, "driver=rtlsdr,serial=7", "found soapy:driver=rtlsdr,serial=00000001"),
        (("rtlsdr",), 1, "driver=rtlsdr,product=Blog V4", "no radio matches"),
        (DRIVERS, {"airspy": 1}, "driver=hackrf", f"serial={SERIALS['airspy'][0]}"),
    ],
)
def test_missing_radio_is_explained(
    run, tmp_path, command, drivers, device_count, arguments, expected
):
    with attach_radios(tmp_path, *drivers, device_count=device_count):
        stderr = run(*command, f"soapy:{arguments}", status=2).stderr
    assert expected in stderr.splitlines()[-1]


def get_planned_format(run, directory, source):
    plan = run(
        "plan", write_flowgraph(directory, source, describe_recording_sink(directory)), "--json"
    ).stdout
    return json.loads(plan)["edges"][0]["format"]


@pytest.mark.parametrize("path", [*DRIVERS, "remote-rtlsdr"])
def test_plan_predicts_format_without_opening_radio(run, tmp_path, path):
    with connect_radio(tmp_path, path) as connection:
        predicted = get_planned_format(run, tmp_path, connection.block | {"rate": "2.5M"})
        assert connection.radios.read_log("open") == []
        assert predicted == get_planned_format(run, tmp_path, connection.block)
        assert connection.radios.read_log("open")


def test_plan_of_busy_radio_requires_rate(run, tmp_path):
    with connect_radio(tmp_path, "rtlsdr") as connection, start_recording(tmp_path, connection):
        connection.radios.wait_for_event("start")
        get_planned_format(run, tmp_path, connection.block | {"rate": "2.5M"})
        graph = write_flowgraph(tmp_path, connection.block, describe_recording_sink(tmp_path))
        assert "`rate`" in run("plan", graph, status=2).stderr.splitlines()[-1]
