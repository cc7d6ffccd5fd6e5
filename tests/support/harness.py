"""Runs chains of blocks in-process and compares them with float64 references.

A module in tests/cases/ lists its `CASES`, and test_block_cases.py runs each in many ways.
Other tests use `process` and `assert_close`.
"""

import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bandsaw import Graph, SampleType, Stream

TOLERANCE = 2e-6
ALL_FORMATS = [
    f"{kind}{component}{order}"
    for kind in "cr"
    for component in ("f64", "f32", "i32", "u32", "i16", "u16", "i8", "u8")
    for order in ([""] if component.endswith("8") else ["_le", "_be"])
]


@dataclass(frozen=True)
class Chain:
    """Blocks in series, between an app_source and an app_sink."""

    blocks: list[tuple[str, dict]]
    """Type and parameters of each. An array among those is passed as a raw taps file."""
    format: str = "cf32"
    out_format: str | None = None
    width: int = 1
    rate: float = 1e6
    freq: float | None = None
    inputs: int = 1
    """With two, the first block gets them on its ports a and b."""


@dataclass(frozen=True)
class Case:
    name: str
    chain: Chain
    reference: Callable[..., np.ndarray]
    """From each input as float64 or complex128 [time][column], not empty, to the output."""
    memory: int = 1
    """Input frames over which one sample can reach, in either direction."""
    work: float = 50
    """Operations of the reference per input sample, which bound the length of the input."""
    signal: Callable[..., np.ndarray] | None = None
    """From a generator and (frames, width) to the input, if noise is unsuitable."""
    tolerance: float = TOLERANCE
    recursive: bool = False
    """After a NaN its output is finite again, but need not equal the reference."""
    on_gpu: bool = True
    """False saves the GPU's compiler a case that adds nothing there."""
    capabilities: tuple[int, ...] = ()
    """Also runs with the kernels for these older GPUs, and is compiled where there is no GPU."""
    sanitizer: bool = False


@dataclass
class Result:
    samples: np.ndarray
    """As stored, [time][column]."""
    stream: Stream
    stats: dict
    notes: list[str] = field(default_factory=list)

    @property
    def values(self):
        return decode(self.samples, self.stream.type)


def create_rng(*keys):
    """Seeded by its arguments, so that every run and every worker draws the same."""
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def generate_noise(rng, shape, is_complex=True):
    """Values that float32 holds exactly."""
    parts = rng.standard_normal((2, *np.atleast_1d(shape)), np.float32).astype(float)
    return parts[0] + 1j * parts[1] if is_complex else parts[0]


def generate_taps(rng, count, is_complex=False):
    """Asymmetric, with no small ones at the ends to hide an error, and of gain 1 for noise."""
    taps = generate_noise(rng, count, is_complex) / np.sqrt(count * (1 + is_complex))
    return taps.astype(np.complex64 if is_complex else np.float32)


def get_half_range(sample_type):
    return 2.0 ** (8 * sample_type.dtype.itemsize - 1)


def encode(values, sample_type):
    dtype = sample_type.dtype
    values = values if sample_type.is_complex else values.real
    if dtype.kind in "fc":
        return values.astype(dtype)
    if sample_type.is_complex:
        values = np.stack([values.real, values.imag], axis=-1)
    half = get_half_range(sample_type)
    counts = np.clip(np.rint(values * half), -half, half - 1)
    return (counts + half * (dtype.kind == "u")).astype(dtype)


def decode(samples, sample_type):
    if sample_type.dtype.kind in "fc":
        return samples.astype(complex if sample_type.is_complex else float)
    values = samples / get_half_range(sample_type) - (sample_type.dtype.kind == "u")
    return values[..., 0] + 1j * values[..., 1] if sample_type.is_complex else values


def compute_rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2)) if values.size else 0.0


def assert_close(actual, expected, tolerance=TOLERANCE, context=""):
    assert actual.shape == expected.shape, context
    errors = np.abs(actual - expected)
    allowed = tolerance * compute_rms(expected) + 1e-15
    if not compute_rms(errors) <= allowed:
        worst = np.unravel_index(np.argmax(errors), errors.shape)
        raise AssertionError(
            f"RMS error {compute_rms(errors):.3g} over {allowed:.3g}; "
            f"at {worst} of {errors.shape}, {actual[worst]} should be {expected[worst]} {context}"
        )


def assert_matches(result, expected, tolerance=TOLERANCE, context=""):
    """An integer must be the nearest one that fits, but for the tolerance."""
    sample_type = result.stream.type
    if sample_type.dtype.kind in "fc":
        assert_close(result.values, expected, tolerance, context)
        return
    assert result.values.shape == expected.shape, context
    count = 1 / get_half_range(sample_type)
    margin = 10 * tolerance * np.abs(expected).max(initial=0)
    for part in np.real, np.imag:
        errors = np.abs(part(result.values) - np.clip(part(expected), -1, 1 - count))
        assert errors.max(initial=0) <= count / 2 + margin, context


def convert_to_setting(value, path):
    if not isinstance(value, np.ndarray):
        return value
    is_complex = np.iscomplexobj(value)
    path = path.with_suffix(".cf32" if is_complex else ".f32")
    value.astype(np.complex64 if is_complex else np.float32).tofile(path)
    return path


def add_blocks(graph, chain, directory):
    """Adds and connects the blocks and the sink out, and returns the name of the first."""
    names = [f"{block_type}{i}" for i, (block_type, _) in enumerate(chain.blocks)]
    for name, (block_type, params) in zip(names, chain.blocks):
        graph.add(name, block_type)
        for param, value in params.items():
            graph.set(
                name, **{param: convert_to_setting(value, Path(directory) / f"{name}_{param}")}
            )
    graph.add("out", "app_sink", **({"format": chain.out_format} if chain.out_format else {}))
    names.append("out")
    graph.connect(*(f"{writer} -> {reader}" for writer, reader in itertools.pairwise(names)))
    return names[0]


def build_graph(graph, chain, directory):
    """Adds the chain, with its sources in0 and in1 and its sink out."""
    first = add_blocks(graph, chain, directory)
    for i in range(chain.inputs):
        graph.add(
            f"in{i}", "app_source", format=chain.format, rate=chain.rate, channels=chain.width
        )
        if chain.freq is not None:
            graph.set(f"in{i}", freq=chain.freq)
        graph.connect(f"in{i} -> {first}" + (f".{'ab'[i]}" if chain.inputs > 1 else ""))


def pull_available(graph, name="out"):
    """Returns the frames that a sink has without more input."""
    frames = max(1, 2**18 // graph.stream(name).width)
    chunks = [graph.pull(name, frames)]
    while len(chunks[-1]):
        chunks[-1] = chunks[-1].copy()
        chunks.append(graph.pull(name, frames))
    return np.concatenate(chunks)


def push_and_pull(graph, inputs, pushes):
    """Pushes into in0, in1 in chunks of the sizes in `pushes`, and returns the whole output."""
    pending = {f"in{i}": frames for i, frames in enumerate(inputs)}
    chunks = []
    sizes = itertools.cycle(pushes)
    while pending:
        progress = 0
        for name, frames in list(pending.items()):
            pushed_count = graph.push(name, frames[: next(sizes)])
            pending[name] = frames[pushed_count:]
            if pushed_count == len(frames):
                graph.finish(name)
                del pending[name]
            progress += pushed_count + (name not in pending)
        chunks.append(pull_available(graph))
        assert progress or len(chunks[-1]), "the graph makes no progress"
    assert graph.wait(60), "the graph does not end"
    return np.concatenate(chunks)


def process_chain(chain, inputs, directory, device="cpu", pushes=(2**62,), **options):
    """Runs the chain over `inputs`: a list of values, or of samples already in its format."""
    sample_type = SampleType.named(chain.format)
    inputs = [x if x.dtype == sample_type.dtype else encode(x, sample_type) for x in inputs]
    with Graph(device, **{"poison": True} | options) as graph:
        build_graph(graph, chain, directory)
        graph.start()
        samples = push_and_pull(graph, inputs, pushes)
        return Result(samples, graph.stream("out"), graph.stats(), graph.notes)


def plan_chain(chain, directory, device="cpu", **options):
    """Returns the output stream and the log messages. Raises bandsaw.Refused."""
    with Graph(device, **options) as graph:
        build_graph(graph, chain, directory)
        graph.plan()
        return graph.stream("out"), graph.notes
