"""Generates a band with several Morse stations, and decodes them from bandsaw's channels."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import zmq
from numpy.typing import NDArray

Samples = NDArray[np.complexfloating[Any, Any]]

RATE = 1_600_000
CENTRE = 145_000_000
CHANNEL_COUNT = 16
DOT_SECONDS = 0.02
DOT_COUNT = 100
STATIONS = {  # frequency: (text, dBFS)
    144_500_000: ("BANDSAW", -12),
    144_900_000: ("CUTS", -40),
    145_000_000: ("BANDS", -9),
    145_600_000: ("CLEANLY", -25),
}
CODES = (
    ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- ...- .-- "
    "-..- -.-- --.."
)
MORSE = dict(zip("ABCDEFGHIJKLMNOPQRSTUVWXYZ", CODES.split()))
LETTERS = {code: letter for letter, code in MORSE.items()}


def generate_envelope(text: str) -> Any:
    """Returns 1 where the key is down, with ramps that keep the signal within one channel."""
    dots = "00".join(MORSE[letter].replace(".", "10").replace("-", "1110") for letter in text)
    levels = [int(dot) for dot in f"00{dots}".ljust(DOT_COUNT, "0")]
    breakpoints = (np.arange(DOT_COUNT)[:, None] + [0.05, 0.95]).ravel() * DOT_SECONDS * RATE
    return np.interp(
        np.arange(round(DOT_COUNT * DOT_SECONDS * RATE)), breakpoints, np.repeat(levels, 2)
    )


def write_band(path: Path) -> None:
    time = np.arange(round(DOT_COUNT * DOT_SECONDS * RATE)) / RATE
    band = 1e-3 * np.random.default_rng(1).standard_normal(2 * len(time)).view(np.complex128)
    for frequency, (text, level) in STATIONS.items():
        carrier = np.exp(2j * np.pi * (frequency - CENTRE) * time)
        band += 10 ** (level / 20) * generate_envelope(text) * carrier
    np.round(band.view(np.float64) * 32768).astype("<i2").tofile(path)


def receive_channels(address: str) -> dict[float, Samples]:
    chunks: dict[float, list[bytes]] = {}
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.setsockopt(zmq.RCVTIMEO, 30_000)
        socket.setsockopt(zmq.SUBSCRIBE, b"ch/")
        socket.connect(address)
        ended_count = 0
        while ended_count < CHANNEL_COUNT:
            _topic, header_text, samples = socket.recv_multipart()
            header = json.loads(header_text)
            chunks.setdefault(header["frequency"], []).append(samples)
            ended_count += header["end"]
    return {key: np.frombuffer(b"".join(parts), np.complex64) for key, parts in chunks.items()}


def decode_morse(key_down: Any) -> str:
    marks = {(True, 1): ".", (True, 3): "-", (False, 1): ""}
    runs = ((bool(down), len(list(run))) for down, run in itertools.groupby(key_down))
    codes = "".join(marks.get(run, " ") for run in runs).split()
    return "".join(LETTERS.get(code, "?") for code in codes)


def print_channels(channels: dict[float, Samples]) -> None:
    powers = {
        frequency: np.array([np.mean(abs(dot) ** 2) for dot in np.array_split(samples, DOT_COUNT)])
        for frequency, samples in sorted(channels.items())
    }
    noise = np.median(list(powers.values()))
    print("\n    MHz  samples   dBFS  decoded")
    for frequency, power in powers.items():
        key_down = power > max(10 * noise, power.max() / 4)
        trace = "".join("=" if down else " " for down in key_down).strip()
        line = f"{frequency / 1e6:7.1f} {len(channels[frequency]):8}"
        line += f" {10 * np.log10(power.max()):6.1f}  {decode_morse(key_down):8} {trace}"
        print(line.rstrip())


def main(bandsaw: str) -> int:
    with tempfile.TemporaryDirectory() as directory:
        band = "band_145M_1600k.cs16"
        write_band(Path(directory, band))
        address = f"ipc://{directory}/channels"
        arguments = ["channelize", band, "--spacing", "100k", "--out", address]
        print(f"\n{len(STATIONS)} stations transmit in {band}.")
        print("$ bandsaw", *arguments, flush=True)
        with subprocess.Popen([Path(bandsaw).resolve(), *arguments], cwd=directory) as process:
            try:
                channels = receive_channels(address)
            except zmq.Again:
                process.terminate()
                sys.exit("The subscriber received no message for 30 s.")
    print_channels(channels)
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
