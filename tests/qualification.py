"""Measures the default channelizer with tones, through the real command.

python3 tests/qualification.py build/bin/bandsaw --device cuda --plot shape.png
"""

import argparse
import subprocess
from dataclasses import dataclass

import numpy as np

TAPS_PER_CHANNEL = 28
PLOT_SPACINGS = 3  # to either side of the channel's centre


@dataclass(frozen=True)
class Report:
    channels: int
    offsets: np.ndarray
    """Offsets from a channel's centre, in spacings, ascending."""
    gains: np.ndarray
    """The gain at each offset, in dB."""
    tone_count: int
    misplaced_count: int
    """The number of centred tones that were strongest in another channel."""
    isolation: float
    """The minimum ratio of a centred tone's channel to the strongest other channel, in dB."""

    @property
    def ripple(self):
        return np.abs(self.gains[np.abs(self.offsets) <= 0.4]).max()

    @property
    def rejection(self):
        return -self.gains[np.abs(self.offsets) >= 0.6].max()

    def get_width(self, decibels):
        """Return twice the largest offset at which the gain exceeds `decibels`."""
        return 2 * np.abs(self.offsets[self.gains > decibels]).max()


def measure_steady_state_gains(binary, device, channels, frequencies):
    """Return [tone][column] in dB, for consecutive unit tones at `frequencies`, in spacings."""
    length = (TAPS_PER_CHANNEL + 1) * channels
    times = np.arange(length) / channels
    tones = b"".join(np.exp(2j * np.pi * f * times).astype("<c8").tobytes() for f in frequencies)
    command = [binary, "channelize", "-", "--format", "cf32", "--rate", "1M", "--out", "-"]
    command += ["--channels", str(channels), "--device", device, "--quiet"]
    output = subprocess.run(command, input=tones, stdout=subprocess.PIPE, check=True).stdout
    frames = np.frombuffer(output, "<c8").reshape(-1, channels)
    # At the last frame of each tone, the filter's history contains only that tone.
    last_frames = (np.arange(1, len(frequencies) + 1) * length - 1) // (channels // 2)
    return 20 * np.log10(np.abs(frames[last_frames]) + 1e-30)


def measure_channelizer(binary, device, channels, offsets_per_channel=128, max_tone_count=256):
    channel_indices = np.arange(channels) - channels // 2
    # Every channel responds to every tone, so a sweep over one spacing covers the whole response.
    sweep = channel_indices[channels // 3] + np.arange(offsets_per_channel) / offsets_per_channel
    gains = measure_steady_state_gains(binary, device, channels, sweep).ravel()
    offsets = ((sweep[:, None] - channel_indices + channels / 2) % channels - channels / 2).ravel()
    order = np.argsort(offsets)

    # An odd step exercises every bit of the channel index.
    columns = np.arange(0, channels, -(-channels // max_tone_count) | 1)
    centred = measure_steady_state_gains(binary, device, channels, channel_indices[columns])
    misplaced_count = np.count_nonzero(centred.argmax(axis=1) != columns)
    second, first = np.sort(centred, axis=1)[:, -2:].T
    isolation = (first - second).min()
    return Report(channels, offsets[order], gains[order], len(columns), misplaced_count, isolation)


def format_table(reports):
    rows = {
        "Channels": lambda r: f"{r.channels:,}",
        "Ripple within ±0.4 spacings": lambda r: f"{r.ripple:.4f} dB",
        "Rejection from ±0.6 spacings": lambda r: f"{r.rejection:.1f} dB",
        "Width at −3 dB, in spacings": lambda r: f"{r.get_width(-3):.2f}",
        "Width at −53 dB": lambda r: f"{r.get_width(-53):.2f}",
        "Width at −80 dB": lambda r: f"{r.get_width(-80):.2f}",
        "Centred tones in the right channel": lambda r: (
            f"{r.tone_count - r.misplaced_count} of {r.tone_count}"
        ),
        "Such a tone over the next strongest channel": lambda r: f"{r.isolation:.1f} dB",
    }
    lines = [[name, *map(cell, reports)] for name, cell in rows.items()]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot_report(report, device, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle(f"The default filter, measured with {report.channels} channels on {device}")
    shape, passband, band = figure.subplots(1, 3, width_ratios=(3, 2, 2))
    for neighbour in -1, 1:
        shape.plot(report.offsets + neighbour, report.gains, color="0.8", linewidth=0.8)
    for axes in shape, passband, band:
        axes.plot(report.offsets, report.gains, linewidth=0.9)
        axes.set_xlabel("Offset from the centre, in spacings")
        axes.grid(alpha=0.3)
    edge = report.channels / 2
    for side in -1, 1:
        for axes in shape, band:
            axes.plot(side * np.array([0.6, 0.6, edge]), [0, -80, -80], "r--", linewidth=0.8)
    shape.set(
        title="A channel, its neighbours and the limit",
        xlim=(-PLOT_SPACINGS, PLOT_SPACINGS),
        ylim=(-140, 5),
    )
    shape.set_ylabel("Gain in dB")
    passband.set(title="Passband (limit ±0.1 dB)", xlim=(-0.45, 0.45), ylim=(-0.002, 0.002))
    band.set(title="The whole band", xlim=(-edge, edge), ylim=(-140, 5))
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", help="the bandsaw command")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--channels", type=int, nargs="+", default=[64, 200, 1024, 4096])
    parser.add_argument("--plot", help="PNG path for a plot of the first channel count")
    options = parser.parse_args()
    reports = [
        measure_channelizer(options.binary, options.device, count) for count in options.channels
    ]
    print(format_table(reports))
    if options.plot:
        plot_report(reports[0], options.device, options.plot)


if __name__ == "__main__":
    main()
