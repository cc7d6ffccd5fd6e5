"""Runs the system's SoapySDR modules, rtl_tcp and SoapySDRServer over the mocks in usb_mocks/.

usb_mocks/device.h specifies the fault script and the log, usb_mocks/samples.h the samples.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from conftest import BUILD
from processes import find_free_port, wait_until

LIBRARY_DIRECTORY = BUILD / "tests" / "fixtures" / "usb_mocks" / "lib"
REMOTE_SHIM = LIBRARY_DIRECTORY / "libremote_shim.so"
MODULE_FILES = {
    "rtlsdr": "librtlsdrSupport.so",
    "hackrf": "libHackRFSupport.so",
    "airspy": "libairspySupport.so",
    "remote": "libremoteSupport.so",
}
SERIALS = {
    "rtlsdr": ("00000001", "00000002"),
    "hackrf": ("0000000000000000a06063c800000001", "0000000000000000a06063c800000002"),
    "airspy": ("644064dc00000001", "644064dc00000002"),
}
LIFECYCLE_EVENTS = {"power_on", "open", "close", "start", "stop"}
FAULT_EVENTS = {"drop", "stall", "burst", "unplug"}

# The indices that decode_counter assigns to a sample that is 0, and to an undecodable one.
ZERO_FILL = -1
UNKNOWN = -2

WORD_LENGTH = 8
HASH_MULTIPLIER = 0x9E3779B97F4B
HASH_MASK = np.uint64(2**48 - 1)


class Event(NamedTuple):
    """A line of the log. `time_ns` is the UTC at which the sample `index` was taken."""

    time_ns: int
    driver: str
    serial: str
    index: int
    clock_rate: float
    tuning: int
    name: str
    value: float


class DecodedSamples(NamedTuple):
    """One element per sample. Where `index` is negative, `tuning` is -1 and `frequency` NaN."""

    index: np.ndarray
    tuning: np.ndarray
    frequency: np.ndarray


def _compute_digits(index):
    product = (index // WORD_LENGTH).astype(np.uint64) * np.uint64(HASH_MULTIPLIER) & HASH_MASK
    hashes = (product ^ product >> np.uint64(24)).astype(np.int64)
    return hashes >> 6 * (index % WORD_LENGTH) & 63


def _find_words(positions, digits):
    """Returns the offsets of the complete words, and the sample index of each."""
    offsets = np.flatnonzero(positions[: max(len(positions) - WORD_LENGTH + 1, 0)] == 0)
    is_complete = np.ones(len(offsets), bool)
    hashes = np.zeros(len(offsets), np.uint64)
    for position in range(WORD_LENGTH):
        is_complete &= positions[offsets + position] == position
        hashes |= digits[offsets + position].astype(np.uint64) << np.uint64(6 * position)
    inverse = np.uint64(pow(HASH_MULTIPLIER, -1, 2**48))
    numbers = ((hashes ^ hashes >> np.uint64(24)) * inverse & HASH_MASK).astype(np.int64)
    is_complete &= numbers < 2**32
    return offsets[is_complete], numbers[is_complete] * WORD_LENGTH


def decode_counter(samples):
    """Returns the true index and the tuning number modulo 8 of each complex64 counter sample.

    The index is ZERO_FILL for a sample that is 0. It is UNKNOWN for one that is not a counter
    sample, is in a run without a complete word, or matches the runs on both sides of a gap.
    """
    samples = np.ascontiguousarray(samples, np.complex64)
    levels = np.rint((samples.view(np.float32).reshape(-1, 2) * 128 + 94) / 3).astype(np.int16)
    is_valid = (samples != 0) & (levels >> 6 == 0).all(axis=1)
    positions, digits = np.where(is_valid, levels[:, 0] & 7, -1), levels[:, 1]
    offsets, word_indices = _find_words(positions, digits)
    index = np.where(samples == 0, ZERO_FILL, UNKNOWN).astype(np.int64)
    for position in range(WORD_LENGTH):
        index[offsets + position] = word_indices + position

    # Extrapolate from the previous and the next word into the partial words at each gap.
    if len(offsets):
        remaining = np.flatnonzero((index == UNKNOWN) & is_valid)
        next_word = np.searchsorted(offsets, remaining)
        candidates = []
        for word in np.maximum(next_word - 1, 0), np.minimum(next_word, len(offsets) - 1):
            distance = remaining - offsets[word]
            expected = word_indices[word] + distance
            matches = (distance > -WORD_LENGTH) & (distance < 2 * WORD_LENGTH)
            matches &= expected % WORD_LENGTH == positions[remaining]
            matches &= _compute_digits(expected) == digits[remaining]
            candidates.append(np.where(matches, expected, UNKNOWN))
        low, high = np.sort(candidates, axis=0)
        index[remaining] = np.where((low == UNKNOWN) | (low == high), high, UNKNOWN)
    return index, np.where(index >= 0, levels[:, 0] >> 3, -1)


def find_gaps(index):
    """Returns (offset, lost_count) for each discontinuity between decoded samples. `offset` is that
    of the first sample after the gap. Zero fill counts as lost, UNKNOWN samples do not."""
    offsets = np.flatnonzero(index >= 0)
    lost_counts = np.diff(index[offsets] - np.cumsum(index == UNKNOWN)[offsets]) - 1
    return [(int(offsets[i + 1]), int(lost_counts[i])) for i in np.flatnonzero(lost_counts)]


def find_program(name):
    """Returns the path of an installed program, or of one that apps/build unpacked, or skips."""
    path = shutil.which(name) or shutil.which(name, path=BUILD / "unpacked" / "usr" / "bin")
    return path or pytest.skip(f"{name} is not installed")


def _link_modules(directory, drivers):
    directory.mkdir(exist_ok=True)
    for driver in drivers:
        paths = sorted(Path("/usr/lib").glob(f"*/SoapySDR/modules0.8*/{MODULE_FILES[driver]}"))
        if not paths:
            pytest.skip(f"soapysdr-module-{driver} is not installed")
        if not (link := directory / paths[0].name).exists():
            link.symlink_to(paths[0])
    return str(directory)


def _is_listening(port):
    """Does not connect: rtl_tcp would start streaming and then delay the next client."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


class Server:
    """A server process that listens on 127.0.0.1."""

    def __init__(self, command, port, environment, directory):
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.output_path = directory / f"server-{port}.txt"
        with self.output_path.open("a") as output:
            self.process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def wait_until_listening(self):
        wait_until(lambda: self.process.poll() is not None or _is_listening(self.port))
        assert self.process.poll() is None, self.output_path.read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()


class MockRadios:
    """The mock devices of one test. See attach_radios."""

    def __init__(self, directory, drivers, patch, exit_stack):
        self.directory = directory
        self.drivers = drivers
        self._patch = patch
        self._exit_stack = exit_stack

    def read_log(self, *names, serial=None):
        """Returns the events with one of `names`, or all events, of one device or of all."""
        path = self.directory / "log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        types = Event.__annotations__.values()
        events = [Event(*(t(field) for t, field in zip(types, line.split()))) for line in lines]
        return [e for e in events if (not names or e.name in names) and serial in (None, e.serial)]

    def wait_for_event(self, name, count=1):
        """Waits until the log has `count` events called `name`, and returns the last of those."""
        wait_until(lambda: len(self.read_log(name)) >= count)
        return self.read_log(name)[count - 1]

    def _read_device_log(self, serial):
        """`serial` defaults to that of the device that streamed last, or else the first device."""
        if serial is None:
            starts = self.read_log("start")
            serial = starts[-1].serial if starts else SERIALS[self.drivers[0]][0]
        return self.read_log(serial=serial)

    def get_settings(self, index=None, serial=None):
        """Returns the hardware's settings at the sample `index`. The default is the end of the last
        stream, or the present if the device is streaming or has never streamed."""
        events = self._read_device_log(serial)
        if index is None:
            ends = [e for e in events if e.name in ("start", "stop")]
            if ends and ends[-1].name == "stop":
                events = events[: events.index(ends[-1])]
        settings = {}
        for event in events:
            if index is not None and event.index > index:
                continue
            if event.name == "power_on":
                settings.clear()
            elif event.name not in LIFECYCLE_EVENTS | FAULT_EVENTS:
                settings[event.name] = event.value
        return settings

    def get_sample_time_ns(self, index, serial=None):
        """Returns the UTC at which the sample `index` was taken."""
        events = [e for e in self._read_device_log(serial) if e.name not in FAULT_EVENTS]
        event = [e for e in events if e.index <= index][-1]
        return event.time_ns + round((int(index) - event.index) / event.clock_rate * 1e9)

    def decode(self, samples, serial=None):
        """Returns the true index, tuning number and programmed frequency of counter samples."""
        index, tuning_bits = decode_counter(samples)
        is_decoded = index >= 0
        log = self._read_device_log(serial)

        def find_logged_values(names, field, default):
            events = [e for e in log if e.name in names]
            rows = np.searchsorted([e.index for e in events], index, "right") - 1
            values = np.array([getattr(e, field) for e in events])
            return np.where(is_decoded, values[rows], default)

        tuning = find_logged_values({"frequency", "rate", "ppm"}, "tuning", -1)
        assert np.array_equal(tuning[is_decoded] % 8, tuning_bits[is_decoded]), (
            "the samples' tuning numbers differ from the log's"
        )
        return DecodedSamples(index, tuning, find_logged_values({"frequency"}, "value", np.nan))

    def _start_server(self, command, port, **variables):
        environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"} | variables
        server = Server(command, port, environment, self.directory)
        self._exit_stack.callback(server.stop)
        server.wait_until_listening()
        return server

    def start_rtl_tcp(self, *arguments, port=None):
        """Starts rtl_tcp with additional `arguments`. Pass `port` to restart a stopped server."""
        port = port or find_free_port()
        command = [find_program("rtl_tcp"), "-a", "127.0.0.1", "-p", port, *arguments]
        return self._start_server(list(map(str, command)), port)

    def start_soapy_server(self, dropped_datagrams=(), port=None):
        """Starts SoapySDRServer. Processes started afterwards load only the module "remote".

        `dropped_datagrams` holds (first, count) pairs of stream datagrams that are not sent. The
        server's `device_arguments` open its first driver's device.
        """
        if not REMOTE_SHIM.exists():
            pytest.skip(f"{REMOTE_SHIM.name} is not built")
        client_modules = _link_modules(self.directory / "client_modules", ["remote"])
        port = port or find_free_port()
        server = self._start_server(
            [find_program("SoapySDRServer"), f"--bind=tcp://127.0.0.1:{port}"],
            port,
            LD_PRELOAD=str(REMOTE_SHIM),
            SOAPY_SDR_PLUGIN_PATH=_link_modules(self.directory / "modules", self.drivers),
            REMOTE_SHIM_DROPS=",".join(f"{first}+{count}" for first, count in dropped_datagrams),
        )
        server.device_arguments = (
            f"driver=remote,remote=tcp://{server.address},remote:driver={self.drivers[0]}"
        )
        self._patch.setenv("SOAPY_SDR_PLUGIN_PATH", client_modules)
        self._patch.setenv("LD_PRELOAD", str(REMOTE_SHIM))
        return server


@contextlib.contextmanager
def attach_radios(
    directory, *drivers, faults="", device_count=1, crystal_ppm=0, carriers=None, noise_rms=0.02
):
    """Makes child processes load exactly the SoapySDR modules `drivers`, over mock devices.

    `faults` is a script such as "drop@0.5+0.1,unplug@2". `device_count` is 0 to 2, or a dict by
    driver. `carriers`, a dict from RF frequency to amplitude, selects signal mode with noise of
    `noise_rms`; None selects counter mode. Servers are stopped on exit.
    """
    for driver in drivers:
        if not (LIBRARY_DIRECTORY / f"lib{driver}.so.0").exists():
            pytest.skip(f"the mock of lib{driver} is not built: install lib{driver}-dev")
    directory = Path(tempfile.mkdtemp(prefix="radios-", dir=directory))
    counts = (
        device_count if isinstance(device_count, dict) else dict.fromkeys(drivers, device_count)
    )
    signal = [] if carriers is None else [noise_rms, *(f"{f}:{a}" for f, a in carriers.items())]
    library_path = filter(None, [str(LIBRARY_DIRECTORY), os.environ.get("LD_LIBRARY_PATH")])
    variables = {
        "SOAPY_SDR_ROOT": directory,
        "SOAPY_SDR_PLUGIN_PATH": _link_modules(directory / "modules", drivers),
        "LD_LIBRARY_PATH": ":".join(library_path),
        "USB_MOCK_DIRECTORY": directory,
        "USB_MOCK_FAULTS": faults,
        "USB_MOCK_PPM": crystal_ppm,
        "USB_MOCK_SIGNAL": ",".join(map(str, signal)),
    } | {f"USB_MOCK_COUNT_{driver}": counts.get(driver, 0) for driver in SERIALS}
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as exit_stack:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        yield MockRadios(directory, drivers, patch, exit_stack)
