"""bandsaw.channelize and its streaming form, on the arrays of NumPy, CuPy and PyTorch."""

import concurrent.futures
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest

import bandsaw
import doc_examples
import harness
import references
from recording_files import build_core_fields, write_sigmf

RNG = harness.create_rng("python")
TAPS = harness.generate_taps(RNG, 100)
SIGNAL = harness.generate_noise(RNG, 200_003).astype(np.complex64)


@pytest.fixture(params=["numpy", "cupy", "torch-cpu", "torch-cuda"])
def to_array(request):
    """Converts a NumPy array to the array type under test."""
    if request.param == "numpy":
        return np.asarray
    if request.param != "torch-cpu":
        request.getfixturevalue("gpu")
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    torch = pytest.importorskip("torch")
    return lambda x: torch.as_tensor(x, device=request.param.removeprefix("torch-"))


def to_numpy(y):
    return y.get() if hasattr(y, "get") else y.cpu().numpy() if hasattr(y, "cpu") else y


def assert_channels(y, x, taps=TAPS):
    harness.assert_close(to_numpy(y), references.channelize(x, taps, 16, 8))


def test_result_has_the_input_library_and_device(to_array):
    x = to_array(SIGNAL)
    y = bandsaw.channelize(x, channels=16, taps=to_array(TAPS))
    assert type(y) is type(x) and getattr(y, "device", None) == getattr(x, "device", None)
    assert_channels(y, SIGNAL)


def test_cached_plan_retains_no_state(to_array):
    for length in 5000, 1, 77, 5000:
        assert_channels(
            bandsaw.channelize(to_array(SIGNAL[-length:]), 16, taps=TAPS), SIGNAL[-length:]
        )
    assert tuple(bandsaw.channelize(to_array(SIGNAL[:0]), 16, taps=TAPS).shape) == (0, 16)


def test_changed_taps_invalidate_the_cached_plan(tmp_path):
    taps, x = harness.generate_taps(RNG, 50, is_complex=True), SIGNAL[:999]
    for _ in range(2):
        taps *= 1j
        taps.tofile(tmp_path / "taps.cf32")
        for taps_argument in taps, list(taps), tmp_path / "taps.cf32":
            assert_channels(bandsaw.channelize(x, 16, taps=taps_argument), x, taps)


def test_strided_and_conjugated_views(to_array):
    x = to_array(SIGNAL[:9000])
    assert_channels(bandsaw.channelize(x[1::3], 16, taps=TAPS), SIGNAL[1:9000:3])
    assert_channels(bandsaw.channelize(x.conj(), 16, taps=TAPS), SIGNAL[:9000].conj())
    assert_channels(bandsaw.channelize(x.conj().imag, 16, taps=TAPS), -SIGNAL[:9000].imag)


def test_integer_pairs_at_an_odd_address(to_array):
    integers = RNG.integers(-(2**15), 2**15, 400_001).astype(np.int16)
    y = bandsaw.channelize(to_array(integers)[1:].reshape(-1, 2), 16, taps=TAPS)
    assert_channels(y, (integers[1::2] + 1j * integers[2::2]) / 2**15)


@pytest.mark.parametrize("dtype", ["c16", ">c8", "f8", "f4"])
def test_other_float_dtypes(dtype):
    x = (SIGNAL if "c" in dtype else SIGNAL.real)[:999].astype(dtype)
    assert_channels(bandsaw.channelize(x, 16, taps=TAPS), x)


def test_chunked_output_equals_single_call_output(to_array):
    channelizer = bandsaw.Channelizer(spacing="25k", rate=400e3, freq=100e6, taps=TAPS)
    boundaries = [0, 3, 3, 90, 91, 70_000, len(SIGNAL)]
    for _ in range(2):
        chunks = [
            channelizer.process(to_array(SIGNAL[a:b])) for a, b in itertools.pairwise(boundaries)
        ]
        assert [len(chunk) for chunk in chunks] == list(np.diff(np.array(boundaries) // 8))
        assert_channels(
            np.concatenate([*map(to_numpy, chunks), to_numpy(channelizer.finish())]), SIGNAL
        )
    assert channelizer.output.rate == 50e3
    assert list(channelizer.output.frequencies) == [100e6 + 25e3 * k for k in range(-8, 8)]


def test_threads_do_not_share_a_plan(to_array):
    inputs = [SIGNAL[i * 20_000 :][:20_000] for i in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outputs = pool.map(
            lambda x: to_numpy(bandsaw.channelize(to_array(x), 16, taps=TAPS)), inputs
        )
    for x, y in zip(inputs, outputs):
        assert_channels(y, x)
    bandsaw.forget_plans()


def test_work_is_enqueued_on_the_current_cuda_stream(gpu):
    cupy = pytest.importorskip("cupy")
    channelizer = bandsaw.Channelizer(16, taps=TAPS)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
    chunks = []
    for delay, stream, chunk in zip([30, 0, 10, 0], streams, np.array_split(SIGNAL, 4)):
        with stream:
            source, x, busy = cupy.asarray(chunk), cupy.zeros(len(chunk), "c8"), cupy.ones(2**26)
            for _ in range(delay):
                busy += 1
            x += source
            chunks.append(channelizer.process(x, last=stream is streams[-1]))
    cupy.cuda.Device().synchronize()
    assert_channels(np.concatenate([y.get() for y in chunks]), SIGNAL)


def test_stateful_chain_rejects_a_second_stream(running_sum):
    chain, ones = bandsaw.Chain([("running_sum", {})], threads=4), np.ones(10**6, np.complex64)
    sums = np.concatenate([chain.process(ones[:5]), chain.process(ones[5:], last=True)])
    assert np.array_equal(sums[:, 0], np.arange(1, 10**6 + 1))
    with pytest.raises(bandsaw.Error, match="ended"):
        chain.process(SIGNAL)


@pytest.mark.parametrize(
    "x, params, error, pattern",
    [
        ([1j, 2], {"channels": 4}, TypeError, "not list"),
        (np.ma.ones(9), {"channels": 4}, TypeError, "not MaskedArray"),
        (np.ones(9, bool), {"channels": 4}, TypeError, "bool"),
        (np.ones(9, np.float16), {"channels": 4}, TypeError, "float16"),
        (np.ones(9, np.int64), {"channels": 4}, TypeError, "int64"),
        (np.ones(()), {"channels": 4}, ValueError, "no axes"),
        (np.ones((9, 3, 3)), {"channels": 4}, ValueError, "shape"),
        (np.ones((9, 3)), {"channels": 4}, bandsaw.Refused, r"channelizer.*\b3\b"),
        (np.ones(9), {}, bandsaw.Refused, "channels.*spacing"),
        (np.ones(9), {"spacing": "25k"}, TypeError, "spacing.*rate"),
        (np.ones(9), {"chanels": 4}, bandsaw.Refused, "chanels"),
    ],
)
def test_invalid_arguments_are_rejected(x, params, error, pattern):
    with pytest.raises(error, match=pattern):
        bandsaw.channelize(x, **params)


def test_chunk_layout_must_match_the_first_chunk():
    channelizer = bandsaw.Channelizer(4)
    with pytest.raises(ValueError, match="no samples"):
        channelizer.finish()
    channelizer.process(SIGNAL[:9])
    with pytest.raises(ValueError, match="float32.*the first was complex64"):
        channelizer.process(SIGNAL[:9].real)


def test_run_executes_a_flowgraph_file(tmp_path):
    SIGNAL.tofile(tmp_path / "in_1Msps.cf32")
    variables = {"input": tmp_path / "in_1Msps.cf32", "output": tmp_path / "out.cf32"}
    graph = doc_examples.ROOT / "flowgraphs" / "examples" / "fft_filter.yaml"
    assert bandsaw.run(graph, variables | {"taps": TAPS})["samples_in"] == len(SIGNAL)
    expected = references.convolve(SIGNAL[:, None].astype(complex), TAPS)
    harness.assert_close(np.fromfile(tmp_path / "out.cf32", np.complex64), expected[:, 0])
    with pytest.raises(bandsaw.Refused, match="exists"):
        bandsaw.run(graph, variables)


def test_paths_as_bytes_and_numbers_as_arrays(tmp_path):
    with bandsaw.Graph("cpu") as graph:
        graph.add("in", "signal_source", samples=np.array(10))
        graph.add("out", "file_sink", path=bytes(tmp_path / "out.cf32"))
        graph.connect("in -> out")
        graph.run()
    assert (tmp_path / "out.cf32").stat().st_size == 80


def test_block_warnings_are_logged(caplog):
    bandsaw.Channelizer(8, taps_per_channel=12).process(SIGNAL[:9])
    assert re.search(r"channelizer.*\b12\b", caplog.text)


def start_publisher(directory, captures=(), **params):
    graph = bandsaw.Graph("cpu")
    recording = write_sigmf(directory / "in", SIGNAL, captures, sample_rate=400_000)
    graph.add("in", "file_source", path=recording, freq=1e8)
    graph.add("split", "channelizer", channels=16, taps=TAPS)
    graph.add("out", "zmq_sink", address=f"ipc://{directory}/s", **params)
    graph.connect("in -> split -> out")
    graph.start()
    return graph


def test_subscribing_to_a_channel(tmp_path):
    with (
        start_publisher(tmp_path) as graph,
        bandsaw.subscribe(f"ipc://{tmp_path}/s", 100.05e6) as channel,
    ):
        assert (channel.stream.rate, *channel.stream.frequencies) == (50e3, 100.05e6)
        samples = np.concatenate(list(channel))
        assert channel.samples_lost == 0 and graph.wait(60)
    harness.assert_close(samples, references.compute_single_channel(SIGNAL, TAPS, 16, 8, 2))


def test_subscriber_receives_a_long_gap_as_zeros(tmp_path):
    gap = 8 * 5_000_000
    captures = [
        build_core_fields(sample_start=0, global_index=0),
        build_core_fields(sample_start=80, global_index=80 + gap),
    ]
    with (
        start_publisher(tmp_path, captures),
        bandsaw.subscribe(f"ipc://{tmp_path}/s", "100M") as channel,
    ):
        samples = np.concatenate(list(channel))
        assert gap // 8 - len(TAPS) < channel.samples_lost < gap // 8
    after_gap = np.pad(SIGNAL[80:], (80, 0))
    harness.assert_close(
        samples[gap // 8 :], references.compute_single_channel(after_gap, TAPS, 16, 8, 0)
    )


def test_ctrl_c_interrupts_the_wait_for_a_sender(tmp_path):
    script = f"""import bandsaw, signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
bandsaw.subscribe("ipc://{tmp_path}/nobody", timeout=1000)"""
    command, directory = [sys.executable, "-c", script], doc_examples.ROOT / "apps" / "python"
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60)
    assert "KeyboardInterrupt" in result.stderr.splitlines()  # a log message may follow
