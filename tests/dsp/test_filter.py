"""Parameters of filter, fft, multiply, ifft and convert. tests/cases/ checks their arithmetic."""

import json

import numpy as np
import pytest
from scipy import signal

import harness
import references
from bandsaw import Error, Graph, Refused
from harness import Chain

TAPS = signal.firwin(129, 1 / 4, window=("kaiser", 8))
FFT_FILTER_BLOCKS = [
    ("fft", {"size": 512, "overlap": 128}),
    ("multiply", {"taps": TAPS}),
    ("ifft", {}),
]


@pytest.mark.parametrize(
    "blocks", [[("filter", {"taps": TAPS})], FFT_FILTER_BLOCKS], ids=["filter", "fft"]
)
@pytest.mark.parametrize("chunk_size", [1, 127, 128, 1000])
def test_output_is_correct_at_chunk_boundaries(blocks, chunk_size, tmp_path):
    x = harness.generate_noise(harness.create_rng(), 10_000)
    result = harness.process_chain(Chain(blocks), [x], tmp_path, pushes=[chunk_size])
    assert np.abs(result.values[:, 0] - np.convolve(x, TAPS)).max() < 2e-6


@pytest.mark.parametrize("count", [1000, 100])
def test_output_includes_filter_tail(count, device, tmp_path):
    chain = Chain([("filter", {"taps": np.ones(101)})])
    result = harness.process_chain(chain, [np.ones(count)], tmp_path, device)
    assert len(result.values) == count + 100
    harness.assert_close(result.values[:, 0], np.convolve(np.ones(count), np.ones(101)))


def test_history_does_not_deadlock_smallest_ring(device, tmp_path):
    rng = harness.create_rng()
    x, taps = harness.generate_noise(rng, (10**6, 1)), harness.generate_taps(rng, 100)
    chain = Chain([("filter", {"taps": taps})])
    # A million batches take minutes on a shared GPU, whose rings are no larger for batches of 499.
    for length, batch in [(10**6, 1)] if device == "cpu" else [(10**6, 499), (1000, 1)]:
        result = harness.process_chain(chain, [x[:length]], tmp_path, device, batch=batch)
        harness.assert_close(result.values, references.convolve(x[:length], taps))


@pytest.mark.parametrize("width, decimation", [(1, 8192), (40, 4096)])
def test_long_sums_of_one_sign_stay_accurate(width, decimation, device, tmp_path):
    taps = np.full(2**19 // width, 0.1, np.float32)
    x = np.full((len(taps), width), 0.7, np.float32)
    chain = Chain([("filter", {"taps": taps, "decimation": decimation})], "f32", width=width)
    result = harness.process_chain(chain, [x], tmp_path, device)
    harness.assert_close(result.values, references.convolve(x.astype(float), taps, decimation))


def measure_response(directory, sample_format, params):
    """Return frequencies in kHz at a rate of 100k, the gain in dB at each, and the taps."""
    decimation = params.get("decimation", 1)
    chain = Chain([("filter", params)], sample_format, width=decimation + 1, rate=100e3)
    # Column c has its impulse at time c, so together the columns contain every tap.
    impulses = np.eye(decimation + 1)
    taps = (
        harness.process_chain(chain, [impulses], directory).values[:, decimation - 1 :: -1].ravel()
    )
    gains = 20 * np.log10(np.abs(np.fft.fft(taps, 2**15)) + 1e-30)
    return np.fft.fftfreq(2**15, 1 / 100), gains, taps


@pytest.mark.parametrize(
    "sample_format, params, passbands, stopbands",
    [
        ("cf32", {"high": "10k"}, [(-10, 10)], [(-50, -15), (15, 50)]),
        ("f32", {"low": 0, "high": "10k", "transition": "1k"}, [(0, 10)], [(11, 50)]),
        ("f32", {"high": "45k", "attenuation": 120}, [(0, 45)], [(49.99, 50)]),
        ("f32", {"low": "10k", "transition": "2k"}, [(10, 50)], [(0, 8)]),
        ("cf32", {"low": "1k"}, [(-50, -1), (1, 50)], [(-0.5, 0.5)]),
        ("f32", {"low": 300, "high": "3k"}, [(-3, -0.3), (0.3, 3)], [(0, 0), (3.3, 50)]),
        ("cf32", {"low": "1k", "high": "5k"}, [(1, 5)], [(-50, 0), (6, 50)]),
        ("cf32", {"low": "-9k", "high": "-1k", "attenuation": 50}, [(-9, -1)], [(1, 50)]),
        ("cf32", {"decimation": 5}, [(-8, 8)], [(-50, -12), (12, 50)]),
        ("cf32", {"decimation": 5, "high": "9k"}, [(-9, 9)], [(11, 50)]),
    ],
    ids=str,
)
def test_designed_filter_meets_its_mask(sample_format, params, passbands, stopbands, tmp_path):
    frequencies, gains, taps = measure_response(tmp_path, sample_format, params)
    assert np.iscomplexobj(taps) == (sample_format == "cf32")
    for low, high in passbands:
        assert np.abs(gains[(low <= frequencies) & (frequencies <= high)]).max() < 0.1
    for low, high in stopbands:
        max_gain = gains[(low <= frequencies) & (frequencies <= high)].max()
        assert max_gain < -params.get("attenuation", 80)


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize("shift", [False, True])
def test_fft_reports_bin_frequencies(size, shift, tmp_path):
    chain = Chain([("fft", {"size": size, "overlap": 2, "shift": shift})], rate=20, freq=100)
    stream, _ = harness.plan_chain(chain, tmp_path)
    bins = 100 + np.fft.fftfreq(size, 1 / 20)
    assert stream.frequencies == pytest.approx(np.sort(bins) if shift else bins)
    assert stream.rate == pytest.approx(20 / (size - 2))


@pytest.mark.parametrize(
    "blocks, delay",
    [
        ([("filter", {"taps": TAPS, "decimation": 2})], 64),
        ([("filter", {"taps": [0, 1, 0, 0, 0, 0]})], 1),
        (FFT_FILTER_BLOCKS, 64),
        ([("channelizer", {"channels": 4})], 55.5),
    ],
)
def test_timestamp_compensates_group_delay(blocks, delay, tmp_path):
    global_fields = {"core:datatype": "cf32_le", "core:sample_rate": 1000, "core:version": "1.2.0"}
    capture = {"core:sample_start": 0, "core:datetime": "1970-01-01T00:00:01Z"}
    meta = tmp_path / "input.sigmf-meta"
    meta.write_text(json.dumps({"global": global_fields, "captures": [capture], "annotations": []}))
    meta.with_suffix(".sigmf-data").write_bytes(bytes(80))
    with Graph("cpu") as graph:
        graph.add("in", "file_source", path=meta)
        graph.connect(f"in -> {harness.add_blocks(graph, Chain(blocks), tmp_path)}")
        graph.plan()
        assert graph.stream("out").time_ns == 1e9 - delay * 1e6


def test_two_inputs_must_be_equally_long(tmp_path):
    with pytest.raises(Error, match="equally long"):
        harness.process_chain(
            Chain([("multiply", {})], inputs=2), [np.ones(9), np.ones(8)], tmp_path
        )


FFT = ("fft", {"size": 8, "overlap": 2})


@pytest.mark.parametrize(
    "blocks, pattern",
    [
        ([("filter", {})], "taps.*low.*high.*decimation"),
        ([("filter", {"high": "600k"})], "between 0 and 500k"),
        ([("filter", {"low": "2k", "high": "1k"})], "low.*2k.*high.*1k"),
        ([("filter", {"high": "400k", "transition": "200k"})], "does not fit.* to 100000"),
        ([("filter", {"high": "1k", "transition": 0})], "over the limit"),
        ([("filter", {"high": "1k", "transition": 1e-9})], "over the limit"),
        ([("filter", {"taps": [1, 1], "high": "1k"})], "high.*taps"),
        ([("filter", {"taps": np.zeros(2**20 + 1)})], "limit of 1048576"),
        ([("fft", {"size": 2**16}), ("filter", {"taps": np.zeros(4096)})], "fewer channels"),
        ([("fft", {"size": 2**24 + 1})], "1 to 16777216"),
        ([("fft", {"size": 8, "overlap": 8})], "0 to 7"),
        ([FFT, FFT], "one channel"),
        ([FFT, ("channelizer", {"channels": 2})], "one channel"),
        ([("ifft", {})], "width of 1"),
        ([("multiply", {})], "response.*taps.*scale"),
        ([("multiply", {"taps": [1, 2]})], "taps.*fft"),
        ([FFT, ("multiply", {"taps": [1, 2, 3, 4]})], "overlap.* to 3.*circular"),
        (
            [FFT, ("multiply", {"taps": [1, 2, 3]}), ("multiply", {"taps": [1, 2]})],
            "overlap.* to 3",
        ),
        ([FFT, ("multiply", {"taps": np.ones(9), "circular": True})], "9 taps.* 8.*size"),
        ([FFT, ("multiply", {"taps": [1, 2, 3], "rows": 2})], "2 filters"),
        ([FFT, ("multiply", {"response": np.ones(16)})], "response.* 16 .* 8"),
        ([FFT, ("multiply", {"response": np.ones(8), "taps": [1, 2]})], "only one of"),
        ([("convert", {"format": "s16"})], "format.* s16.*cs16.*real"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_parameters_are_rejected(blocks, pattern, tmp_path):
    with pytest.raises(Refused, match=pattern):
        harness.plan_chain(Chain(blocks), tmp_path)
