"""The cases of tests/cases/ on the caller's own buffers."""

import ctypes
import mmap

import numpy as np
import pytest

import bandsaw
import harness
from block_cases import CASES, Trial, parametrize_cases


def outputs_floats(chain):
    formats = [chain.out_format, *(params.get("format") for _, params in chain.blocks)]
    formats += [chain.format] * (chain.blocks[0][0] == "pick")  # it keeps its input's
    return all(bandsaw.SampleType.named(name).dtype.kind in "fc" for name in formats if name)


CHAINS = [case for case in CASES if case.chain.inputs == 1 and outputs_floats(case.chain)]


def allocate_guarded(size, at_end):
    """Returns bytes that end or start at an inaccessible guard page."""
    usable_bytes = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, usable_bytes + 2 * mmap.PAGESIZE), np.uint8)
    for offset in 0, usable_bytes + mmap.PAGESIZE:
        page = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    first = mmap.PAGESIZE + (usable_bytes - size) * at_end
    return memory[first : first + size]


def process_on_cpu(graph, chunk, last, rng):
    stream = graph.stream("out")
    capacity = graph.get_output_capacity(len(chunk), last)
    source = allocate_guarded(chunk.nbytes, rng.integers(2))
    source[:] = chunk.reshape(-1).view(np.uint8)
    target = allocate_guarded(capacity * stream.width * stream.type.dtype.itemsize, rng.integers(2))
    target[:] = 0xFF
    frames = graph.process(source.ctypes.data, len(chunk), last, target.ctypes.data)
    assert frames <= capacity
    return target.view(stream.type.dtype).reshape(capacity, stream.width)[:frames]


def process_on_gpu(graph, chunk, last, rng):
    """The margins of the input and the output are NaN, and the output's must stay so."""
    cupy = pytest.importorskip("cupy")
    stream, margin = graph.stream("out"), 4096
    capacity = graph.get_output_capacity(len(chunk), last)
    size = capacity * stream.width * stream.type.dtype.itemsize
    source = cupy.asarray(np.pad(chunk.reshape(-1).view(np.uint8), margin, constant_values=0xFF))
    target = cupy.full(size + 2 * margin, 0xFF, np.uint8)
    frames = graph.process(source.data.ptr + margin, len(chunk), last, target.data.ptr + margin)
    target = target.get()
    assert (target[:margin] == 0xFF).all() and (target[-margin:] == 0xFF).all()
    return target[margin:-margin].view(stream.type.dtype).reshape(capacity, stream.width)[:frames]


def check_in_chunks(case, device, directory):
    trial = Trial(case, device, directory)
    rng, process = trial.rng, process_on_cpu if device == "cpu" else process_on_gpu
    frames = trial.draw_integer(trial.max_frames * 0.4, trial.max_frames * 0.5)
    (x,) = trial.make_inputs(frames)
    expected = trial.compute_expected([x])
    small = trial.draw_integer(1, min(frames, case.memory + 9))
    for boundaries, batch in (
        ([], 0),
        ([small, small, *rng.integers(frames, size=3), frames], frames // 9),
    ):
        with bandsaw.Graph(device, borrows=True, batch=batch, threads=3) as graph:
            harness.build_graph(graph, case.chain, directory)
            chunks = np.split(x, sorted(boundaries))
            outputs = [process(graph, chunk, chunk is chunks[-1], rng) for chunk in chunks]
            harness.assert_close(
                np.concatenate(outputs), expected, case.tolerance, f"split at {boundaries}"
            )


@parametrize_cases(CHAINS)
def test_on_cpu(case, tmp_path):
    check_in_chunks(case, "cpu", tmp_path)


@parametrize_cases(
    [case for case in CHAINS if case.on_gpu and (case.sanitizer or case.capabilities)]
)
def test_on_gpu(case, tmp_path, gpu):
    check_in_chunks(case, "cuda", tmp_path)


@pytest.mark.parametrize(
    "chains",
    [["x -> y"], ["x -> a -> y", "a -> z"], ["x -> a -> y", "x -> z"], ["x -> a -> z"]],
    ids=str,
)
def test_only_a_linear_chain_is_accepted(chains):
    types = {"x": "app_source", "a": "convert", "y": "app_sink", "z": "null_sink"}
    with bandsaw.Graph("cpu", borrows=True) as graph:
        for name in set(types) & set("".join(chains)):
            graph.add(name, types[name])
        graph.connect(*chains)
        with pytest.raises(bandsaw.Refused, match="one chain"):
            graph.get_output_capacity(1, True)


@pytest.mark.parametrize("borrows", [False, True])
def test_a_graph_either_borrows_or_starts(borrows, tmp_path):
    with bandsaw.Graph("cpu", borrows=borrows) as graph:
        harness.build_graph(graph, harness.Chain([("convert", {})]), tmp_path)
        with pytest.raises(bandsaw.Refused, match="borrows"):
            graph.start() if borrows else graph.get_output_capacity(1, True)


def test_integer_output_is_rejected_because_clipping_is_not_reported():
    with pytest.raises(bandsaw.Refused, match="output floats, not cs8"):
        bandsaw.Chain([("convert", {"format": "cs8"})]).process(np.ones(3, np.complex64))
