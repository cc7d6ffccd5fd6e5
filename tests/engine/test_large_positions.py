"""Phase and time stay exact where 32 bits wrap and where a double loses precision."""

import json
from fractions import Fraction

import numpy as np
import pytest
from scipy import signal

import harness
import references
from cases import synthesizer, tuner
from processes import describe_recording_sink, get_capture_time_ns, read_recording
from recording_files import build_core_fields, describe_file_source, write_flowgraph, write_sigmf

RATE, START_NS = 10**7, 1714564800 * 10**9
PERIOD = 30_000  # after which every mixer, decimation and table below repeats
TAPS = signal.firwin(61, 0.07).astype("f4")
TAP_LIST = [float(tap) for tap in TAPS]
TABLE = harness.generate_noise(harness.create_rng("table"), 150).real
SYNTHESIZER_CASE = synthesizer.create_case(10, 5, offset=71_000, rate=RATE)


def shift_frequency(x, hertz):
    return x * np.exp(2j * np.pi * (hertz * np.arange(len(x)) % RATE) / RATE)[:, None]


def create_channelizer_case(count, decimation, grid=0):
    params = {"channels": count, "decimation": decimation, "taps": TAP_LIST, "grid": grid}
    return (
        [{"type": "channelizer"} | params],
        lambda x: references.channelize(shift_frequency(x, -grid), TAPS, count, decimation),
        decimation,
        30,
    )


# The blocks, their reference, and in input samples the step and the delay of their output.
CHAINS = {
    "channelizer": create_channelizer_case(16, 6),
    "channelizer-odd": create_channelizer_case(15, 4, grid=71_000),
    "shift": (
        [{"type": "shift", "offset": 1_237_000}],
        lambda x: shift_frequency(x, 1_237_000),
        1,
        0,
    ),
    "filter": (
        [{"type": "filter", "taps": TAP_LIST, "decimation": 3}],
        lambda x: references.convolve(x, TAPS, 3),
        3,
        30,
    ),
    "rows": (
        [{"type": "fft", "size": 50}, {"type": "multiply", "response": list(TABLE), "rows": 3}],
        lambda x: references.multiply(references.fft(x, 50), TABLE),
        50,
        None,
    ),
    "synthesizer": (
        [
            {"type": kind} | {name: np.asarray(value).tolist() for name, value in params.items()}
            for kind, params in SYNTHESIZER_CASE.chain.blocks
        ],
        SYNTHESIZER_CASE.reference,
        1,
        None,
    ),
    "tuner": (
        [{"type": "tuner", "tune": "-1237k:500k,3M:400k", "rate": "1M"}],
        lambda x: tuner.tune(x, RATE, [(-1_237_000, 5e5), (3e6, 4e5)], 1e6),
        10,
        10 * tuner.compute_delay([(0, 4e5)], 1e6),
    ),
}


@pytest.mark.parametrize("position", [2**32 - 100, 2**53], ids=["2^32-100", "2^53"])
@pytest.mark.parametrize("name", CHAINS)
def test_stream_resumes_at_large_position(run, tmp_path, device, name, position):
    blocks, reference, step, delay = CHAINS[name]
    x = harness.generate_noise(harness.create_rng(name), (3000, 1))
    captures = [
        build_core_fields(sample_start=0, global_index=0, datetime="2024-05-01T12:00:00Z"),
        build_core_fields(sample_start=1, global_index=position),
    ]
    path = write_sigmf(tmp_path / "x", np.r_[0, x.ravel()].astype("c8"), captures, sample_rate=RATE)
    graph = write_flowgraph(
        tmp_path, describe_file_source(path), *blocks, describe_recording_sink(tmp_path)
    )
    run("run", graph, "--device", device)

    padding = 2 * PERIOD + position % PERIOD
    expected = reference(np.pad(x, ((padding, 0), (0, 0))))
    (*_, last), samples = read_recording(tmp_path)
    samples = samples.reshape(-1, expected.shape[1])[last["sample_start"] :]
    first = last["global_index"] - (position - padding) // step
    assert first >= 0 and harness.compute_rms(expected[:first]) < 1e-7
    harness.assert_close(samples, expected[first:])
    if delay is not None:
        seconds = Fraction(last["global_index"] * step - delay, RATE)
        assert abs(get_capture_time_ns(last) - START_NS - seconds * 10**9) <= 1


@pytest.mark.parametrize("is_joined", [False, True])
def test_long_gap_of_several_sources_is_skipped(run, tmp_path, is_joined):
    captures = [
        build_core_fields(sample_start=0),
        build_core_fields(sample_start=10, global_index=2**50),
    ]
    path = write_sigmf(tmp_path / "x", np.full(20, 2, "c8"), captures)
    blocks = {
        "a": describe_file_source(path),
        "b": describe_file_source(path),
        "out": describe_recording_sink(tmp_path),
    }
    if is_joined:
        blocks["product"] = {"type": "multiply"}
        connections = ["a -> product -> out", "b -> product.b"]
    else:
        blocks |= {"spectra": {"type": "fft", "size": 7}, "null": {"type": "null_sink"}}
        connections = ["a -> out", "b -> spectra -> null"]
    run("run", "-", input=json.dumps({"blocks": blocks, "connect": connections}, default=str))
    captures, samples = read_recording(tmp_path)
    assert [capture["global_index"] for capture in captures] == [0, 2**50]
    assert samples.tolist() == [4 if is_joined else 2] * 20
