"""Random trees and diamonds of real blocks, from recordings with gaps to files, run by the command.

Batches, threads and fusion are random too, and on a GPU the device of each block.
"""

import json
import os
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import signal

import harness
import references
from recording_files import build_core_fields, describe_file_sink, describe_file_source, write_sigmf

SEED = os.environ.get("BANDSAW_SEED", "0")
GRAPH_COUNTS = {"cpu": 60, "cuda": 8}  # most kernels of a graph have to be compiled


@dataclass(frozen=True)
class Output:
    name: str
    values: np.ndarray
    rate: float


class RandomGraph:
    def __init__(self, rng, device, directory):
        self.directory, self.stored_count, self.lost_count = directory, 0, 0
        self.rng, self.device, self.blocks, self.chains = rng, device, {}, []

    def draw_integer(self, low, high):
        """Uniform in the logarithm."""
        return int(low * ((high + 1) / low) ** self.rng.random())

    def draw_taps(self, max_count):
        return harness.generate_taps(self.rng, self.draw_integer(2, max_count))

    def add(self, writer, block):
        name = f"b{len(self.blocks)}"
        self.blocks[name] = block
        self.chains.append(f"{writer} -> {name}")
        return name

    def add_processor(self, writer, block_type, **params):
        params = {key: np.asarray(value).tolist() for key, value in params.items()}
        device = "cpu" if self.rng.random() < 0.3 else self.device
        return self.add(writer, {"type": block_type, "device": device} | params)

    def add_scale(self, x):
        return Output(self.add_processor(x.name, "convert", scale=-0.5), x.values * -0.5, x.rate)

    def add_shift(self, x):
        turns = self.rng.uniform(-0.5, 0.5)
        mixer = np.exp(2j * np.pi * turns * np.arange(len(x.values)))[:, None]
        name = self.add_processor(x.name, "shift", offset=turns * x.rate)
        return Output(name, x.values * mixer, x.rate)

    def add_filter(self, x):
        taps, down = self.draw_taps(400), self.draw_integer(1, 5)
        name = self.add_processor(x.name, "filter", taps=taps, decimation=down)
        return Output(name, references.convolve(x.values, taps, down), x.rate / down)

    def add_resample(self, x):
        taps, (up, down) = self.draw_taps(60), self.rng.choice([1, 2, 3, 5], 2, replace=False)
        taps = np.resize(taps, len(taps) + up)
        name = self.add_processor(x.name, "resample", taps=taps, rate=x.rate * up / down)
        values = signal.upfirdn(references.to_double_precision(taps), x.values, up, down, axis=0)
        return Output(name, values, x.rate * up / down)

    def add_diamond(self, x):
        """Its branches are equally long, but one waits for whole rows."""
        size = self.draw_integer(8, 3000)
        delayed_branch = x.name
        if x.values.shape[1] == 1:
            delayed_branch = self.add_processor(
                self.add_processor(x.name, "fft", size=size), "ifft"
            )
        direct_branch = self.add_shift(x)
        name = self.add_processor(delayed_branch, "multiply")
        self.chains.append(f"{direct_branch.name} -> {name}.b")
        return Output(name, x.values * direct_branch.values, x.rate)

    def add_channelize(self, x):
        channels = self.draw_integer(2, 64)
        down = int(self.rng.integers(1 + channels // 4, channels + 1))
        taps = self.draw_taps(6 * channels)
        name = self.add_processor(
            x.name, "channelizer", channels=channels, decimation=down, taps=taps
        )
        return Output(name, references.channelize(x.values, taps, channels, down), x.rate / down)

    def add_fast_convolution(self, x):
        taps = self.draw_taps(100)
        overlap = len(taps) - 2 + self.draw_integer(1, 10)
        rows = self.add_processor(
            x.name, "fft", size=2 * overlap + self.draw_integer(1, 500), overlap=overlap
        )
        name = self.add_processor(self.add_processor(rows, "multiply", taps=taps), "ifft")
        return Output(name, references.convolve(x.values, taps), x.rate)

    def add_random_block(self, x):
        operations = [
            self.add_scale,
            self.add_shift,
            self.add_filter,
            self.add_resample,
            self.add_diamond,
        ]
        operations += (
            [self.add_channelize, self.add_fast_convolution] * 2 * (x.values.shape[1] == 1)
        )
        operations += [self.add_second_source] * (x.rate >= 1 and len(x.values) > 1)
        return operations[self.rng.integers(len(operations))](x)

    def add_recording(self, length=None, rate=1000, width=1):
        """Adds a source with up to two gaps."""
        length = length or self.draw_integer(2000, 60_000)
        edges = np.unique(self.rng.integers(1, length, 2 * self.draw_integer(1, 3) - 2))
        ranges = np.r_[0, edges[: len(edges) // 2 * 2], length].reshape(-1, 2)
        values = np.zeros((length, width), complex)
        captures, stored = [], []
        for first, end in ranges.tolist():
            captures.append(
                build_core_fields(sample_start=sum(map(len, stored)), global_index=first)
            )
            values[first:end] = harness.generate_noise(self.rng, (end - first, width))
            stored.append(values[first:end].astype("c8"))
        samples = np.concatenate(stored).ravel()
        name = f"in{len(self.blocks)}"
        path = write_sigmf(
            self.directory / name, samples, captures, sample_rate=rate, num_channels=width
        )
        self.blocks[name] = describe_file_source(path)
        self.stored_count += samples.size
        self.lost_count += values.size - samples.size
        return Output(name, values, rate)

    def add_second_source(self, x):
        """Multiplies by another recording, which has its own gaps."""
        other = self.add_recording(len(x.values), x.rate, x.values.shape[1])
        first, second = self.rng.permutation([x.name, other.name])
        name = self.add_processor(first, "multiply")
        self.chains.append(f"{second} -> {name}.b")
        return Output(name, x.values * other.values, x.rate)


def check_graph(run, directory, device, index):
    random_graph = RandomGraph(harness.create_rng(SEED, device, index), device, directory)
    outputs, read = [random_graph.add_recording()], set()
    for _ in range(random_graph.draw_integer(2, 6)):
        x = outputs[-random_graph.draw_integer(1, len(outputs))]
        read.add(x.name)
        outputs.append(random_graph.add_random_block(x))
    written = [x for x in outputs if x.name not in read or random_graph.rng.random() < 0.2]
    for x in written:
        random_graph.add(x.name, describe_file_sink(f"{x.name}.cf32"))
    graph = json.dumps({"blocks": random_graph.blocks, "connect": random_graph.chains}, default=str)
    (directory / "graph.yaml").write_text(graph)
    flags = [
        "--threads",
        random_graph.draw_integer(1, 5),
        "--batch",
        random_graph.draw_integer(30, 100_000),
    ]
    flags += ["--no-fuse"] * (random_graph.rng.random() < 0.3)
    run("run", "graph.yaml", "--device", device, "--stats", "stats.json", *flags)

    for x in written:
        values = np.fromfile(directory / f"{x.name}.cf32", "c8").reshape(-1, x.values.shape[1])
        harness.assert_close(values, x.values, context=f"at {x.name} with {flags}")
    stats = json.loads((directory / "stats.json").read_text())
    assert (stats["samples_in"], stats["samples_lost"]) == (
        random_graph.stored_count,
        random_graph.lost_count,
    )


@pytest.mark.parametrize("index", range(GRAPH_COUNTS["cpu"]))
def test_on_cpu(run, tmp_path, index):
    check_graph(run, tmp_path, "cpu", index)


@pytest.mark.parametrize("index", range(GRAPH_COUNTS["cuda"]))
def test_on_mixed_devices(run, tmp_path, gpu, index):
    check_graph(run, tmp_path, "cuda", index)
