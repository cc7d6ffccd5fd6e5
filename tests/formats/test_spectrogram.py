"""bandsaw spectrogram, checked by the coordinates of features in its images."""

import os

import numpy as np
import pytest

import harness
import synthetic_bands
from recording_files import get_error_message, write_sigmf
from synthetic_bands import Burst

RATE = 1e6
INPUT_NAME = "band_433M_1000k.cf32"
BOX, GREY = (80, 255, 220), (128, 128, 128)
BURST = Burst(0.6, 0.2, 250e3, 50e3, 30)


@pytest.fixture
def band(tmp_path):
    samples = synthetic_bands.generate_band(harness.create_rng("picture"), 1, RATE, [BURST])
    samples.tofile(tmp_path / INPUT_NAME)
    return samples


@pytest.fixture
def render(run, tmp_path):
    """Returns a function that yields the whole image, and the plot area within it."""
    image = pytest.importorskip("PIL.Image")

    def render_image(*arguments, **options):
        run("spectrogram", *arguments, "--out", "out.png", "--force", **options)
        pixels = np.asarray(image.open(tmp_path / "out.png").convert("RGB"))
        is_filled = (pixels != 255).any(axis=2)
        rows = np.flatnonzero(is_filled.mean(axis=1) > 0.45)
        columns = np.flatnonzero(is_filled[rows].all(axis=0))
        columns = columns[: np.argmax(np.diff(columns) > 1) + 1]  # without the colour scale
        return pixels, pixels[rows[1] : rows[-1], columns[1] : columns[-1]]

    return render_image


def get_extent(mask):
    """Returns top, bottom, left and right, as fractions of the plot area."""
    rows, columns = np.nonzero(mask)
    edges = np.array([rows.min(), rows.max() + 1, columns.min(), columns.max() + 1])
    return list(edges / np.repeat(mask.shape, 2))


def find_bright_pixels(plot):
    return plot[..., 0] > 230


def test_burst_and_box_have_expected_coordinates(render, band, device):
    image, plot = render(INPUT_NAME, "--scan", "--device", device)
    assert plot.shape[1] == 1024 and 600 < plot.shape[0] <= 768
    assert get_extent(find_bright_pixels(plot)) == pytest.approx(
        [0.6, 0.8, 0.725, 0.775], abs=0.006
    )
    assert get_extent((plot == BOX).all(axis=2)) == pytest.approx(
        [0.6, 0.8, 0.725, 0.775], abs=0.008
    )
    assert not (render(INPUT_NAME)[0] == BOX).all(axis=2).any()
    # Ticks: 433.0 MHz in the middle, and the others 0.2 MHz apart.
    left = np.argmax((image[100:300] != 255).any(axis=2).all(axis=0)) + 1
    ticks = np.flatnonzero(image[-51, left : left + 1024, 0] < 255)
    assert list(ticks) == pytest.approx(list(1024 * np.arange(0.1, 1, 0.2)), abs=1.5)


def test_pipe_of_unknown_length_fits_and_shows_short_pulse(render, band):
    samples = np.tile(band[:500_000], 8)
    samples[3_000_000:3_000_200] += 0.5 * np.exp(-0.5j * np.pi * np.arange(200))
    flags = ["--format", "cf32", "--rate", "1M", "--height", 200]
    _, plot = render("-", *flags, input=samples.tobytes(), text=False)
    assert 100 < plot.shape[0] <= 200
    assert get_extent(find_bright_pixels(plot)) == pytest.approx(
        [0.75, 0.75, 0.25, 0.25], abs=0.015
    )


def test_real_input_shows_half_band(render, band, tmp_path):
    band.real.tofile(tmp_path / "real_1000k.f32")
    assert get_extent(find_bright_pixels(render("real_1000k.f32")[1]))[2:] == pytest.approx(
        [0.45, 0.55], abs=0.01
    )


@pytest.mark.parametrize("size, width, pixels", [(1024, 1023, 512), (2048, 2047, 1024)])
def test_odd_width_is_supported(render, band, size, width, pixels):
    _, plot = render(INPUT_NAME, "--size", size, "--width", width)
    assert plot.shape[1] == pixels
    assert get_extent(find_bright_pixels(plot))[2:] == pytest.approx([0.725, 0.775], abs=0.006)


def test_gap_is_grey_and_nan_is_ignored(render, band, tmp_path):
    band[1000] = np.nan
    captures = [
        {"core:sample_start": 0},
        {"core:sample_start": 500_000, "core:global_index": 1_500_000},
    ]
    _, plot = render(write_sigmf(tmp_path / "in", band, captures, sample_rate=RATE))
    assert get_extent((plot[5:] == GREY).all(axis=2)) == pytest.approx(
        [0.25, 0.75, 0, 1], abs=0.012
    )
    assert get_extent(find_bright_pixels(plot))[:2] == pytest.approx([0.8, 0.9], abs=0.006)


def test_box_stays_on_signal_after_retune(render, band, tmp_path):
    captures = [{"core:sample_start": 300_000 * i, "core:frequency": 1e8 * (i + 1)} for i in (0, 1)]
    _, plot = render(write_sigmf(tmp_path / "in", band, captures, sample_rate=RATE), "--scan")
    assert get_extent((plot == BOX).all(axis=2)) == pytest.approx(
        get_extent(find_bright_pixels(plot)), abs=0.008
    )


@pytest.mark.parametrize("samples", [0, 1, 3000])
def test_short_input_produces_image(render, band, tmp_path, samples):
    band[:samples].tofile(tmp_path / INPUT_NAME)
    assert min(render(INPUT_NAME, "--scan")[1].shape[:2]) > 384


@pytest.mark.parametrize("fonts", ["installed", "none", "no configuration"])
def test_labels_are_drawn_with_any_font_setup(run, render, band, tmp_path, fonts):
    environment = dict(os.environ)
    if fonts != "installed":
        environment["FONTCONFIG_FILE"] = str(tmp_path / "fonts.conf")
    if fonts == "none":
        configuration = f"<fontconfig><cachedir>{tmp_path}</cachedir></fontconfig>"
        (tmp_path / "fonts.conf").write_text(configuration)
    image, _ = render(INPUT_NAME, env=environment)
    for margin in (image[:30, :70], image[40:-60, :68], image[-45:-28], image[-26:]):
        assert (margin < 128).all(axis=2).sum() > 20
    assert run("spectrogram", INPUT_NAME, "--out", "b.png", "--quiet", env=environment).stderr == ""


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("", "--out FILE.png"),
        ("--out a.jpg", ".png"),
        ("--out no/a.png", "cannot be written"),
        ("--out a.png --width 1M", "128 to 8192"),
        ("--out a.png --hang 1", "does not apply"),
    ],
)
def test_invalid_arguments_are_rejected(run, band, tmp_path, arguments, message):
    assert message in get_error_message(run, "spectrogram", INPUT_NAME, *arguments.split())
    assert [path.name for path in tmp_path.iterdir()] == [INPUT_NAME]
