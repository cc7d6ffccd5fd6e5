"""The tuner through the command, with tones. tests/cases/tuner.py checks the arithmetic."""

import json

import numpy as np
import pytest

import harness
from modulators import shift_frequency, write_cf32
from recording_files import read_sigmf

RATE = 2.048e6
CENTRE = 145e6
INPUT = "in_145M_2048k.cf32"


@pytest.fixture
def channelize(run, tmp_path):
    """Runs the command, and returns the output rate and each channel's samples by frequency."""

    def run_channelize(band, *flags):
        write_cf32(tmp_path / INPUT, band)
        run("channelize", INPUT, *flags, "--out", "out/")
        files = [read_sigmf(path) for path in (tmp_path / "out").glob("*.sigmf-meta")]
        (rate,) = {meta["global"]["core:sample_rate"] for meta, _ in files}
        return rate, {meta["captures"][0]["core:frequency"]: y.ravel() for meta, y in files}

    return run_channelize


def generate_carrier(frequency, seconds=0.1):
    return shift_frequency(frequency - CENTRE, RATE, np.ones(round(RATE * seconds)))


def get_steady_state(samples):
    return samples[len(samples) // 3 : len(samples) * 2 // 3]


def test_passband_ripple_and_stopband_rejection(run, tmp_path, device):
    """Measures one tone in 1,000 channels at random offsets from it."""
    rng = harness.create_rng("distances")
    widths = rng.uniform(10e3, 25e3, 1000).round()
    near_offsets = [-0.6, -0.5, 0.5, 0.6, *rng.uniform(-1, 1, 596)]
    offsets = np.array([*near_offsets, *rng.uniform(-35, 35, 400)])  # in bandwidths
    frequency = CENTRE + 12345.678
    tune = ",".join(f"{frequency + d * width}:{width}" for d, width in zip(offsets, widths))
    write_cf32(tmp_path / INPUT, generate_carrier(frequency, 0.05))
    run("channelize", INPUT, "--tune", tune, "--device", device, "--out", "all.cf32")
    gains = abs(
        get_steady_state(np.fromfile(tmp_path / "all.cf32", np.complex64).reshape(-1, 1000))
    )
    ripple = abs(20 * np.log10(gains[:, abs(offsets) <= 0.5])).max()
    rejection = -20 * np.log10(gains[:, abs(offsets) >= 0.6].max())
    print(f"ripple {ripple:.1e} dB, rejection {rejection:.1f} dB")
    assert ripple < 0.001
    assert rejection > 100


@pytest.mark.parametrize("batch", [None, 5000])
def test_tuning_is_exact_and_the_phase_continuous(channelize, device, batch):
    centres = CENTRE + np.array([-987654.321, 0.125, 333333.333])
    band = sum(generate_carrier(centre, 0.5) for centre in centres)
    flags = ["--tune", ",".join(f"{centre}:12.5k" for centre in centres), "--device", device]
    rate, outputs = channelize(band, *flags, *["--batch", batch] * bool(batch))
    assert rate == 25e3
    assert sorted(outputs) == pytest.approx(centres, abs=1e-6)
    for samples in outputs.values():
        # An error of 10 microhertz would exceed this phase error.
        assert abs(samples[500:-500] - 1).max() < 1e-5


@pytest.mark.parametrize("spacing, count", [(12.5e3, 164), (8330, 246), (25e3 / 3, 246)])
def test_spacing_that_does_not_divide_rate(channelize, device, spacing, count):
    grid = CENTRE + 1234
    active_centres = grid + spacing * np.array([-81, 0, 37])
    band = sum(generate_carrier(centre + 0.4 * spacing) for centre in active_centres)
    rate, outputs = channelize(band, "--spacing", spacing, "--grid", grid, "--device", device)
    assert 2 * spacing <= rate + 1e-6 < 2.1 * spacing
    assert len(outputs) == count
    assert np.diff(sorted(outputs)) == pytest.approx(spacing, abs=1e-6)
    for centre, samples in outputs.items():
        samples = get_steady_state(samples)
        if abs(active_centres - centre).min() < 1e-6:
            phase_step = np.exp(2j * np.pi * 0.4 * spacing / rate)
            assert abs(samples) == pytest.approx(1, abs=1e-4)
            assert samples[1:] == pytest.approx(samples[:-1] * phase_step, abs=1e-5)
        else:
            assert abs(samples).max() < 1e-4


def test_list_accepts_commas_and_whitespace(channelize):
    _, outputs = channelize(
        generate_carrier(CENTRE, 0.001), "--tune", " 145.1 MHz : 8k 145.2M:8k,, 145.3M:8k,"
    )
    assert sorted(outputs) == [145.1e6, 145.2e6, 145.3e6]


@pytest.mark.parametrize("rate", [13.75e3, 44.1e3, 48e3, RATE])
def test_explicit_rate_is_exact(channelize, rate):
    actual_rate, outputs = channelize(
        generate_carrier(145.101e6), "--tune", "145.1M:12.5k", "--channel-rate", rate
    )
    samples = get_steady_state(outputs[145.1e6])
    assert actual_rate == rate
    assert samples[1:] == pytest.approx(samples[:-1] * np.exp(2j * np.pi * 1e3 / rate), abs=1e-5)
    assert abs(samples) == pytest.approx(1, abs=1e-4)


def test_timestamps_compensate_group_delay(run, tmp_path):
    times = np.arange(200_000) / RATE
    write_cf32(
        tmp_path / "in.sigmf-data",
        shift_frequency(1e5, RATE, np.exp(-(((times - 0.05) / 0.002) ** 2))),
    )
    meta = {
        "global": {"core:datatype": "cf32_le", "core:sample_rate": RATE, "core:version": "1.0.0"},
        "captures": [{"core:sample_start": 0, "core:datetime": "2024-05-01T12:00:01Z"}],
    }
    (tmp_path / "in.sigmf-meta").write_text(json.dumps(meta))
    run("channelize", "in.sigmf-meta", "--tune", "100k:12.5k", "--out", "out.sigmf-meta")
    meta, samples = read_sigmf(tmp_path / "out.sigmf-meta")
    start = float(meta["captures"][0]["core:datetime"][17:-1]) - 1
    peak = np.average(np.arange(len(samples)), weights=abs(samples.ravel()) ** 2) / 25e3
    assert start + peak == pytest.approx(0.05, abs=1e-7)


def test_output_recovers_after_nan(channelize, device):
    band = generate_carrier(145.1e6, 0.2)
    band[20_000] = np.nan
    samples = channelize(band, "--tune", "145.1M:12.5k", "--device", device)[1][145.1e6]
    assert np.isnan(samples[:1500]).any()
    assert samples[1500:-500] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "flags, expected_text",
    [
        ("--spacing 12.5k --taps-per-channel 8", "dB down from +-0.835"),
        ("--spacing 8.33k --freq 120M", "8333.333333"),
    ],
)
def test_logs_warnings(run, tmp_path, flags, expected_text):
    write_cf32(tmp_path / INPUT, generate_carrier(CENTRE, 0.001))
    assert expected_text in run("channelize", INPUT, *flags.split()).stderr


@pytest.mark.parametrize(
    "flags, expected_text, suggested_flags",
    [
        ("--tune 146.1M:12.5k", "within 143.98225M..146.01775M", "--tune 146.01775M:12.5k"),
        ("--tune 100k:12.5k", "100k:12.5k is outside the band", "--tune 143.98225M:12.5k"),
        ("--tune 145M:3M", "up to 2.048M", "--tune 145M:2.048M"),
        ("--tune 145M:0", "more than 0", None),
        ("--tune 145M:1", "use 41 or more", None),
        (
            "--tune 145M:8k --channel-rate 1k",
            "8.8k to 2.048M",
            "--tune 145M:8k --channel-rate 8.8k",
        ),
        ("--tune 145M:8k --channel-rate 3M", "8.8k to 2.048M", None),
        ("--tune 145M", "as in 145.5M:12.5k", None),
        ("--tune 145M:nan", '"145M:nan"', None),
        ("--tune 145M..146M", '"145M..146M"', None),
        ("--tune 145M:8k --passband 2", "(1.2) must be larger than", None),
        ("--tune 145M:8k --select 145M", "--select: this option is not for a tuner", None),
        ("--tune 145M:8k --spacing 8k", "exactly one of", None),
        ("--spacing 12.5k --channel-rate 48k", "use --oversample or --decimation", None),
        (
            "--spacing 12.5k --select 147M",
            "143.9875M..146.0125M",
            "--spacing 12.5k --select 146.0125M",
        ),
        ("--spacing 12.5k --taps 0.5,0.5", " 164 ", "--channels 164 --taps 0.5,0.5"),
        ("--spacing 1.5M", "to 1.024M", "--spacing 1.024M"),
    ],
)
def test_error_suggests_valid_values(run, tmp_path, flags, expected_text, suggested_flags):
    write_cf32(tmp_path / INPUT, generate_carrier(CENTRE, 0.001))
    message = run("channelize", INPUT, *flags.split(), "--out", "out/", status=2).stderr
    assert expected_text in message and message.count("\n") == 1
    assert not (tmp_path / "out").exists()
    if suggested_flags:
        run("channelize", INPUT, *suggested_flags.split())
