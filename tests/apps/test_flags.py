"""Flags that set block parameters: their time units, and their labels in messages."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

INCLUDE_DIRECTORY = Path(__file__).resolve().parents[2] / "include"
RATE = 1000
SAMPLE_COUNT = 8_000_000
RECORDING = "zeros_100M_1k.cs8"
TIME_UNITS = ["ms", "min", "h"]
PLUGIN_SOURCE = """
#include <bandsaw/block.h>
static int configure(void *state, saw_setup *setup) {
    return saw_fail(setup->node, "`threshold` `address` `rate` `pace` `force` `realtime`");
}
static const saw_block block = {
    .type = "failing_sink", .help = "Fails", .inputs = {"in0", "extra"}, .optional_input_count = 1,
    .variadic_inputs = true, .params = (const saw_param[]){{0}}, .configure = configure};
SAW_EXPORT_BLOCKS(&block);
"""


@pytest.fixture(autouse=True)
def recording(tmp_path):
    with open(tmp_path / RECORDING, "wb") as file:
        file.truncate(2 * SAMPLE_COUNT)


@pytest.fixture(scope="module")
def plugin_environment(tmp_path_factory):
    """Loads a block with a variadic port, whose error message names several parameters."""
    plugin = tmp_path_factory.mktemp("plugin") / "failing_sink.so"
    compiler = os.environ.get("CC", "cc").split()
    command = [*compiler, "-shared", "-fPIC", "-I", INCLUDE_DIRECTORY, "-xc", "-", "-o", plugin]
    subprocess.run(command, input=PLUGIN_SOURCE, text=True, check=True)
    return os.environ | {"BANDSAW_PLUGIN_PATH": str(plugin)}


@pytest.mark.parametrize(
    ("time", "expected_count"),
    [("5min", 300 * RATE), ("250ms", RATE // 4), ("2h", 7200 * RATE), ("1e-3", 1)],
)
def test_time_is_converted_to_a_sample_count(run, time, expected_count):
    def count_samples(flag):
        return json.loads(run("info", RECORDING, flag, time, "--json").stdout)["samples"]

    assert count_samples("--duration") == expected_count
    assert count_samples("--skip") == SAMPLE_COUNT - expected_count


@pytest.mark.parametrize(
    ("arguments", "flag", "value"),
    [
        (f"info {RECORDING}", "--duration", "5m"),
        (f"info {RECORDING}", "--skip", "100m"),
        (f"info {RECORDING}", "--duration", "3Hz"),
        ("info ipc://unused", "--in-timeout", "1m"),
        (f"channelize {RECORDING} --channels=4 --squelch=-50", "--squelch-hang", "5m"),
        (f"channelize {RECORDING} --channels=4 --squelch=-50", "--squelch-window", "5k"),
        (f"scan {RECORDING}", "--hang", "5m"),
        (f"scan {RECORDING} --out=signals/", "--lead", "5m"),
        ("ctl ipc://unused stats", "--timeout", "5m"),
    ],
)
def test_time_with_an_invalid_unit_is_rejected(run, arguments, flag, value):
    (message,) = run(*arguments.split(), flag, value, status=2).stderr.splitlines()
    assert all(text in message for text in [flag, value]), message
    assert all(re.search(rf"(\d|\b){unit}\b", message) for unit in TIME_UNITS), message


@pytest.mark.parametrize("command", ["channelize", "scan", "spectrogram", "info", "ctl"])
def test_help_explains_time_units(run, command):
    text = run(command, "--help").stdout
    assert re.search(r"^  --[\w-]+ TIME", text, re.MULTILINE)
    assert "TIME is in seconds" in text and "us, ms, s, min or h" in text


def test_every_parameter_in_seconds_has_the_kind_time(run):
    for block in json.loads(run("blocks", "--json").stdout):
        for param in block["params"]:
            if re.search(r"\bseconds\b", param["help"], re.IGNORECASE):
                assert param["kind"] == "time", (block["type"], param["name"])


def test_blocks_shows_variadic_ports(run, plugin_environment):
    (block,) = json.loads(run("blocks", "failing_sink", "--json", env=plugin_environment).stdout)
    assert (block["variadic_inputs"], block["variadic_outputs"]) == (True, False)
    assert ".extra0, .extra1, ..." in run("blocks", "failing_sink", env=plugin_environment).stdout


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("run", "`threshold` `address` `rate` `pace` --force --realtime"),
        ("run --control=ipc://control", "`threshold` `address` `rate` `pace` --force --realtime"),
        ("run --monitor=0", "`threshold` `address` `rate` `pace` --force --realtime"),
        ("plan", "`threshold` `address` `rate` `pace` `force` `realtime`"),
    ],
)
def test_flowgraph_errors_show_only_flags_that_apply(
    run, plugin_environment, arguments, expected_text
):
    if "--monitor" in arguments and "\nmonitor " not in run("blocks").stdout:
        pytest.skip("built without CivetWeb")
    graph = "blocks: {a: {type: signal_source}, b: {type: failing_sink}}\nconnect: [a -> b.in0]"
    result = run(*arguments.split(), "-", input=graph, env=plugin_environment, status=2)
    assert expected_text in result.stderr


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("channelize - --format=cs8 --rate=1M --channels=4 --out=ipc://out", "--lossless"),
        ("channelize - --format=cs8 --channels=4", "--rate"),
        (f"channelize {RECORDING} --channels=4 --in-channels=2", "--in-column"),
        (f"channelize {RECORDING} --channels=4 --out=ipc://out --out-key=key", "--out-peer-keys"),
        ("channelize ipc://in --channels=4 --in-key=key", "--in-peer-keys"),
    ],
)
def test_error_names_the_flag_of_a_parameter(run, arguments, flag):
    message = run(*arguments.split(), input="x" * 100, status=2).stderr
    assert flag in message and "`" not in message
