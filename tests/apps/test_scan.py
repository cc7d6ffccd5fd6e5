"""Tests the signal list, recordings and annotations of `bandsaw scan`."""

import collections
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import harness
import synthetic_bands
from recording_files import build_core_fields, read_sigmf, write_sigmf
from synthetic_bands import Burst

RATE, CENTRE = 1e6, 433e6
INPUT_NAME = "band_433M_1000k.cf32"
BURSTS = [
    Burst(0.005, 0.03, -120e3, 10e3, 25),
    Burst(0.1, 0.05, 200e3, 40e3, 15),
    Burst(0.12, 0.88, -310e3, 0, 30),
    Burst(0.5, 0.01, 80e3, 100e3, 28),
]
LEAD = 0.02


@pytest.fixture
def band(tmp_path):
    samples = synthetic_bands.generate_band(harness.create_rng("scan"), 1, RATE, BURSTS)
    samples.tofile(tmp_path / INPUT_NAME)
    return samples


@pytest.fixture
def scan(run):
    def run_scan(*arguments, **options):
        output = run("scan", "--json", *arguments, **options).stdout
        return sorted(map(json.loads, output.splitlines()), key=lambda line: line["start"])

    return run_scan


def assert_detected(lines, bursts, centre=CENTRE):
    assert len(lines) == len(bursts), lines
    for line, burst in zip(lines, bursts):
        assert burst.overlaps(line, centre)
        assert line["start"] == pytest.approx(burst.start, abs=2e-3)
        assert line["duration"] == pytest.approx(burst.duration, abs=5e-3)


@pytest.mark.parametrize("options", [[], ["--batch", "5000", "--threads", "3"]])
@pytest.mark.parametrize("fmt", ["cf32", "cu8"])
def test_each_recording_contains_only_its_signal(scan, band, tmp_path, device, fmt, options):
    sample_type = harness.SampleType.named(fmt)
    harness.encode(band, sample_type).tofile(tmp_path / "in.raw")
    band = harness.decode(harness.encode(band, sample_type), sample_type)
    arguments = ["--format", fmt, "--rate", RATE, "--freq", CENTRE, "--device", device, *options]
    lines = scan("in.raw", "--out", "out/", "--stats", "stats.json", *arguments)
    assert_detected(lines, BURSTS)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["uploads"], stats["downloads"]) == ((1, 2) if device == "cuda" else (0, 0))
    for line in lines:
        meta, actual = read_sigmf(tmp_path / line["file"])
        [capture] = meta["captures"]
        rate, first = meta["global"]["core:sample_rate"], capture["core:global_index"]
        assert rate == line["sample_rate"] <= max(4 * line["bandwidth"], 125e3)
        assert first / rate == pytest.approx(max(line["start"] - LEAD, 0), abs=2 / rate)
        end = min(line["start"] + line["duration"] + LEAD, 1)
        assert (first + len(actual)) / rate == pytest.approx(end, abs=2 / rate)

        # With a taper, the input mixed to the recording's centre has the same spectrum.
        step = round(RATE / rate)
        times = np.arange(first * step, (first + len(actual)) * step)
        offset = capture["core:frequency"] - CENTRE
        baseband = band[np.minimum(times, len(band) - 1)] * np.exp(
            -2j * np.pi * offset / RATE * times
        )
        taper = np.sin(np.pi * np.arange(len(times)) / len(times)) ** 6
        bins = np.rint(np.fft.fftfreq(len(actual)) * len(actual)).astype(int)
        expected = np.fft.fft(baseband * taper, norm="forward")[bins]
        spectrum = np.fft.fft(actual * taper[::step], norm="forward")
        distance = np.abs(bins * rate / len(actual) + offset + CENTRE - line["frequency"])
        is_passband = distance < 0.7 * line["bandwidth"] + 2e3
        harness.assert_close(spectrum[is_passband], expected[is_passband], 1e-4)
        is_stopband = distance > 0.75 * line["bandwidth"] + 20e3
        assert harness.compute_rms(spectrum[is_stopband]) <= 1e-4 * harness.compute_rms(expected)


def test_ambiguous_tone_pair_is_extracted_together(scan, tmp_path):
    tones = [Burst(0.1, 0.05, frequency, 0, 30) for frequency in (100e3, 125e3)]
    synthetic_bands.generate_band(harness.create_rng("tones"), 0.3, RATE, tones).tofile(
        tmp_path / INPUT_NAME
    )
    lines = scan(INPUT_NAME, "--out", "out/")
    assert_detected(sorted(lines, key=lambda line: line["frequency"]), tones)
    for line in lines:
        energy = np.sum(np.abs(read_sigmf(tmp_path / line["file"])[1]) ** 2) / line["sample_rate"]
        assert energy == pytest.approx(2 * synthetic_bands.NOISE_RMS**2 * 0.05, rel=0.1)


def test_table_matches_json_output(run, scan, band):
    header, *rows = run("scan", INPUT_NAME).stdout.splitlines()
    assert header.split() == ["start/s", "duration/s", "frequency/Hz", "bandwidth/Hz", "SNR/dB"]
    numbers = sorted([float(field) for field in row.split()] for row in rows)
    expected = [list(line.values()) for line in scan(INPUT_NAME)]
    assert np.allclose(numbers, expected, 1e-3, 1e-6)


def test_annotation_indices_refer_to_input_file(scan, band, tmp_path):
    lines = scan(INPUT_NAME, "--out", "annotations.sigmf-meta", "--start", 60_000)
    assert {path.name for path in tmp_path.iterdir()} == {INPUT_NAME, "annotations.sigmf-meta"}
    annotations = json.loads((tmp_path / "annotations.sigmf-meta").read_text())["annotations"]
    for annotation, line, burst in zip(annotations, lines, BURSTS[1:], strict=True):
        assert annotation["core:sample_start"] == pytest.approx(burst.start * RATE, abs=2000)
        assert annotation["core:sample_count"] == pytest.approx(line["duration"] * RATE, abs=1)
        edges = annotation["core:freq_lower_edge"], annotation["core:freq_upper_edge"]
        assert np.mean(edges) == pytest.approx(line["frequency"], abs=1)
        assert np.ptp(edges) == pytest.approx(line["bandwidth"], abs=1)


def test_annotations_with_many_captures_have_no_padding(scan, band, tmp_path):
    captures = [build_core_fields(sample_start=i * 5000, global_index=i * 5001) for i in range(200)]
    write_sigmf(tmp_path / "in", band, captures, sample_rate=RATE)
    scan("in.sigmf-meta", "--out", "annotations.sigmf-meta")
    text = (tmp_path / "annotations.sigmf-meta").read_text()
    assert len(json.loads(text)["captures"]) == 200
    assert " " * 300 not in text


def test_sigmf_package_validates_all_files(scan, band, tmp_path):
    sigmf = pytest.importorskip("sigmf")
    for line in scan(INPUT_NAME, "--out", "out", "--out-format", "cs16"):
        recording = sigmf.fromfile(tmp_path / line["file"])
        recording.validate()
        assert recording.get_global_field("core:datatype") == "ci16_le"
        assert len(recording.read_samples()) > line["duration"] * line["sample_rate"]
    annotations = sigmf.fromfile(tmp_path / "out/annotations.sigmf-meta")
    annotations.validate()
    assert len(annotations.get_annotations()) == len(BURSTS)


@pytest.mark.parametrize("gap", [50_000, 10**12])
def test_outputs_account_for_gaps_retunes_and_timestamps(scan, tmp_path, device, gap):
    bursts = [Burst(start, 0.05, 100e3, 30e3, 20) for start in (0.2, 0.505, 1.3)]
    captures = [
        {"core:sample_start": 0, "core:frequency": CENTRE, "core:datetime": "2024-05-01T12:00:00Z"},
        {"core:sample_start": 500_000, "core:global_index": 500_000 + gap},
        {"core:sample_start": 1_000_000, "core:frequency": 868e6},
    ]
    samples = synthetic_bands.generate_band(harness.create_rng("gaps"), 1.5, RATE, bursts)
    write_sigmf(tmp_path / "in", samples, captures, sample_rate=RATE)
    lines = scan("in.sigmf-meta", "--out", "out/", "--device", device)
    starts = np.array([0.2, 0.505 + gap / RATE, 1.3 + gap / RATE])
    assert [line["start"] for line in lines] == pytest.approx(starts, abs=2e-3)
    assert [line["frequency"] for line in lines] == pytest.approx(
        [433.1e6] * 2 + [868.1e6], abs=3e3
    )
    for line, lead in zip(lines, [LEAD, 0.005, LEAD]):
        meta, extracted = read_sigmf(tmp_path / line["file"])
        assert len(extracted) / line["sample_rate"] == pytest.approx(lead + 0.05 + LEAD, abs=3e-3)
        assert meta["captures"][0]["core:frequency"] == pytest.approx(line["frequency"], abs=1e3)
        times = [
            np.datetime64(text[:-1]) - np.datetime64("2024-05-01T12:00")
            for text in (line["time"], meta["captures"][0]["core:datetime"])
        ]
        seconds = np.array(times) / np.timedelta64(1, "s")
        assert seconds[0] == pytest.approx(line["start"], abs=1e-6)
        assert seconds[1] == pytest.approx(line["start"] - lead, abs=2e-3)
    annotations = json.loads((tmp_path / "out/annotations.sigmf-meta").read_text())
    sample_starts = [annotation["core:sample_start"] for annotation in annotations["annotations"]]
    assert sample_starts == pytest.approx([200_000, 505_000, 1_300_000], abs=2000)
    assert [(c["core:sample_start"], c["core:frequency"]) for c in annotations["captures"]] == [
        (0, CENTRE),
        (500_000, CENTRE),
        (1_000_000, 868e6),
    ]


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 3e38])
def test_invalid_sample_does_not_affect_detections_or_recordings(
    scan, band, tmp_path, device, invalid_value
):
    band[[70_000, 125_000]] = invalid_value
    band.tofile(tmp_path / INPUT_NAME)
    lines = scan(INPUT_NAME, "--out", "out/", "--device", device)
    assert_detected(lines, BURSTS)
    for line in lines:
        assert np.abs(read_sigmf(tmp_path / line["file"])[1]).max() < 5


@pytest.mark.parametrize("seed", range(6))
def test_results_for_dense_band_with_gaps_do_not_depend_on_batch_size(scan, tmp_path, seed):
    rng = harness.create_rng("crowded", seed)
    bursts = [
        Burst(*rng.uniform([0, 1e-3, -5e5, 1e4, 5], [0.29, 0.1, 5e5, 1e5, 45]), modulation)
        for modulation in rng.choice(list(synthetic_bands.MODULATIONS), 12)
    ]
    starts = np.unique([0, *rng.integers(300_000, size=20)])
    lost_counts = np.cumsum(rng.choice([1, 500, 5000], len(starts)))
    captures = [
        build_core_fields(sample_start=int(a), global_index=int(a + b))
        for a, b in zip(starts, lost_counts)
    ]
    write_sigmf(
        tmp_path / "in",
        synthetic_bands.generate_band(rng, 0.3, RATE, bursts),
        captures,
        sample_rate=RATE,
    )
    options = [[], ["--hang", 1, "--lead", 0, "--average", 1], ["--size", 64, "--threshold", 1]]
    results = []
    for batching in [], ["--batch", rng.integers(300, 20_000), "--threads", 3]:
        lines = scan("in.sigmf-meta", "--out", "out/", "--force", *options[seed % 3], *batching)
        results.append([(line, len(read_sigmf(tmp_path / line["file"])[1])) for line in lines])
    assert results[0] == results[1] != []


def test_real_input_is_detected_and_extracted(scan, band, tmp_path, device):
    band.real.tofile(tmp_path / "real_1000k.f32")
    lines = scan("real_1000k.f32", "--out", "out/", "--device", device)
    assert [line["frequency"] for line in lines] == pytest.approx(
        [abs(burst.frequency) for burst in BURSTS], abs=3e3
    )
    carrier = read_sigmf(tmp_path / lines[2]["file"])[1][5000:-5000]
    assert np.abs(carrier).mean() == pytest.approx(synthetic_bands.NOISE_RMS / 2, rel=0.02)


@pytest.mark.parametrize("sample_count", [0, 1, 700, 5000])
def test_short_input_yields_valid_metadata(scan, band, tmp_path, sample_count):
    band[200_000 : 200_000 + sample_count].tofile(tmp_path / INPUT_NAME)
    assert len(scan(INPUT_NAME, "--out", "out/")) <= (sample_count > 1000)
    assert json.loads((tmp_path / "out/annotations.sigmf-meta").read_text())["captures"]


def test_signal_is_reported_while_input_pipe_is_open(binary, band, tmp_path):
    command = [binary, "scan", "-", "--format", "cf32", "--rate", "1M", "--json", "--out", "out/"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as scanner:
        scanner.stdin.write(band.tobytes())
        burst_lines = [json.loads(scanner.stdout.readline()) for _ in range(3)]
        assert_detected(burst_lines, [BURSTS[i] for i in (0, 1, 3)], 0)
        scanner.send_signal(signal.SIGINT)
        [carrier] = map(json.loads, scanner.stdout.read().splitlines())
        assert scanner.wait(60) == 0
    assert len(read_sigmf(tmp_path / carrier["file"])[1]) > 0.5 * carrier["sample_rate"]


def test_printed_graph_reproduces_output(run, band, tmp_path):
    arguments = [
        "scan",
        INPUT_NAME,
        "--json",
        "--out",
        "out/",
        "--min-rate",
        "250k",
        "--hang",
        "0.3",
    ]
    (tmp_path / "scan.yaml").write_text(run(*arguments, "--print-graph").stdout)
    output = run("run", "scan.yaml").stdout
    assert {json.loads(line)["sample_rate"] for line in output.splitlines()} == {250e3}
    assert output == run(*arguments, "--force").stdout


def test_zmq_subscriber_receives_same_samples_as_recordings(run, scan, band, tmp_path):
    zmq = pytest.importorskip("zmq")
    files = [read_sigmf(tmp_path / line["file"]) for line in scan(INPUT_NAME, "--out", "out/")]
    blocks = {
        "input": {"type": "file_source", "path": INPUT_NAME},
        "powers": {"type": "spectrum", "oversample": 2, "average": 4},
        "detect": {"type": "detect"},
        "extract": {"type": "extract"},
        "send": {"type": "zmq_sink", "address": f"ipc://{tmp_path}/s"},
    }
    connect = ["input -> powers -> detect -> extract.signals -> send", "input -> extract.in"]
    received = collections.defaultdict(bytes)
    with ThreadPoolExecutor() as pool, zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.rcvtimeo = 60_000
        socket.subscribe("")
        socket.connect(blocks["send"]["address"])
        sender = pool.submit(
            run, "run", "-", input=json.dumps({"blocks": blocks, "connect": connect})
        )
        ended_count = 0
        while ended_count < len(files):
            _, text, samples = socket.recv_multipart()
            received[json.loads(text)["frequency"]] += samples
            ended_count += json.loads(text)["end"]
        sender.result()
    assert received == {meta["captures"][0]["core:frequency"]: x.tobytes() for meta, x in files}


def test_existing_results_are_not_overwritten(run, band, tmp_path):
    run("scan", INPUT_NAME, "--out", "out/")
    for existing_prefix in ("annotations", "signal_"):
        modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/*")}
        assert "--force" in run("scan", INPUT_NAME, "--out", "out/", status=2).stderr, (
            existing_prefix
        )
        assert modification_times == {
            path: path.stat().st_mtime_ns for path in tmp_path.glob("out/*")
        }
        (tmp_path / "out/annotations.sigmf-meta").unlink(missing_ok=True)


@pytest.mark.parametrize(
    "arguments, expected_terms",
    [
        ("--out tcp://127.0.0.1:5555", ["--out", ".sigmf-meta"]),
        ("--out out/ --out-format s16", ["format", " s16", "cs16"]),
        ("--json --out list.json", ["--out", "list.json"]),
        ("--json --out out/\udcff/", ["--out", "UTF-8"]),
        ("--lead 1", ["--lead"]),
        ("--size 16", ["size", "16 bins", "64"]),
        ("--average 0", ["--average"]),
        ("--out out/ --in-channels 2", ["channel", "2"]),
        ("--out out/ --stats -", ["--stats"]),
        ("--out out/ --rate 1e12", ["lead", "0.02", "1e+12"]),
    ],
)
def test_invalid_arguments_are_rejected(run, band, tmp_path, arguments, expected_terms):
    result = run("scan", INPUT_NAME, *arguments.split(), status=2)
    assert all(term in result.stderr for term in expected_terms), result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert not (tmp_path / "out").exists()


def test_kernels_compile_without_gpu(run, band, tmp_path, cuda_back_end):
    (tmp_path / "scan.yaml").write_text(
        run("scan", INPUT_NAME, "--out", "o/", "--print-graph").stdout
    )
    assert "cuda" in run("plan", "scan.yaml", "--capability", "7.5").stdout
