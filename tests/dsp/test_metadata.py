"""Axes, metadata and gaps across chains of blocks."""

import json

import numpy as np
import pytest

import harness
from bandsaw import Graph, Refused
from harness import Chain
from recording_files import build_core_fields, read_sigmf, write_sigmf

RATE = 1e6
FRAME_RATE = RATE / 4
FFT = ("fft", {"size": 8, "overlap": 4, "shift": True})
IFFT = ("ifft", {})
CHANNELIZER = ("channelizer", {"channels": 8})
TUNER = ("tuner", {"tune": "100k:50k,-200k:40k,0:30k"})
SPECTRUM = ("spectrum", {"size": 512})


def write_graph(directory, blocks, connections):
    path = directory / "graph.yaml"
    path.write_text(json.dumps({"blocks": blocks, "connect": connections}, default=str))
    return path


def write_chain(directory, blocks, sink=("null_sink", {})):
    """Write a flowgraph of a noise source, `blocks` and `sink`."""
    chain = [("signal_source", {"rate": RATE, "samples": 20_000}), *blocks, sink]
    nodes = {f"b{i}": {"type": kind} | params for i, (kind, params) in enumerate(chain)}
    return write_graph(directory, nodes, [" -> ".join(nodes)])


def get_plan(run, path):
    return json.loads(run("plan", path, "--json", "--device", "cpu").stdout)


# Blocks between fft and ifft


@pytest.mark.parametrize(
    "block, gain",
    [
        (("filter", {"taps": [1.0]}), 1),
        (("filter", {"taps": [0.5]}), 0.5),
        (("resample", {"rate": FRAME_RATE}), 1),
        (("resample", {"rate": FRAME_RATE, "taps": [0.5]}), 0.5),
        (("convert", {"scale": 3}), 3),
        (("matrix", {"weights": 2 * np.eye(8).ravel()}), 2),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else str(value),
)
@pytest.mark.parametrize("length", [1000, 1001])
def test_ifft_inverts_fft_across_memoryless_block(block, gain, length, device, tmp_path):
    for samples in (
        np.ones((length, 1), complex),
        harness.generate_noise(harness.create_rng(), (length, 1)),
    ):
        result = harness.process_chain(
            Chain([FFT, block, IFFT], rate=RATE), [samples], tmp_path, device
        )
        assert result.stream.rate == RATE
        harness.assert_close(result.values, gain * samples)


@pytest.mark.parametrize(
    "consumer", [[IFFT], [("multiply", {"taps": [1, 1]}), IFFT]], ids=["ifft", "multiply"]
)
@pytest.mark.parametrize(
    "block",
    [
        ("filter", {"taps": [0.25, 0.5, 0.25]}),
        ("filter", {"taps": [1.0], "decimation": 2}),
        ("filter", {"high": "10k"}),
        ("resample", {"rate": 2 * FRAME_RATE}),
        ("resample", {"rate": FRAME_RATE / 2}),
        ("resample", {"rate": FRAME_RATE, "taps": [0.25, 0.5, 0.25]}),
        ("shift", {"offset": "1k"}),
    ],
    ids=str,
)
def test_filtered_resampled_or_shifted_spectra_are_rejected(block, consumer, tmp_path):
    with pytest.raises(Refused, match=f"{consumer[0][0]}2.*filtered, resampled or shifted"):
        harness.plan_chain(Chain([FFT, block, *consumer], rate=RATE), tmp_path)


# Power spectra


def test_detect_rejects_spectra_after_binning_matrix(tmp_path):
    weights = np.kron(np.eye(128), np.ones(4)).ravel()
    # The conversion makes the stream real again, so that only its metadata can reject it.
    binning = [("matrix", {"weights": weights}), ("convert", {"real": True})]
    detect = ("detect", {})
    harness.plan_chain(Chain([SPECTRUM, binning[1], detect]), tmp_path)
    for blocks in binning[:1], binning:
        with pytest.raises(Refused, match=r"detect.*spectr"):
            harness.plan_chain(Chain([SPECTRUM, *blocks, detect]), tmp_path)


# Flags and bandwidths


@pytest.mark.parametrize(
    "block, format_tag",
    [
        (("pick", {"column": 0}), 1),
        (("pick", {"column": 5}), 1),
        (("matrix", {"weights": [1] * 8}), 3),
    ],
    ids=str,
)
def test_audio_flag_survives_pick_but_not_matrix(block, format_tag, run, tmp_path):
    """A WAV file defaults to PCM (format tag 1) for audio, and to float (3) otherwise."""
    path = tmp_path / "out.wav"
    blocks = [CHANNELIZER, ("fm_demod", {"rate": "25k"}), block]
    run("run", write_chain(tmp_path, blocks, ("file_sink", {"path": path})))
    content = path.read_bytes()
    assert content[content.index(b"fmt ") + 8] == format_tag


def test_pick_preserves_squelched_flag(tmp_path):
    """A long filter keeps the zeros of a closed squelch exact only if the stream has the flag."""
    rng = harness.create_rng()
    samples, taps = harness.generate_noise(rng, (6000, 2)), harness.generate_taps(rng, 500)
    samples[2000:4000] *= 1e-6
    blocks = [
        ("squelch", {"threshold": -20, "window": 1e-5, "hang": 0, "dc_limit": -300}),
        ("pick", {"column": 1}),
        ("filter", {"taps": taps}),
    ]
    picked = harness.process_chain(Chain(blocks[:2], width=2), [samples], tmp_path).values[:, 0]
    filtered = harness.process_chain(Chain(blocks, width=2), [samples], tmp_path).values[:, 0]
    expected = np.convolve(picked, taps)
    assert np.count_nonzero(expected == 0) > 1000
    assert not filtered[expected == 0].any()
    harness.assert_close(filtered, expected)


@pytest.mark.parametrize("column, frequency", [(0, 100e3), (1, -200e3), (2, 0)])
def test_pick_reports_frequency_of_its_column(column, frequency, tmp_path):
    stream, _ = harness.plan_chain(Chain([TUNER, ("pick", {"column": column})]), tmp_path)
    assert list(stream.frequencies) == [frequency]


def test_pick_preserves_bandwidth_of_first_column(tmp_path):
    """The squelch's DC check depends on the bandwidth, so equal channels must be gated equally."""
    tuner = ("tuner", {"tune": "0:500,0:500", "rate": "10k"})
    squelch = ("squelch", {"threshold": -60})
    # A DC offset, and a burst that lies between the run lengths for 500 Hz and for half the rate.
    samples = np.full((200_000, 1), 0.003, complex)
    samples[100_000:110_000] += 0.005
    first, second = (
        harness.process_chain(
            Chain([tuner, ("pick", {"column": i}), squelch], rate=1e5), [samples], tmp_path
        )
        for i in (0, 1)
    )
    assert np.array_equal(first.samples, second.samples)


# Axes


@pytest.mark.parametrize(
    "blocks, expected_axes",
    [
        ([CHANNELIZER], [("channel", 8)]),
        ([("channelizer", {"channels": 8, "select": 0})], [("channel", 1)]),
        ([("channelizer", {"spacing": "300k"})], [("channel", 3)]),
        ([TUNER], [("channel", 3)]),
        ([FFT], [("bin", 8)]),
        ([SPECTRUM], [("bin", 512)]),
        ([("spectrum", {"size": 512, "average": 4})], [("bin", 512)]),
        ([("convert", {"real": True}), SPECTRUM], [("bin", 257)]),
        ([CHANNELIZER, ("pick", {"column": 3})], []),
        ([FFT, IFFT], []),
        ([CHANNELIZER, ("synthesizer", {})], []),
        ([CHANNELIZER, ("filter", {"decimation": 2}), ("shift", {"offset": 1})], [("channel", 8)]),
        ([CHANNELIZER, ("matrix", {"weights": [1] * 64})], [("channel", 8)]),
        ([CHANNELIZER, ("matrix", {"weights": [1] * 16})], [("column", 2)]),
        ([FFT, ("fft2d", {"rows": 4})], [("column", 8)]),
    ],
    ids=lambda items: "-".join(item[0] for item in items),
)
def test_plan_reports_output_axes(blocks, expected_axes, run, tmp_path):
    plan = get_plan(run, write_chain(tmp_path, blocks))
    edge = plan["edges"][plan["nodes"][-1]["inputs"][0]]
    assert [(axis["name"], axis["size"]) for axis in edge["axes"]] == expected_axes
    assert edge["width"] == np.prod([size for _, size in expected_axes])


# Two inputs


def test_multiply_rejects_inputs_of_different_rates():
    with Graph("cpu") as graph:
        graph.add("slow", "app_source", format="cf32", rate=1e6)
        graph.add("fast", "app_source", format="cf32", rate=2e6)
        graph.add("product", "multiply")
        graph.add("out", "app_sink")
        graph.connect("slow -> product.a", "fast -> product.b", "product -> out")
        with pytest.raises(Refused, match=r"1M.*2M"):
            graph.plan()


@pytest.mark.parametrize("gap_port, other_port", ["ab", "ba"])
def test_gap_on_either_input_of_multiply_starts_new_capture(gap_port, other_port, run, tmp_path):
    with_gap, continuous = harness.generate_noise(harness.create_rng(), (2, 5000)).astype(
        np.complex64
    )
    stored_indices = np.r_[:2000, 3000:5000]
    captures = [
        build_core_fields(sample_start=0, global_index=0),
        build_core_fields(sample_start=2000, global_index=3000),
    ]
    gap_path = write_sigmf(tmp_path / "gap", with_gap[stored_indices], captures)
    blocks = {
        "gap": {"type": "file_source", "path": gap_path},
        "other": {"type": "file_source", "path": write_sigmf(tmp_path / "other", continuous)},
        "product": {"type": "multiply"},
        "out": {"type": "file_sink", "path": tmp_path / "out.sigmf-meta"},
    }
    connections = [f"gap -> product.{gap_port}", f"other -> product.{other_port}", "product -> out"]
    run("run", write_graph(tmp_path, blocks, connections))
    meta, samples = read_sigmf(tmp_path / "out.sigmf-meta")
    starts = [(c["core:sample_start"], c["core:global_index"]) for c in meta["captures"]]
    assert starts == [(0, 0), (2000, 3000)]
    harness.assert_close(samples, (with_gap.astype(complex) * continuous)[stored_indices])


# Fusion


def test_fused_name_includes_block_whose_name_is_prefix_of_another(run, tmp_path):
    blocks = {
        "in": {"type": "signal_source", "samples": 100},
        "gain2": {"type": "multiply", "scale": 2},
        "gain": {"type": "multiply", "scale": 3},
        "out": {"type": "null_sink"},
    }
    plan = get_plan(run, write_graph(tmp_path, blocks, [" -> ".join(blocks)]))
    assert [node["name"] for node in plan["nodes"]] == ["in", "gain2+gain", "out"]
