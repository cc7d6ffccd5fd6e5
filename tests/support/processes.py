"""Runs the command in the background, for tests that talk to it over their own sockets."""

import contextlib
import json
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from conftest import BINARY
from recording_files import read_sigmf, write_flowgraph

TIMEOUT = 30  # seconds; only a failing test waits this long


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def find_free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def create_tcp_address():
    return f"tcp://127.0.0.1:{find_free_port()}"


class Job:
    def __init__(self, directory, arguments, **options):
        self.log = Path(tempfile.mkdtemp(dir=directory)) / "log"
        command = [BINARY, *map(str, arguments), "--stats", self.log.with_name("stats")]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=directory, stderr=log, **options)

    @property
    def stderr_text(self):
        return self.log.read_text()

    def wait_for_log_message(self, text):
        wait_until(lambda: text in self.stderr_text or self.process.poll() is not None)
        assert text in self.stderr_text

    def finish(self, status=0):
        assert self.process.wait(TIMEOUT) == status, self.stderr_text
        return self

    def interrupt(self, status=0):
        self.process.send_signal(signal.SIGINT)
        return self.finish(status)

    @property
    def stats(self):
        return json.loads(self.log.with_name("stats").read_text())

    def get_counter(self, name):
        return sum(block["counters"].get(name, 0) for block in self.stats["blocks"])

    def sum_status_field(self, name):
        """Summed over the threads."""
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/status")
        lines = [line for task in tasks for line in task.read_text().splitlines()]
        return sum(int(line.split()[1]) for line in lines if line.startswith(name + ":"))


@contextlib.contextmanager
def start_command(directory, *arguments, **options):
    job = Job(directory, arguments, **options)
    try:
        yield job
    finally:
        job.process.kill()
        job.process.wait()


def start_graph(directory, *blocks, flags=(), **options):
    graph = write_flowgraph(Path(tempfile.mkdtemp(dir=directory)), *blocks)
    return start_command(directory, "run", graph, *flags, **options)


def describe_recording_sink(directory):
    """Returns a sink whose output `read_recording` reads."""
    return {"type": "file_sink", "path": directory / "out.sigmf-meta"}


def read_recording(directory):
    """Returns the captures, without the prefixes of their keys, and the samples."""
    meta, samples = read_sigmf(directory / "out.sigmf-meta")
    defaults = {"rate": meta["global"]["core:sample_rate"], "global_index": 0}
    captures = [
        defaults | {key.partition(":")[2]: value for key, value in capture.items()}
        for capture in meta["captures"]
    ]
    return captures, samples


def get_capture_time_ns(capture):
    return int(np.datetime64(capture["datetime"].rstrip("Z"), "ns").astype(np.int64))


def get_capture_starts(captures):
    """Where each capture starts in the file and in the stream."""
    return [(capture["sample_start"], capture["global_index"]) for capture in captures]
