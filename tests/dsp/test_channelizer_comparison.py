"""Compares the channelizer with GNU Radio's and liquid-dsp's, as in docs/guides/gnuradio.md."""

import ctypes
import ctypes.util

import numpy as np
import pytest

import harness
from harness import Chain

CHANNEL_COUNTS = [6, 8, 12, 64]
TAPS_PER_CHANNEL = 8


class Comparison:
    def __init__(self, channels, decimation, directory):
        rng = harness.create_rng(channels, decimation)
        self.taps = harness.generate_taps(rng, TAPS_PER_CHANNEL * channels)
        x = harness.generate_noise(rng, 40 * channels).astype(np.complex64)
        params = {"channels": channels, "decimation": decimation, "taps": self.taps}
        output = harness.process_chain(Chain([("channelizer", params)]), [x], directory).values
        self.output = np.fft.ifftshift(output, axes=1)
        self.peer_input = np.pad(x, (decimation - 1, 1))
        self.channel_phasors = np.exp(2j * np.pi * np.arange(channels) / channels)

    def assert_matches(self, peer_output, factor):
        assert len(peer_output) >= 36
        harness.assert_close(peer_output, factor * self.output[: len(peer_output)])


@pytest.mark.parametrize(
    "channels, oversample",
    [(m, o) for m in CHANNEL_COUNTS for o in (1, 2)] + [(12, 1.5), (12, 3), (8, 4)],
)
def test_matches_gnu_radio(channels, oversample, tmp_path):
    gr = pytest.importorskip("gnuradio.gr")
    from gnuradio import blocks
    from gnuradio.filter import pfb

    decimation = round(channels / oversample)
    comparison = Comparison(channels, decimation, tmp_path)
    flowgraph = gr.top_block()
    channelizer = pfb.channelizer_ccf(channels, comparison.taps.tolist(), oversample)
    flowgraph.connect(blocks.vector_source_c(comparison.peer_input.tolist()), channelizer)
    sinks = [blocks.vector_sink_c() for _ in range(channels)]
    for k, sink in enumerate(sinks):
        flowgraph.connect((channelizer, k), sink)
    flowgraph.run()
    comparison.assert_matches(
        np.transpose([sink.data() for sink in sinks]),
        comparison.channel_phasors ** (-2 * decimation),
    )


def run_liquid(kind, execute_suffix, length, comparison, decimation):
    liquid = ctypes.CDLL(ctypes.util.find_library("liquid"))
    channels, analyzer = len(comparison.channel_phasors), 0
    create = getattr(liquid, f"{kind}_crcf_create")
    create.restype = ctypes.c_void_p
    bank = ctypes.c_void_p(create(analyzer, channels, length, comparison.taps.ctypes))
    steps = comparison.peer_input.reshape(-1, decimation)
    frames = np.empty((len(steps), channels), np.complex64)
    for step, frame in zip(steps, frames):
        getattr(liquid, f"{kind}_crcf_{execute_suffix}")(bank, step.ctypes, frame.ctypes)
    getattr(liquid, f"{kind}_crcf_destroy")(bank)
    return frames


@pytest.mark.parametrize("channels", CHANNEL_COUNTS)
def test_matches_liquid_firpfbch(channels, tmp_path):
    comparison = Comparison(channels, channels, tmp_path)
    peer_output = run_liquid("firpfbch", "analyzer_execute", TAPS_PER_CHANNEL, comparison, channels)
    comparison.assert_matches(peer_output, comparison.channel_phasors)


@pytest.mark.parametrize("channels", CHANNEL_COUNTS)
def test_matches_liquid_firpfbch2(channels, tmp_path):
    comparison = Comparison(channels, channels // 2, tmp_path)
    peer_output = run_liquid(
        "firpfbch2", "execute", TAPS_PER_CHANNEL // 2, comparison, channels // 2
    )
    comparison.assert_matches(peer_output, 1 / channels)
