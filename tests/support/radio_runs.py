"""Records a mock radio through each real driver, and checks the recording against the mock."""

import contextlib
from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_array_equal

from processes import describe_recording_sink, read_recording, start_graph
from radio_drivers import MockRadios, attach_radios

# A path is a SoapySDR driver, the same behind SoapyRemote, or rtl_tcp.
LOCAL_PATHS = ["rtlsdr", "hackrf", "airspy"]
ALL_PATHS = [*LOCAL_PATHS, "remote-rtlsdr", "rtl_tcp"]
RATE = 2_500_000  # which all three radios have
TRANSFER_SAMPLES = {"rtlsdr": 131_072, "hackrf": 131_072, "airspy": 65_536}


@dataclass
class Connection:
    radios: MockRadios
    server: object
    block: dict

    @property
    def input(self):
        """The same radio as an INPUT of the command."""
        return self.block.get("address") or "soapy:" + self.block["args"]


@contextlib.contextmanager
def connect_radio(directory, path, settings="", dropped_datagrams=(), **mock_options):
    driver = "rtlsdr" if path == "rtl_tcp" else path.removeprefix("remote-")
    with attach_radios(directory, driver, **mock_options) as radios:
        server, block = None, {"type": "soapy_source", "args": f"driver={driver}{settings}"}
        if path == "rtl_tcp":
            server = radios.start_rtl_tcp()
            block = {"type": "rtl_tcp_source", "address": f"rtl_tcp://{server.address}{settings}"}
        elif path != driver:
            server = radios.start_soapy_server(dropped_datagrams)
            block["args"] = server.device_arguments + settings
        yield Connection(radios, server, block)


def start_recording(directory, connection, flags=(), **params):
    """A parameter that is None is omitted."""
    params = {
        k: v for k, v in ({"rate": RATE, "freq": "433.92M"} | params).items() if v is not None
    }
    return start_graph(
        directory, connection.block | params, describe_recording_sink(directory), flags=flags
    )


def record_radio(directory, connection, status=0, **params):
    with start_recording(directory, connection, **params) as job:
        return job.finish(status)


@contextlib.contextmanager
def start_controlled_recording(run, directory, connection, **params):
    """Yields the job, and a function that changes a parameter of the radio."""
    address = f"ipc://{directory}/control"

    def set_param(name, value, status=0):
        return run("ctl", address, "set", f"b0.{name}", value, status=status)

    with start_recording(directory, connection, ["--control", address], **params) as job:
        yield job, set_param


def count_recorded_bytes(directory):
    path = directory / "out.sigmf-data"
    return path.stat().st_size if path.exists() else 0


@dataclass
class Capture:
    metadata: dict
    index: np.ndarray
    """The mock's index of each sample."""
    frequency: np.ndarray
    """What the mock was tuned to at each sample."""

    @property
    def offset(self):
        """The mock's index minus the recorded position. A gap of the true length preserves it."""
        return int(self.index[0]) - self.metadata["global_index"]


def read_captures(directory, radios):
    """Returns the captures that have samples."""
    captures, samples = read_recording(directory)
    parts = np.split(samples, [capture["sample_start"] for capture in captures[1:]])
    decoded = [
        (capture, radios.decode(part)) for capture, part in zip(captures, parts) if len(part)
    ]
    return [Capture(capture, part.index, part.frequency) for capture, part in decoded]


def assert_contiguous(capture):
    assert capture.index[0] >= 0
    assert_array_equal(np.flatnonzero(np.diff(capture.index) != 1), [])
