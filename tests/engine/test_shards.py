"""--shard, and the examples of docs/guides/scaling.md."""

import concurrent.futures
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import bandsaw
import doc_examples
import harness
from block_cases import CASES, Trial, parametrize_cases
from recording_files import (
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    generate_noise,
    get_error_message,
    read_sigmf,
    write_flowgraph,
    write_sigmf,
)

EXAMPLES = doc_examples.ROOT / "flowgraphs" / "examples"


def run_case(trial, inputs, shard, **options):
    chain, directory = trial.case.chain, trial.directory
    with bandsaw.Graph(trial.device, shard=shard, force=True, poison=True, **options) as graph:
        names = [f"{block_type}{i}" for i, (block_type, _) in enumerate(chain.blocks)]
        for name, (block_type, params) in zip(names, chain.blocks):
            graph.add(name, block_type)
            for param, value in params.items():
                graph.set(
                    name,
                    **{param: harness.convert_to_setting(value, directory / f"{name}_{param}")},
                )
        graph.add("out", "file_sink", path=directory / "out.raw", format="cf32")
        graph.connect(" -> ".join([*names, "out"]))
        for port, x in zip("ab", inputs):
            x.tofile(directory / port)
            graph.add(
                port, "file_source", path=directory / port, format=chain.format, rate=chain.rate
            )
            graph.set(port, channels=chain.width, freq=chain.freq or 0)
            graph.connect(f"{port} -> {names[0]}" + f".{port}" * (chain.inputs > 1))
        graph.run()
    return np.fromfile(directory / "out.raw", np.complex64)


def check_shards(case, device, directory):
    trial = Trial(case, device, directory)
    short = trial.draw_integer(1, min(case.memory + 9, trial.max_frames))
    for frames, count in (trial.max_frames // 3, int(trial.rng.integers(2, 5))), (short, 3):
        inputs = trial.make_inputs(frames)
        expected = trial.compute_expected(inputs)
        batch = trial.draw_integer(1 + frames // 20, frames)
        parts = [run_case(trial, inputs, (i + 1, count), batch=batch) for i in range(count)]
        boundaries = len(expected) * np.arange(count + 1) // count
        assert [len(part) for part in parts] == list(np.diff(boundaries) * expected.shape[1])
        harness.assert_close(np.concatenate(parts), expected.ravel(), case.tolerance)


# Conversions have no history, and integer outputs need another comparison.
FILTERS = [
    case
    for case in CASES
    if case.chain.blocks and not case.chain.out_format and not case.recursive
    if not {"convert", "detect"} & {block_type for block_type, _ in case.chain.blocks}
]


@parametrize_cases(FILTERS)
def test_shards_join_on_cpu(case, tmp_path):
    check_shards(case, "cpu", tmp_path)


@parametrize_cases([case for case in FILTERS if case.sanitizer])
def test_shards_join_on_gpu(case, tmp_path, gpu):
    check_shards(case, "cuda", tmp_path)


def test_sinks_at_several_rates_and_unequal_branches(run, tmp_path):
    for seed, name in enumerate("ab"):
        generate_noise(64 * 700, seed).tofile(tmp_path / f"{name}_1Msps.cf32")
    blocks = {name: describe_file_source(f"{name}_1Msps.cf32") for name in "ab"}
    blocks |= {f"fft_{name}": {"type": "fft", "size": 64} for name in "ab"}
    blocks |= {"product": {"type": "multiply"}, "split": {"type": "channelizer", "channels": 22}}
    blocks |= {
        "rows": describe_file_sink("${part}/rows.cf32"),
        "channels": describe_file_sink("${part}/"),
    }
    connect = ["a -> fft_a -> product.a", "b -> fft_b -> product.b", "product -> rows"]
    graph = json.dumps({"blocks": blocks, "connect": [*connect, "b -> split -> channels"]})
    for part in "01234":
        (tmp_path / part).mkdir()
        run("run", "-", f"part={part}", *[f"--shard={part}/4"] * (part != "0"), input=graph)
    names = ["rows.cf32", *(path.name for path in tmp_path.glob("0/*.sigmf-data"))]
    assert len(names) == 23
    for name in names:
        expected, *parts = (np.fromfile(tmp_path / part / name, np.complex64) for part in "01234")
        harness.assert_close(np.concatenate(parts), expected)


def read_frames(path):
    """The position of each frame of a recording, its frequency and time, and its samples."""
    meta, samples = read_sigmf(path)
    samples = samples.reshape(-1, meta["global"]["core:num_channels"])
    ends = [capture["core:sample_start"] for capture in meta["captures"][1:]] + [len(samples)]
    rows = []
    for capture, end in zip(meta["captures"], ends):
        start_time_ns = np.datetime64(capture["core:datetime"].rstrip("Z"), "ns").astype(np.int64)
        for i in range(end - capture["core:sample_start"]):
            time = start_time_ns + round(i * 1e9 / meta["global"]["core:sample_rate"])
            rows.append((capture["core:global_index"] + i, int(capture["core:frequency"]), time))
    return np.array(rows, np.int64).reshape(-1, 3), samples


# The long gap is skipped, and contains shard boundaries.
@pytest.mark.parametrize("gap", [4000, 60_000_000])
def test_gaps_retunes_and_time_marks(run, tmp_path, gap):
    captures = [
        build_core_fields(
            sample_start=0, global_index=0, frequency=1e8, datetime="2024-05-01T12:00:00Z"
        ),
        build_core_fields(sample_start=1000, global_index=1000, frequency=2e8),
        build_core_fields(sample_start=3000, global_index=3000 + gap),
        build_core_fields(
            sample_start=3500, global_index=3500 + gap, datetime="2024-05-01T13:00:00Z"
        ),
    ]
    write_sigmf(tmp_path / "in", generate_noise(7000), captures, sample_rate=10**6)
    arguments = ["channelize", "in.sigmf-meta", "--channels=100", "--oversample=1"]
    arguments += ["--taps-per-channel=4", "--select=100M,100.01M"]
    for part in range(6):
        outputs = (f"--out={part}{suffix}" for suffix in (".sigmf-meta", ".cf32", "/"))
        run(*arguments, *outputs, *[f"--shard={part}/5"] * (part > 0))
    for suffix in ".sigmf-meta", "/ch_100010000.sigmf-meta":
        (labels, expected), *parts = (
            read_frames(tmp_path / f"{part}{suffix}") for part in range(6)
        )
        assert np.array_equal(np.concatenate([part[0] for part in parts]), labels)
        harness.assert_close(np.concatenate([part[1] for part in parts]), expected)
    expected, *parts = (np.fromfile(tmp_path / f"{part}.cf32", np.complex64) for part in range(6))
    assert np.ptp([len(part) for part in parts]) <= 2
    harness.assert_close(np.concatenate(parts), expected)


def test_late_shard_reads_only_its_range(run, tmp_path):
    tone = {"type": "signal_source", "signal": "tone", "rate": 8, "offset": 1, "amplitude": 1}
    blocks = (
        tone | {"samples": 10_001 * 10**6},
        {"type": "shift", "offset": 2},
        describe_file_sink("out.cf32"),
    )
    run("run", write_flowgraph(tmp_path, *blocks), "--shard=999998/1000000", "--stats=stats.json")
    positions = 999_997 * 10_001 + np.arange(10_001)
    expected = np.exp(2j * np.pi * (3 * positions % 8) / 8)
    harness.assert_close(np.fromfile(tmp_path / "out.cf32", np.complex64), expected)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["samples_in"] == stats["samples_expected"] == 10_001


def test_directory_output_needs_no_long_warm_up(run, tmp_path, device):
    generate_noise(10**6).tofile(tmp_path / "in_200ksps.cf32")
    arguments = (
        "channelize",
        "in_200ksps.cf32",
        "--spacing=25k",
        "--squelch=-30",
        "--device",
        device,
    )
    run(*arguments, "--out=whole/")
    run(*arguments, "--out=last/", "--shard=3/3", "--stats=stats.json")
    assert json.loads((tmp_path / "stats.json").read_text())["samples_in"] < 400_000
    expected, last = (read_sigmf(tmp_path / part / "ch_25000")[1] for part in ("whole", "last"))
    harness.assert_close(last, expected[len(expected) * 2 // 3 :])


def test_empty_input_has_empty_shards(run, tmp_path):
    (tmp_path / "in_1Msps.cf32").touch()
    run("channelize", "in_1Msps.cf32", "--channels=4", "--shard=2/3", "--out=out.cf32")
    assert (tmp_path / "out.cf32").read_bytes() == b""


@pytest.mark.parametrize(
    "blocks, block_name",
    [
        ([describe_file_source("-", format="cf32", rate=1)], "b0"),
        ([describe_file_source("in_1Msps.cf32", realtime=True)], "b0"),
        ([{"type": "signal_source"}], "b0"),
        ([{"type": "signal_source", "samples": 9, "replay": True}], "b0"),
        ([describe_file_source("in_1Msps.cf32"), {"type": "running_sum"}], "b1"),
    ],
)
def test_unsplittable_graph_is_rejected(run, tmp_path, running_sum, blocks, block_name):
    generate_noise(100).tofile(tmp_path / "in_1Msps.cf32")
    graph = write_flowgraph(tmp_path, *blocks, describe_file_sink("out.cf32"))
    assert f"{block_name}: the graph cannot be split" in get_error_message(
        run, "run", graph, "--shard=1/2", input=""
    )
    assert not (tmp_path / "out.cf32").exists()


@pytest.mark.parametrize("output", [[], ["--out=ipc://out"]])
def test_unjoinable_output_is_rejected(run, tmp_path, output):
    generate_noise(100).tofile(tmp_path / "in_1Msps.cf32")
    arguments = "channelize", "in_1Msps.cf32", "--channels=4", "--shard=1/2"
    assert "could not be joined" in get_error_message(run, *arguments, *output)


@pytest.mark.parametrize("text", ["0/4", "5/4", "4", "1/", "/4", "1.5/4", "1/2/3", "1/1e9", "a/b"])
def test_invalid_shard_argument(run, text):
    assert "is not I/N" in get_error_message(run, "run", "graph.yaml", f"--shard={text}")


def test_stopped_shard_fails():
    with bandsaw.Graph("cpu", shard=(1, 2)) as graph:
        graph.add("noise", "signal_source", samples=10**15)
        graph.add("out", "null_sink")
        graph.connect("noise -> out")
        graph.start()
        graph.stop()
        with pytest.raises(bandsaw.Error, match="shard 1 of 2 was stopped"):
            graph.wait()


@pytest.fixture
def expected(run, tmp_path, binary, monkeypatch):
    """Prepares the directory for the page's commands, and returns the channels of its recording."""
    write_sigmf(tmp_path / "capture", generate_noise(50_000), sample_rate=200_000)
    (tmp_path / "flowgraphs").symlink_to(EXAMPLES.parent)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(binary.parent), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    run("channelize", "capture.sigmf-meta", "--channels=64", "--out=whole.cf32")
    return np.fromfile("whole.cf32", np.complex64)


def read_joined_shards(directory):
    return np.concatenate([np.fromfile(directory / f"part{i}.cf32", "c8") for i in range(1, 9)])


@pytest.mark.skipif(not shutil.which("parallel"), reason="GNU parallel is not installed")
def test_gnu_parallel(expected):
    subprocess.run(
        ["sh", "-c", doc_examples.find_code_block("scaling", "parallel")], check=True, timeout=120
    )
    harness.assert_close(np.fromfile("channels.cf32", np.complex64), expected)


def test_slurm_script(expected, tmp_path, monkeypatch):
    for task in range(1, 9):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        subprocess.run(
            ["sh", "-c", doc_examples.find_code_block("scaling", "SBATCH")], check=True, timeout=120
        )
    harness.assert_close(read_joined_shards(tmp_path), expected)


def test_dask_with_two_workers(expected, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", str(doc_examples.ROOT / "apps" / "python"))
    command = [
        sys.executable,
        *doc_examples.find_code_block("scaling", "dask_shards.py").split()[1:],
    ]
    assert "by 2 workers" in subprocess.check_output(command, text=True, timeout=300)
    harness.assert_close(read_joined_shards(tmp_path / "parts"), expected)


def test_two_processes_match_one(expected, run, tmp_path):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        front = EXAMPLES / "two_processes_front.yaml"
        sender = pool.submit(run, "run", front, "input=capture.sigmf-meta", "link=ipc://link")
        run("run", EXAMPLES / "two_processes_back.yaml", "output=two.sigmf-meta", "link=ipc://link")
    sender.result()
    blocks = describe_file_source("capture.sigmf-meta"), {"type": "channelizer", "spacing": "25k"}
    run(
        "run",
        write_flowgraph(
            tmp_path, *blocks, {"type": "fm_demod"}, describe_file_sink("one.sigmf-meta")
        ),
    )
    (meta, one), (other_meta, two) = (read_sigmf(tmp_path / name) for name in ("one", "two"))
    assert meta == other_meta
    harness.assert_close(two.view(np.float32), one.view(np.float32))
