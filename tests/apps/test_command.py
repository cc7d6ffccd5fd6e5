"""The command line: flags, errors, plans, statistics, the terminal and signals."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
CHAIN_YAML = """\
blocks:
  source: {type: signal_source, signal: noise, samples: 20000, rate: 1M, format: cs16}
  forward: {type: fft, size: 256, overlap: 16}
  shape: {type: multiply, taps: taps.txt}
  back: {type: ifft}
  split: {type: channelizer, channels: 16}
  out: {type: file_sink, path: out.cf32}
connect:
  - source -> forward -> shape -> back -> split -> out
"""
PIPE_ARGUMENTS = ["channelize", "-", "--format=cs16", "--rate=1M", "--channels=4", "--device=cpu"]


@pytest.fixture(autouse=True)
def input_files(tmp_path):
    """Writes a flowgraph, and a tone of amplitude 0.5 at a quarter of the rate below the centre."""
    tone = 0.5 * np.exp(-0.5j * np.pi * np.arange(40_000))
    tone.astype(np.complex64).tofile(tmp_path / "tone_100M_800k.cf32")
    (tmp_path / "taps.txt").write_text("0.25 0.5 0.25\n")
    (tmp_path / "chain.yaml").write_text(CHAIN_YAML)


@pytest.fixture
def channelize(run):
    return lambda *flags, **options: run("channelize", "tone_100M_800k.cf32", *flags, **options)


def parse_power_table(text):
    rows = [line.split() for line in text.splitlines()[1:]]
    return {float(row[0]): float(row[1]) for row in rows}


def test_every_command_has_help(run):
    assert re.fullmatch(r"bandsaw \d+\.\d+\.\d+\n", run("--version").stdout)
    commands = re.findall(r"^  (\w+) ", run("--help").stdout, re.MULTILINE)
    assert {"channelize", "run", "plan", "blocks"} <= set(commands)
    for command in commands:
        text = run(command, "--help").stdout
        assert text.startswith(f"Usage: bandsaw {command}")
        assert text == run("help", command).stdout


def test_channelizer_parameters_are_flags(run):
    (block,) = json.loads(run("blocks", "channelizer", "--json").stdout)
    flags = re.findall(r"^  --([\w-]+)", run("channelize", "--help").stdout, re.MULTILINE)
    assert {param["name"].replace("_", "-") for param in block["params"]} < set(flags)
    assert "taps_per_channel" in run("blocks").stdout


def test_block_reference_is_up_to_date(binary):
    def split_sections(page):
        return {part.split()[0]: part.strip() for part in page.split("\n## ")}

    command = [sys.executable, ROOT / "docs/make_blocks.py", binary]
    built = split_sections(subprocess.check_output(command, text=True))
    written = split_sections((ROOT / "docs/reference/blocks.md").read_text())
    for plugin in {"monitor", "soapy_inventory", "soapy_source"} - set(built):
        written.pop(plugin, None)
    assert written == built, (
        "run: python3 docs/make_blocks.py build/bin/bandsaw > docs/reference/blocks.md"
    )


def test_default_output_is_the_power_table(channelize, device):
    result = channelize("--channels", 8, "--device", device)
    table = parse_power_table(result.stdout)
    assert list(table) == [99.6e6 + 1e5 * i for i in range(8)]
    assert table.pop(99.8e6) == pytest.approx(20 * np.log10(0.5), abs=0.1)
    assert max(table.values()) < -40
    assert re.fullmatch(rf"bandsaw: 40000 samples in .* on {device}.*\n", result.stderr)


def test_power_table_omits_frames_after_a_retune(run, tmp_path):
    captures = [{"core:sample_start": 40_000 * i, "core:frequency": 1e8 + 1e6 * i} for i in (0, 1)]
    meta = {"global": {"core:datatype": "cf32_le", "core:sample_rate": 8e5}, "captures": captures}
    (tmp_path / "hops.sigmf-meta").write_text(json.dumps(meta))
    np.repeat(np.complex64([0.01, 1]), 40_000).tofile(tmp_path / "hops.sigmf-data")
    result = run("channelize", "hops.sigmf-meta", "--channels=4", "--taps=1")
    assert parse_power_table(result.stdout)[1e8] == -40
    assert re.search(r"20000 .*retuned", result.stderr)


def test_rate_mismatch_in_output_filename_is_logged(channelize):
    assert "250k" in channelize("--channels=4", "--out=a_250k.cs16", "--quiet").stderr
    assert not channelize("--channels=4", "--out=a_400k.cs16", "--quiet").stderr


def test_nan_sample_does_not_affect_channel_power(channelize, tmp_path):
    with open(tmp_path / "tone_100M_800k.cf32", "ab") as file:
        file.write(np.complex64(np.nan).tobytes())
    assert parse_power_table(channelize("--channels", 8).stdout)[99.8e6] == pytest.approx(
        -6, abs=0.1
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--spacing", "100k", "--freq", "0", "--select", "-200k"],
        ["--spacing=0.1MHz", "--freq=0", "--select=-2e5", "--quiet"],
        ["--channels", "16", "--rate", "1.6Msps", "--freq", "+200K", "--select", "-200000"],
        ["--channels=8", "--freq", "-0", "--select", "-250k..-150k", "--taps_per_channel", "28"],
        ["--channels=8", "--freq=0", "--select=-200k", "--threads=1", "--batch=100", "--no-fuse"],
    ],
)
def test_flag_syntax_variants(channelize, flags):
    assert parse_power_table(channelize(*flags).stdout) == {-200e3: pytest.approx(-6.05, abs=0.11)}


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("", "--channels.*--spacing.*--tune"),
        ("--chanels 8", "did you mean --channels"),
        ("-channels 8", "did you mean --channels"),
        ("--channels 8 -z", "unknown option -z"),
        ("--channels", "--channels needs a value"),
        ("--channels --force", "--channels needs a value"),
        ("--channels 8 --channels 4", "--channels.*twice"),
        ("--channels 8 --select 100M --select 99.9M", "comma"),
        ("--channels 8 -o new.cf32", "new.cf32.*twice"),
        ("--channels eight", "^bandsaw: --channels: .*'eight'"),
        ("--channels 1", "--channels"),
        ("--channels 8.5", "--channels"),
        ("--channels 8 --oversample 0.5", "--oversample"),
        ("--channels 8 --select 5G", "--select"),
        ("--channels 8 --taps absent.txt", "absent.txt"),
        ("--channels 8 --format cs17", "--format"),
        ("--channels 8 --rate -1", "--rate"),
        ("--channels 8 --force=no", "takes no value"),
        ("--channels 8 --threads 0", "--threads"),
        ("--channels 8 --batch 1.5", "--batch"),
        ("--channels 8 --capability 75", "--capability"),
        ("--channels 8 --device tpu", "tpu"),
        ("--channels 8 --gain 20", "--gain"),
        ("--channels 8 --wire gnuradio", "--wire"),
        ("--channels 8 --live --lossless", "--live.*--lossless"),
        ("--channels 8 --skip 1", "^bandsaw: --skip .*800000"),
        ("--channels 8 --duration 1 --count 5", "(?=.*duration).*count"),
        ("--channels 8 --in-column 1", r"--in-column.*\b0\b"),
        ("--channels 8 --in-channel 101M", "--in-channel.*100M"),
        ("--channels 8 --in-channels 2 --in-channel 100M", "--in-column"),
        ("--channels 8 --in-column 0 --in-channel 100M", "(?=.*column).*channel"),
        ("--channels 8 --out udp://127.0.0.1:1", "udp://127.0.0.1:1.*tcp://"),
        ("--channels 8 --out new.cf32", "new.cf32"),
        ("--channels 8 --out taps.txt --out-format cf32", "--force"),
        ("--channels 8 --out tone_100M_800k.cf32 --force", "input"),
        ("--channels 8 --stats taps.txt", "--force"),
        ("--channels 8 --stats tone_100M_800k.cf32 --force", "input"),
        ("--channels 8 --stats new.cf32", "new.cf32"),
        ("--channels 8 --stats absent/stats.json", "absent"),
        ("--channels 8 second.cf32", "unexpected argument 'second.cf32'"),
    ],
)
def test_invalid_flags_print_one_line_and_modify_no_file(channelize, tmp_path, flags, pattern):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.iterdir()}

    before = read_files()
    result = channelize("--out", "new.cf32", *flags.split(), status=2)
    (message,) = result.stderr.splitlines()
    assert re.search(pattern, message)
    assert not result.stdout
    assert read_files() == before


@pytest.mark.parametrize(
    ("words", "pattern"),
    [
        ("", "a command is missing"),
        ("chanelize", "unknown command 'chanelize'; did you mean channelize"),
        ("run chain.yaml --input x", "input=VALUE"),
        ("run", "bandsaw run GRAPH.yaml"),
        ("run absent.yaml", "absent.yaml"),
        ("run .", "directory"),
        ("run tone_100M_800k.cf32", "tone_100M_800k.cf32.*YAML"),
        ("plan chain.yaml --dot --json", "--dot.*--json"),
        ("blocks nothing", "'nothing'"),
        ("channelize absent.cf32 --rate 1M --channels 8", "absent.cf32"),
    ],
)
def test_invalid_command_is_rejected(run, words, pattern):
    (message,) = run(*words.split(), status=2).stderr.splitlines()
    assert re.search(pattern, message)


def test_control_characters_in_messages_are_escaped(run):
    name = os.fsdecode(b"\x1b[2J\n\xc2\x9b\x9b") + "größe.cf32"
    for words in (["run", name], [name], ["channelize", name, "--channels=2", "--rate=1M"]):
        message = run(*words, status=2, encoding="utf-8").stderr
        assert message[:-1].isprintable()
        assert "größe" in message


def test_printed_graph_reproduces_the_command_output(run, channelize, tmp_path):
    flags = ["--spacing", "100k", "--select", "99.8M,100.1M", "--out-format", "cs16", "--out"]
    channelize(*flags, "direct.cs16")
    graph = channelize(*flags, "printed.cs16", "--print-graph").stdout
    assert not (tmp_path / "printed.cs16").exists()
    run("run", "-", input=graph)
    assert (tmp_path / "printed.cs16").read_bytes() == (tmp_path / "direct.cs16").read_bytes()


@pytest.mark.parametrize(
    ("words", "type_", "setting"),
    [
        ("soapy:driver=none --gain 20", "soapy_source", "gain: 20"),
        ("rtl_tcp://127.0.0.1:1 --ppm -3", "rtl_tcp_source", "ppm: -3"),
        ("vita49://127.0.0.1:1 --format cs8", "vita49_source", "format: cs8"),
        ("ipc://in --wire gnuradio", "zmq_source", "wire: gnuradio"),
        ("ipc://in --out ipc://out --wire gnuradio", "zmq_sink", "wire: gnuradio"),
        ("ipc://in --out ipc://out --in-socket pull", "zmq_source", "socket: pull"),
        ("- --live", "file_source", "pace: live"),
        ("in.cs8 --in-channels 1", "file_source", "channels: 1"),
    ],
)
def test_flag_sets_the_parameter_of_its_block(run, words, type_, setting):
    if type_ == "soapy_source" and type_ not in run("blocks").stdout:
        pytest.skip("built without SoapySDR")
    graph = run("channelize", *words.split(), "--channels=4", "--print-graph").stdout
    (line,) = (line for line in graph.splitlines() if setting in line)
    assert f"type: {type_}" in line


def test_printed_graph_lists_the_required_run_flags(run, channelize):
    graph = channelize("--channels=4", "--shard=2/3", "--out=part.cf32", "--print-graph").stdout
    assert re.match(r"#.* --shard 2/3\nblocks:", graph)
    run("plan", "-", input=graph)


@pytest.mark.parametrize(
    ("flags", "expected_summary"),
    [
        ("--channels=8 --out=out.cs8", "8 channels of cs8 at 200ksps"),
        ("--tune=100M:10k --demod=am --audio-rate=8k --out=out.wav", "1 channel of s16 at 8ksps"),
        ("--channels=8 --out=ipc://out --subscribers=0", "8 channels of cf32 at 200ksps"),
    ],
)
def test_summary_reports_the_output_format(channelize, flags, expected_summary):
    assert f"bandsaw: output: {expected_summary}\n" in channelize(*flags.split()).stderr


def test_unexpanded_tilde_is_the_home_directory(channelize, tmp_path):
    channelize("--channels=2", "--out=~/split/", env=os.environ | {"HOME": str(tmp_path / "home")})
    assert len(list((tmp_path / "home/split").iterdir())) == 4
    assert not (tmp_path / "~").exists()


def test_radio_address_as_file_path_suggests_soapy_source(run):
    graph = ROOT / "flowgraphs/examples/pmr446.yaml"
    assert "soapy_source" in run("run", graph, "input=soapy:driver=none", status=2).stderr


def test_clipping_is_reported_even_when_quiet(channelize, tmp_path):
    (tmp_path / "loud.txt").write_text("4\n")
    result = channelize("--channels=4", "--taps=loud.txt", "--out=out.cs8", "--quiet")
    assert re.fullmatch(r"bandsaw: .* clipped\n", result.stderr)


def test_full_standard_output_is_an_error(binary, tmp_path):
    for words in (["blocks"], ["channelize", "tone_100M_800k.cf32", "--channels=4"]):
        with open("/dev/full", "w") as full:
            result = subprocess.run(
                [binary, *words], cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True
            )
        assert result.returncode == 1
        assert "No space left" in result.stderr


def test_plan_on_the_cpu(run, tmp_path):
    plan = json.loads(run("plan", "chain.yaml", "--json", "--device=cpu").stdout)
    assert (plan["device"], plan["uploads"], plan["downloads"]) == ("cpu", 0, 0)
    assert [{"name": "channel", "size": 16}] in [edge["axes"] for edge in plan["edges"]]
    text = run("plan", "chain.yaml", "--device=cpu").stdout
    assert "16 x cf32 at 125k/s, axes channel=16" in text
    dot = run("plan", "chain.yaml", "--dot", "--device=cpu").stdout
    assert dot.count(" -> ") == sum(len(node["inputs"]) for node in plan["nodes"])
    assert not (tmp_path / "out.cf32").exists()


@pytest.fixture
def file_source_graph(tmp_path):
    source = "{type: file_source, path: tone_100M_800k.cf32}"
    (tmp_path / "chain.yaml").write_text(re.sub(r"\{type: signal_source.*", source, CHAIN_YAML))


@pytest.mark.parametrize("flags", [["--capability=9.0"], ["--capability=7.5", "--no-fuse"]])
def test_gpu_plan_has_one_upload_and_one_download(run, binary, file_source_graph, flags):
    if not (binary.parent.parent / "lib/bandsaw/cuda.so").exists():
        pytest.skip("built without CUDA")
    assert "uploads: 1, downloads: 1" in run("plan", "chain.yaml", *flags).stdout
    nodes = json.loads(run("plan", "chain.yaml", "--json", *flags).stdout)["nodes"]
    assert [node["kind"] for node in nodes if node["kind"] != "block"] == ["upload", "download"]


def test_statistics(run, tmp_path, file_source_graph, device):
    run("run", "chain.yaml", "--stats", "stats.json", "--device", device)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["device"].startswith(device)
    assert (stats["samples_in"], stats["samples_lost"]) == (40_000, 0)
    assert stats["uploads"] == stats["downloads"] == (device == "cuda")
    assert stats["seconds"] > 0
    (sink,) = (block for block in stats["blocks"] if block["type"] == "file_sink")
    assert sink["frames_in"] * 16 * 8 == (tmp_path / "out.cf32").stat().st_size


@pytest.fixture
def start_on_pipe(binary, tmp_path):
    """Starts the command on a pipe that stays open, and writes 10,000 samples to it."""
    with contextlib.ExitStack() as stack:

        def start_command(*flags, **options):
            options = {
                "cwd": tmp_path,
                "stdin": subprocess.PIPE,
                "stderr": subprocess.PIPE,
            } | options
            process = stack.enter_context(
                subprocess.Popen([binary, *PIPE_ARGUMENTS, *flags], **options)
            )
            stack.callback(process.kill)
            process.stdin.write(bytes(4 * 10_000))
            process.stdin.flush()
            return process

        yield start_command


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_first_signal_drains_and_closes(start_on_pipe, tmp_path, signal_number):
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN and signal_number == signal.SIGHUP:
        pytest.skip("the tests run under nohup")
    process = start_on_pipe("--out=out.cf32", "--taps=taps.txt", "--stats=stats.json")
    output = tmp_path / "out.cf32"
    wait_until(lambda: output.exists() and output.stat().st_size)
    process.send_signal(signal_number)
    process.send_signal(signal_number)  # as `timeout` does
    assert process.wait(30) == 0
    assert b"stopped after" in process.stderr.read()
    samples = json.loads((tmp_path / "stats.json").read_text())["samples_in"]
    assert output.stat().st_size == -(-(samples + 2) // 2) * 4 * 8


def test_second_signal_exits_immediately(binary):
    command = [binary, "channelize", "/dev/zero", *PIPE_ARGUMENTS[2:], "--out=-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)  # the test stops reading, so the output cannot drain
        for _ in range(2):
            time.sleep(0.3)  # longer than the interval in which signals count as one
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
        assert not process.stderr.read(), "the command waited for the sink's stop timeout"


def test_closed_output_pipe_is_reported(start_on_pipe):
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = start_on_pipe("--out=-", stdout=write_end)
    os.close(write_end)
    assert process.wait(30) == 1
    assert b"pipe" in process.stderr.read()


def test_terminal_shows_progress_and_then_the_summary(start_on_pipe):
    reader, terminal = pty.openpty()
    process = start_on_pipe("--out=out.cf32", stderr=terminal)
    terminal_output = bytearray()

    def has_printed(text):
        if select.select([reader], [], [], 0)[0]:
            terminal_output.extend(os.read(reader, 4096))
        return text in terminal_output

    wait_until(lambda: has_printed(b"10 kS at"))
    process.stdin.close()
    wait_until(lambda: has_printed(b"\033[K\033[?7hbandsaw: output: 4 channels"))
    wait_until(lambda: has_printed(b"bandsaw: 10000 samples"))
    assert process.wait(30) == 0
    os.close(reader)
    os.close(terminal)


@pytest.mark.parametrize("choice", ["--in-channel=99.8M", "--in-column=1"])
def test_input_channel_selection(run, channelize, tmp_path, choice):
    channelize("--channels=4", "--out=all.sigmf-meta")
    assert "--in-column" in run("scan", "all.sigmf-meta", status=2).stderr
    info = json.loads(run("info", "all.sigmf-meta", choice, "--json").stdout)
    assert (info["channels"], info["frequency"]) == (1, 99.8e6)
    run("channelize", "all.sigmf-meta", choice, "--channels=2", "--out=picked.cf32")
    np.fromfile(tmp_path / "all.sigmf-data", np.complex64)[1::4].tofile(tmp_path / "1_400k.cf32")
    run("channelize", "1_400k.cf32", "--channels=2", "--out=alone.cf32")
    picked, expected = (
        np.fromfile(tmp_path / f"{n}.cf32", np.complex64) for n in ("picked", "alone")
    )
    np.testing.assert_allclose(picked, expected, atol=1e-6)
    run("spectrogram", "all.sigmf-meta", choice, "--scan", "--out=picked.png")
    run("scan", "all.sigmf-meta", choice, "--out=signals/")
    annotations = json.loads((tmp_path / "signals/annotations.sigmf-meta").read_text())
    assert annotations["global"]["core:num_channels"] == 4
    assert annotations["captures"][0]["core:frequency"] == 100e6


def test_info_shows_the_axes(run, channelize):
    channelize("--channels=4", "--out=all.sigmf-meta")
    (axis,) = json.loads(run("info", "all.sigmf-meta", "--json").stdout)["axes"]
    assert axis["size"] == 4
    assert re.search(
        rf"^axes +{axis['name']}=4$", run("info", "all.sigmf-meta").stdout, re.MULTILINE
    )
    assert json.loads(run("info", "tone_100M_800k.cf32", "--json").stdout)["axes"] == []


def test_input_range_in_seconds_equals_range_in_samples(channelize, tmp_path):
    np.arange(80_000, dtype=np.float32).tofile(tmp_path / "tone_100M_800k.cf32")
    channelize("--channels=4", "--skip=0.01", "--duration=0.0025", "--out=seconds.cf32")
    channelize("--channels=4", "--start=8000", "--count=2000", "--out=samples.cf32")
    assert (tmp_path / "seconds.cf32").read_bytes() == (tmp_path / "samples.cf32").read_bytes()
