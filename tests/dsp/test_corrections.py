"""Image rejection and DC suppression of the receiver corrections, on realistic input."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bandsaw
import harness
from harness import Chain, compute_rms, create_rng, generate_noise
from modulators import generate_tone, modulate_fm, shift_frequency
from recording_files import (
    build_core_fields,
    describe_file_sink,
    describe_file_source,
    get_error_message,
    read_sigmf,
    write_flowgraph,
    write_sigmf,
)

RATE = 2_400_000
STEP = 2**15
OFFSET = (-0.6 - 0.4j) / 128
SEPARATE = [("dc_removal", {}), ("iq_correction", {})]
COMBINED = [("iq_correction", {"dc_removal": True})]


def generate_floor_noise(frames, level=0.01):
    return level * generate_noise(create_rng("corrections", frames), frames)


def generate_carrier(frequency, amplitude, frames):
    return shift_frequency(frequency, RATE, np.full(frames, amplitude))


def generate_fm(frequency, amplitude, frames, deviation, audio_frequency):
    return shift_frequency(
        frequency,
        RATE,
        amplitude
        * modulate_fm(generate_tone(audio_frequency, RATE, frames / RATE), deviation, RATE),
    )


def generate_bursts(frames):
    """1 ms in every 37 ms."""
    return generate_carrier(310e3, 0.5, frames) * (np.arange(frames) % 88_800 // 2400 == 3)


BANDS = {
    "tone": lambda n: generate_carrier(123_456, 0.5, n),
    "tone-near-centre": lambda n: generate_carrier(-15_000, 0.5, n),
    "tones": lambda n: sum(generate_carrier(f, 0.2, n) for f in (-700e3, 100e3, 333e3)),
    "broadcast": lambda n: sum(
        generate_fm(f, a, n, 75e3, p)
        for f, a, p in ((-800e3, 0.3, 900), (400e3, 0.2, 1100), (-400e3, 0.1, 700))
    ),
    "narrow-fm": lambda n: generate_fm(250e3, 0.3, n, 2500, 1000),
    "bursts": generate_bursts,
    "mirrored-carriers": lambda n: sum(
        generate_carrier(f, a, n) for f, a in ((200e3, 0.2), (-200e3, 0.15), (555e3, 0.3))
    ),
    "am-at-centre": lambda n: (
        0.2 * (1 + 0.8 * generate_tone(2500, RATE, n / RATE)) + generate_carrier(555e3, 0.3, n)
    ),
}


def add_imbalance(x, gain=1.04, degrees=3):
    phase = np.radians(degrees)
    return x.real + 1j * gain * (x.imag * np.cos(phase) + x.real * np.sin(phase))


def process(blocks, x, directory, device="cpu", sample_format="cf32", **options):
    chain = Chain(blocks, sample_format, rate=RATE)
    return harness.process_chain(chain, [x[:, None]], directory, device, **options).values[:, 0]


def measure_image(y, clean):
    """Fits y = a clean + b conj(clean) + c, and returns |b / a| in dB."""
    basis = np.stack([clean, clean.conj(), np.ones(len(clean))], axis=1)
    direct, image, _ = np.linalg.solve(basis.conj().T @ basis, basis.conj().T @ y)
    return 20 * np.log10(abs(image / direct))


@pytest.mark.parametrize("frames", [20_000, 1_200_000])
@pytest.mark.parametrize("band", BANDS)
def test_image_is_60_db_down(tmp_path, device, band, frames):
    clean = BANDS[band](frames) + generate_floor_noise(frames)
    x = add_imbalance(clean) + OFFSET
    y = process([("iq_correction", {})], x, tmp_path, device, "cu8")
    assert measure_image(x, clean) > -30
    assert measure_image(y, clean) < -60
    assert measure_image(y[-frames // 4 - 15_000 :], clean[-frames // 4 - 15_000 :]) < -60


def test_image_of_white_noise_is_60_db_down_after_one_second(tmp_path, device):
    clean = generate_floor_noise(3_000_000, 0.1)
    y = process(COMBINED, add_imbalance(clean) + OFFSET, tmp_path, device, "cu8")
    assert measure_image(y[RATE:], clean[RATE:]) < -60


def test_noise_without_an_image_does_not_bias_the_estimate(tmp_path, device):
    clean = generate_bursts(RATE)
    y = process(
        COMBINED, add_imbalance(clean) + generate_floor_noise(RATE), tmp_path, device, "cu8"
    )
    assert measure_image(y, clean) < -60


CLEAN_BANDS = BANDS | {
    "noise": np.zeros,
    "only-am-at-centre": lambda n: 0.3 * (1 + 0.8 * generate_tone(2500, RATE, n / RATE)),
    "only-fm-at-centre": lambda n: generate_fm(0, 0.3, n, 75e3, 1000),
    "only-mirrored-carriers": lambda n: 0.4 * generate_tone(300e3, RATE, n / RATE),
}


@pytest.mark.parametrize("noise_level", [0, 0.01])
@pytest.mark.parametrize("band", CLEAN_BANDS)
def test_clean_input_is_preserved(tmp_path, device, band, noise_level):
    x = CLEAN_BANDS[band](600_000) + generate_floor_noise(600_000, noise_level)
    y = process([("iq_correction", {})], x, tmp_path, device)
    assert compute_rms(y - x) <= 1e-4 * compute_rms(x)


@pytest.mark.parametrize("frames", [8000, 600_000])
def test_offset_is_removed_from_the_first_sample(tmp_path, device, frames):
    clean = generate_carrier(21_000, 0.5, frames) + generate_floor_noise(frames, 0.001)
    y = process([("dc_removal", {})], clean + OFFSET, tmp_path, device)
    assert abs(y - clean).max() < abs(OFFSET) / 30


def test_zero_samples_of_8_bit_noise_are_not_a_gap(tmp_path, device):
    x = generate_floor_noise(600_000, 1 / 128) + OFFSET
    y = process([("dc_removal", {})], x, tmp_path, device, "cu8")
    assert abs(y.mean()) < abs(OFFSET) / 100


@pytest.mark.parametrize("blocks", [SEPARATE, COMBINED], ids=["separate", "combined"])
@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_invalid_samples_do_not_affect_the_others(tmp_path, device, blocks, value):
    clean = BANDS["tone"](900_000) + generate_floor_noise(900_000, 0.001)
    x = add_imbalance(clean) + 10 * OFFSET
    invalid = np.zeros(len(x), bool)
    for start, end in (0, 1001), (2 * STEP - 3, 2 * STEP + 50), (100_001, 700_003):
        invalid[start:end] = True
    expected = process(blocks, x, tmp_path, device)
    y = process(blocks, np.where(invalid, value, x), tmp_path, device)
    assert abs(y - expected)[~invalid].max() < 5e-4
    assert not y[invalid].any() if value == 0 else not np.isfinite(y[invalid]).any()


def test_estimates_follow_an_unannounced_change(tmp_path, device):
    clean = BANDS["tone"](RATE) + generate_floor_noise(RATE)
    x = add_imbalance(clean) + OFFSET
    x[RATE // 4 :] = add_imbalance(clean[RATE // 4 :], 0.97, -2) - 2 * OFFSET
    y = process(COMBINED, x, tmp_path, device, "cu8")[-RATE // 4 :]
    assert measure_image(y, clean[-RATE // 4 :]) < -60
    assert abs(y.mean()) < abs(OFFSET) / 30


def test_output_does_not_depend_on_batching(tmp_path, device):
    x = add_imbalance(BANDS["broadcast"](RATE // 2) + generate_floor_noise(RATE // 2)) + OFFSET
    expected = process(SEPARATE, x, tmp_path, device, "cu8", threads=1)
    for options in {"batch": 1000, "pushes": [777, 50_000]}, {"batch": 100_000, "threads": 3}:
        assert_array_equal(process(SEPARATE, x, tmp_path, device, "cu8", **options), expected)


def test_chain_restarts_after_its_last_span():
    x = (add_imbalance(BANDS["tone"](100_000)) + OFFSET).astype(np.complex64)
    chain = bandsaw.Chain(COMBINED, rate=RATE)
    first = chain.process(x, last=True)
    chain.process(x.conj(), last=True)
    assert_array_equal(chain.process(x, last=True), first)
    assert measure_image(first.ravel(), BANDS["tone"](100_000)) < -60


def run_correction_graph(run, directory, recording, output, *flags):
    (directory / "graph.yaml").write_text(f"""
        blocks:
          input: {{type: file_source, path: {recording}}}
          dc: {{type: dc_removal}}
          iq: {{type: iq_correction}}
          output: {{type: file_sink, path: {output}}}
        connect: [input -> dc -> iq -> output]
    """)
    run("run", "graph.yaml", *flags)


def write_cu8_recording(directory, x, captures):
    samples = harness.encode(x, bandsaw.SampleType.named("cu8"))
    return write_sigmf(directory / "input", samples, captures, datatype="cu8", sample_rate=RATE)


def test_shards_match_the_unsharded_output(run, tmp_path, device):
    x = add_imbalance(generate_floor_noise(200 * STEP, 0.1)) + OFFSET
    captures = [
        build_core_fields(sample_start=0, frequency=1e8),
        build_core_fields(sample_start=50_000, frequency=2e8),
    ]
    recording = write_cu8_recording(tmp_path, x, captures)
    run_correction_graph(run, tmp_path, recording, "unsharded.cf32", "--device", device)
    unsharded = np.fromfile(tmp_path / "unsharded.cf32", np.complex64).reshape(10, -1)
    for index in 1, 2, 10:
        flags = "--device", device, "--shard", f"{index}/10", "--force"
        run_correction_graph(run, tmp_path, recording, "shard.cf32", *flags)
        assert_array_equal(np.fromfile(tmp_path / "shard.cf32", np.complex64), unsharded[index - 1])


def test_retune_restarts_the_estimates_and_labels_are_preserved(run, tmp_path, device):
    clean = BANDS["tone"](800_000) + generate_floor_noise(800_000)
    retune = 500_001
    x = add_imbalance(clean) + OFFSET
    x[retune:] = add_imbalance(clean[retune:], 0.97, -2) - 2 * OFFSET
    captures = [
        build_core_fields(
            sample_start=0, global_index=0, frequency=1e8, datetime="2024-01-01T00:00:00Z"
        ),
        build_core_fields(sample_start=200_003, global_index=230_003),
        build_core_fields(sample_start=retune, global_index=retune + 30_000, frequency=2e8),
    ]
    recording = write_cu8_recording(tmp_path, x, captures)
    run_correction_graph(run, tmp_path, recording, "output.sigmf-meta", "--device", device)
    run(
        "run",
        write_flowgraph(
            tmp_path,
            describe_file_source(str(recording)),
            describe_file_sink("copy.sigmf-meta", format="cf32"),
        ),
    )
    metadata, y = read_sigmf(tmp_path / "output")
    assert metadata["captures"] == read_sigmf(tmp_path / "copy")[0]["captures"]
    assert len(y) == len(x)
    settled = slice(retune + STEP, retune + 3 * STEP)
    assert measure_image(y[settled], clean[settled]) < -60
    assert abs(np.mean(y[settled] - clean[settled])) < abs(OFFSET) / 30


@pytest.mark.parametrize("rate, frames", [("2.4M", 32768), ("1M", 16384), ("250k", 4096)])
def test_step_of_a_real_time_input_is_at_most_20_ms(run, tmp_path, rate, frames):
    (tmp_path / "input.cu8").write_bytes(bytes(1000))
    flags = "--rate", rate, "--realtime", "--channels", 4, "--iq-correction", "--print-graph"
    graph = run("channelize", "input.cu8", *flags).stdout
    assert f"steps of {frames} frames" in run("plan", "-", input=graph).stdout


@pytest.mark.parametrize(
    "flags, occupied",
    [
        ("", [-1, 0, 1]),
        ("--dc-removal", [-1, 1]),
        ("--iq-correction", [0, 1]),
        ("--dc-removal --iq-correction", [1]),
        ("--dc-removal --iq-correction --swap-iq", [-1]),
    ],
)
def test_flags_correct_the_channels(run, tmp_path, device, flags, occupied):
    x = add_imbalance(generate_carrier(100e3, 0.5, 100_000) + generate_floor_noise(100_000, 0.002))
    recording = write_cu8_recording(tmp_path, x + OFFSET, [])
    flags = [*flags.split(), "--device", device, "--out", "channels.cf32"]
    run("channelize", recording, "--channels", 24, *flags)
    channels = np.fromfile(tmp_path / "channels.cf32", np.complex64).reshape(-1, 24)[100:-100]
    assert list(np.flatnonzero(np.mean(abs(channels) ** 2, axis=0) > 1e-5) - 12) == occupied


@pytest.mark.parametrize(
    "command",
    ["channelize --channels 4", "scan --out signals/", "spectrogram --out spectrogram.png --scan"],
)
def test_printed_graph_contains_the_corrections(run, tmp_path, command):
    recording = write_cu8_recording(tmp_path, generate_floor_noise(50_000), [])
    graph = run(*command.split(), recording, "--dc-removal", "--swap-iq", "--print-graph").stdout
    assert "input -> dc_removal" in graph and "dc_removal -> swap_iq" in graph
    run("run", "-", input=graph)


@pytest.mark.parametrize("flag", ["--iq-correction", "--swap-iq"])
def test_real_input_is_rejected(run, tmp_path, flag):
    (tmp_path / "input_1Msps.f32").write_bytes(bytes(4000))
    message = get_error_message(run, "channelize", "input_1Msps.f32", "--channels", 4, flag)
    assert flag in message and "f32" in message
