"""A live run for BANDSAW_SOAK_SECONDS, in which subscribers connect, stall and disconnect."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np

from processes import TIMEOUT, find_free_port, start_graph, wait_until
from recording_files import describe_file_source
from zmq_peers import open_subscriber, receive_message

DURATION_SECONDS = float(os.environ.get("BANDSAW_SOAK_SECONDS", 6))
RATE, CHANNEL_COUNT = 4_000_000, 16
CYCLE_SECONDS = 0.75  # long target_count to overflow a stalled subscriber's queue
CHANNEL_RATE = RATE * 2 // CHANNEL_COUNT
MAX_GROWTH_KIB = 8 << 10


@contextlib.contextmanager
def write_in_real_time(pipe):
    """Writes samples to `pipe` at RATE. Yields a list whose only element is their count."""
    chunk, written_count, stop_event = bytes([192, 128]) * (RATE // 100), [0], threading.Event()

    def write_chunks():
        start_time = time.monotonic()
        while not stop_event.wait(start_time + written_count[0] / RATE - time.monotonic()):
            pipe.write(chunk)
            written_count[0] += len(chunk) // 2
        pipe.close()

    thread = threading.Thread(target=write_chunks)
    thread.start()
    try:
        yield written_count
    finally:
        stop_event.set()
        thread.join()


class CheckingSubscriber:
    """A permanent subscriber that checks the order and the values of the received samples."""

    def __init__(self, subscription):
        self.subscription, self.position, self.has_ended = subscription, None, False
        self.received_count = self.missed_count = 0

    def receive_message(self):
        _, header, samples = receive_message(self.subscription)
        if self.position is not None:
            assert header["sample_start"] >= self.position
            self.missed_count += header["sample_start"] - self.position
        self.position = header["sample_start"] + len(samples)
        self.received_count += np.count_nonzero(abs(samples - 0.5) < 1e-3)
        self.has_ended = header["end"]


def run_connection_cycle(port, checker):
    address = f"tcp://127.0.0.1:{port}"
    with (
        open_subscriber(address, rcvhwm=1, rcvbuf=4096),  # never reads
        open_subscriber(
            address, "ch/250000/", f"ch/{time.monotonic_ns()}/"
        ) as transient_subscriber,
        socket.create_connection(("127.0.0.1", port)),  # never sends the ZeroMQ greeting
    ):
        receive_message(transient_subscriber)
        deadline = time.monotonic() + TIMEOUT
        target_count = checker.received_count + CYCLE_SECONDS * CHANNEL_RATE
        while checker.received_count < target_count:
            assert time.monotonic() < deadline
            checker.receive_message()


def get_resource_usage(job):
    """Returns the numbers of file descriptors and of threads."""
    return [len(os.listdir(f"/proc/{job.process.pid}/{name}")) for name in ("fd", "task")]


def get_resident_kib(job):
    status = Path(f"/proc/{job.process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0])


def test_memory_and_descriptors_do_not_grow(tmp_path, device):
    port, rss_kib = find_free_port(), []
    blocks = [
        describe_file_source("-", format="cu8", rate=RATE, pace="live"),
        {"type": "channelizer", "channels": CHANNEL_COUNT},
        {"type": "zmq_sink", "address": port},
    ]
    flags = ["--device", device, "--threads", 2]
    with (
        start_graph(tmp_path, *blocks, flags=flags, stdin=subprocess.PIPE) as job,
        open_subscriber(f"tcp://127.0.0.1:{port}", "ch/0/") as subscription,
    ):
        checker = CheckingSubscriber(subscription)
        with write_in_real_time(job.process.stdin) as written_count:
            checker.receive_message()
            initial_usage = get_resource_usage(job)
            for _ in range(round(DURATION_SECONDS / CYCLE_SECONDS)):
                run_connection_cycle(port, checker)
                wait_until(lambda: get_resource_usage(job) == initial_usage)
                rss_kib.append(get_resident_kib(job))
        while not checker.has_ended:
            checker.receive_message()
        stats = job.finish().stats

    assert stats["samples_in"] + stats["samples_lost"] == written_count[0]
    assert checker.position >= written_count[0] * 2 // CHANNEL_COUNT
    assert checker.missed_count <= stats["samples_lost"] * 2 // CHANNEL_COUNT
    early_max_kib, late_max_kib = map(max, np.array_split(rss_kib, 2))
    print(
        f"{len(rss_kib)} cycles, {written_count[0]} samples, {stats['samples_lost']} lost; "
        f"{checker.missed_count} missed; descriptors and threads {initial_usage}; "
        f"max KiB in each tenth {[max(part, default=0) for part in np.array_split(rss_kib, 10)]}"
    )
    # AddressSanitizer quarantines freed memory, and detects leaks itself.
    assert late_max_kib - early_max_kib < MAX_GROWTH_KIB or "BANDSAW_PRELOAD" in os.environ
