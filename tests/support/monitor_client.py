"""Runs the command with a monitor on loopback, and sends it HTTP requests."""

import contextlib
import http.client
import json
import subprocess

import numpy as np
import pytest

from conftest import BUILD
from processes import TIMEOUT, find_free_port, start_command, wait_until

requires_monitor = pytest.mark.skipif(
    not (BUILD / "lib/bandsaw/plugins/monitor.so").exists(), reason="built without CivetWeb"
)
RATE, CENTRE = 200_000, 145_000_000
TONE_HZ, TONE_DB = CENTRE + 37_340, -12.0
FM_HZ, AM_HZ, BURST_HZ = CENTRE - 50_000, CENTRE - 25_000, CENTRE + 75_000
BURST_START, BURST_SECONDS = 0.25, 0.2


def generate_band():
    """Return one second, periodic, with a tone, 1 kHz on FM, 600 Hz on AM, a burst, and noise."""
    t = np.arange(RATE) / RATE

    def generate_carrier(frequency):
        return np.exp(2j * np.pi * (frequency - CENTRE) * t)

    x = 10 ** (TONE_DB / 20) * generate_carrier(TONE_HZ)
    x += 0.1 * generate_carrier(FM_HZ) * np.exp(2.5j * np.sin(2 * np.pi * 1000 * t))
    x += 0.05 * generate_carrier(AM_HZ) * (1 + 0.5 * np.sin(2 * np.pi * 600 * t))
    x += (
        0.01 * generate_carrier(BURST_HZ) * ((t >= BURST_START) & (t < BURST_START + BURST_SECONDS))
    )
    x += 0.003 * np.random.default_rng(1).standard_normal(2 * RATE).view(complex)
    return x.astype(np.complex64)


class MonitorClient:
    def __init__(self, job, port):
        self.job, self.port = job, port
        self.url = f"http://127.0.0.1:{port}/"

    def send_request(self, path, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        connection.request(method, path, headers=headers)
        return connection.getresponse()

    def get_status_code(self, path, method="GET", **headers):
        with self.send_request(path, method, **headers) as response:
            return response.status

    def get_text(self, path, expected_status=200):
        with self.send_request(path) as response:
            text = response.read().decode()
        assert response.status == expected_status, text
        return text

    def get_json(self, path):
        return json.loads(self.get_text(path))

    def read_messages(self, size=2048):
        """Yield the messages of /band, with `db` and `frequencies` added to each spectrum."""
        with self.send_request(f"/band?size={size}") as response:
            assert response.status == 200, response.read()
            for line in response:
                message = json.loads(line)
                if message["type"] == "band":
                    frequencies = message["first"] + message["bin_hz"] * np.arange(message["bins"])
                if message["type"] == "spectrum":
                    levels = np.frombuffer(response.read(message["bytes"]), np.int16)
                    message |= {"db": levels / 100, "frequencies": frequencies}
                yield message

    def read_spectra(self, size=2048):
        return (message for message in self.read_messages(size) if message["type"] == "spectrum")


@contextlib.contextmanager
def start_monitor(directory, *arguments, **options):
    """Yield a client. On exit, check for status 0, which also rules out sanitizer reports."""
    port = find_free_port()
    with start_command(directory, *arguments, "--monitor", port, **options) as job:
        job.wait_for_log_message(f"http://127.0.0.1:{port}/")
        client = MonitorClient(job, port)
        # The server listens before the graph runs, and responds with 503 until then.
        wait_until(lambda: client.get_status_code("/status") == 200)
        yield client
        job.interrupt()


@contextlib.contextmanager
def play_band(directory, *flags, samples=None):
    """Play `samples` in a loop and in real time, through a channelizer."""
    (generate_band() if samples is None else samples).tofile(directory / "band.cf32")
    arguments = ["channelize", "-", "--format", "cf32", "--rate", RATE, "--freq", CENTRE]
    arguments += ["--realtime", *(flags or ["--spacing", "12.5k"])]
    loop_command = ["sh", "-c", "while cat band.cf32; do :; done"]
    with (
        subprocess.Popen(loop_command, cwd=directory, stdout=subprocess.PIPE) as producer,
        start_monitor(
            directory, *arguments, stdin=producer.stdout, stdout=subprocess.DEVNULL
        ) as monitor,
    ):
        yield monitor
