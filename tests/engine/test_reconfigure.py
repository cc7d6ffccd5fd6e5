"""Parameters change between two samples of a running graph, on both devices."""

import itertools
import os

import numpy as np
import pytest

import bandsaw
import harness
import references
from harness import Chain, assert_close, create_rng, generate_noise, generate_taps

RNG = create_rng("live")
SAMPLES = generate_noise(RNG, (120_000, 1))


def format_taps(taps):
    return [repr(float(tap)) for tap in taps]


def draw_symmetric_taps(count):
    half = generate_taps(RNG, count)
    return half + half[::-1]


def run_with_changes(chain, directory, device, changes, x=SAMPLES, **options):
    """Makes each change after another part of the input. Returns the output and the positions."""
    samples = x.astype(np.complex64)
    with bandsaw.Graph(device, poison=True, **options) as graph:
        harness.build_graph(graph, chain, directory)
        graph.start()
        chunks, positions = [], []
        for part, change in itertools.zip_longest(
            np.array_split(samples, len(changes) + 1), changes
        ):
            while len(part):
                part = part[graph.push("in0", part) :]
                chunks.append(harness.pull_available(graph))
            if change:
                positions.append(graph.change(*change))
        graph.finish("in0")
        output = np.concatenate([*chunks, harness.pull_available(graph)])
        assert graph.wait(60)
    assert positions[0] > 0 and positions == sorted(set(positions))
    return output, positions


def splice_outputs(versions, positions):
    edges = [0, *positions, None]
    return np.concatenate([y[a:b] for y, (a, b) in zip(versions, itertools.pairwise(edges))])


@pytest.mark.parametrize("count, decimation", [(5, 1), (301, 1), (64, 16)])
def test_taps_change_at_the_reported_position(tmp_path, device, count, decimation):
    taps = [draw_symmetric_taps(count) for _ in range(3)]
    chain = Chain([("filter", {"taps": taps[0], "decimation": decimation})])
    changes = [("filter0", "taps", format_taps(new)) for new in taps[1:]]
    y, positions = run_with_changes(chain, tmp_path, device, changes, batch=7000)
    assert_close(
        y, splice_outputs([references.convolve(SAMPLES, h, decimation) for h in taps], positions)
    )


def test_shorter_taps_keep_the_delay(tmp_path, device):
    long, short = draw_symmetric_taps(101), draw_symmetric_taps(11)
    chain = Chain([("filter", {"taps": long})])
    y, positions = run_with_changes(
        chain, tmp_path, device, [("filter0", "taps", format_taps(short))]
    )
    versions = [references.convolve(SAMPLES, h) for h in (long, np.pad(short, 45))]
    assert_close(y, splice_outputs(versions, positions))


def test_change_in_a_fused_node_preserves_its_other_members(tmp_path, device):
    taps = [draw_symmetric_taps(16 * 6) for _ in range(2)]
    split = {"channels": 16, "taps": taps[0], "select": "-125k..125k"}
    chain = Chain([("convert", {"scale": 2}), ("channelizer", split), ("convert", {"scale": 3})])
    changes = [("channelizer1", "taps", format_taps(taps[1]))]
    y, positions = run_with_changes(chain, tmp_path, device, changes)
    versions = [6 * references.channelize(SAMPLES, h, 16, 8, np.arange(-2, 3)) for h in taps]
    assert_close(y, splice_outputs(versions, positions))


def test_cutoff_of_a_designed_filter_changes(tmp_path, device):
    tone = np.exp(2j * np.pi * 0.1 * np.arange(len(SAMPLES)))[:, None]
    chain = Chain([("filter", {"high": "150k"})])
    y, [position] = run_with_changes(chain, tmp_path, device, [("filter0", "high", "20k")], tone)
    assert np.abs(y[1000:position]) == pytest.approx(1, abs=1e-3)
    assert np.abs(y[position:-1000]).max() < 1e-4


@pytest.mark.parametrize(
    "block, design",
    [("filter", {"high": "150k"}), ("channelizer", {"channels": 4, "attenuation": 60})],
)
def test_taps_replace_a_design(tmp_path, block, design):
    changes = [(f"{block}0", "taps", "0.0,0.0")]
    y, [position] = run_with_changes(Chain([(block, design)]), tmp_path, "cpu", changes)
    assert y[1000:position].all() and not y[position:].any()


def test_synthesizer_locks_the_channelizer_taps(tmp_path):
    with bandsaw.Graph("cpu") as graph:
        chain = Chain([("channelizer", {"channels": 4}), ("synthesizer", {})])
        harness.build_graph(graph, chain, tmp_path)
        graph.start()
        graph.change("channelizer0", "select", "-500k..250k")
        with pytest.raises(bandsaw.Refused, match="a synthesizer is matched"):
            graph.change("channelizer0", "taps", "1.0,0.5")


def test_squelch_threshold_changes(tmp_path, device):
    chain = Chain([("squelch", {"threshold": -20, "window": 1e-4, "hang": 0})])
    changes = [("squelch0", "threshold", level) for level in (30, -20)]
    y, [closed, opened] = run_with_changes(chain, tmp_path, device, changes)
    unchanged = harness.process_chain(chain, [SAMPLES], tmp_path, device).samples
    assert np.abs(unchanged[closed:opened]).min() > 0
    assert np.array_equal(
        y, splice_outputs([unchanged, 0 * unchanged, unchanged], [closed, opened])
    )


@pytest.mark.parametrize(
    "change, reason",
    [
        (("nobody", "taps", "1,2"), "no block is called 'nobody'"),
        (("filter0", "decimation", 2), "taps, low, high"),
        (("filter0", "device", "cpu"), "taps, low, high"),
        (("out", "format", "cs16"), "cannot change 'format'"),
        (("filter0", "taps", [1.5] * 10), "keeps its length of 9"),
        (("filter0", "taps", "1,2,,3"), "in the list"),
        (("filter0", "taps", "other.txt"), "cannot name a file"),
        (("filter0", "taps", "1,2"), "cannot read a file"),
        (("filter0", "high", "10k"), "taps are given"),
        (("channelizer1", "select", "0,250k"), "slots"),
        (("channelizer1", "select", "1k"), "no channel is centred on 1k"),
        (("channelizer1", "select", "250k"), "they go to out"),
    ],
)
def test_rejected_change_leaves_the_graph_unchanged(tmp_path, monkeypatch, change, reason):
    monkeypatch.chdir(tmp_path)
    for name in "other.txt", "1,2":
        (tmp_path / name).write_text("1 2 3")
    chain = Chain(
        [
            ("filter", {"taps": draw_symmetric_taps(9)}),
            ("channelizer", {"channels": 4, "select": 0}),
        ]
    )
    x = SAMPLES[:2000].astype(np.complex64)
    with bandsaw.Graph("cpu") as graph:
        harness.build_graph(graph, chain, tmp_path)
        assert graph.push("in0", x[:1000]) == 1000
        with pytest.raises(bandsaw.Refused, match=reason):
            graph.change(*change)
        y = harness.push_and_pull(graph, [x[1000:]], [1000])
    assert_close(y, harness.process_chain(chain, [x], tmp_path).samples)


def test_changes_do_not_leak_memory(tmp_path):
    def get_resident_bytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")

    if "BANDSAW_PRELOAD" in os.environ:
        pytest.skip("AddressSanitizer quarantines freed memory")
    with bandsaw.Graph("cpu") as graph:
        harness.build_graph(graph, Chain([("channelizer", {"channels": 4096})]), tmp_path)
        graph.start()
        sizes = []
        for _ in range(120):
            graph.change("channelizer0", "taps", "1.0,0.5")
            sizes.append(get_resident_bytes())
    assert sizes[-1] - sizes[20] < 8 << 20
