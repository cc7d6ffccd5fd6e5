"""Measures an unthrottled channelizer's throughput, with and without a monitor client.

python3 tests/monitor_speed.py [--device cuda] [--source cpu] [--threads N] [--samples 3G]
"""

import argparse
import contextlib
import resource
import socket
import statistics
import tempfile
from pathlib import Path

import conftest  # noqa: F401 (adds tests/support to the module search path)
from processes import find_free_port, start_graph

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--source", help="the source's device; by default the graph's")
parser.add_argument("--threads", default="1")
parser.add_argument("--samples", default="3G")
parser.add_argument("--rounds", type=int, default=7)
options = parser.parse_args()

BLOCKS = [
    {"type": "signal_source", "format": "cs8", "rate": "100M", "replay": True}
    | {"samples": options.samples, "device": options.source or options.device},
    {"type": "channelizer", "channels": 1024, "oversample": 1, "taps_per_channel": 16},
    {"type": "null_sink"},
]


def get_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_throughput(directory, client_mode):
    """Return the samples per second and the CPU time in seconds."""
    port, start_seconds = find_free_port(), get_cpu_seconds()
    flags = ["--device", options.device, "--threads", options.threads]
    flags += ["--monitor", port] if client_mode else []
    with start_graph(directory, *BLOCKS, flags=flags) as job, socket.socket() as client:
        if client_mode:
            job.wait_for_log_message("http://")
            client.connect(("127.0.0.1", port))
            client.sendall(b"GET /band?size=8192 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            while client_mode == "reading" and client.recv(1 << 20):
                pass
        stats = job.finish().stats
    return stats["samples_in"] / stats["seconds"], get_cpu_seconds() - start_seconds


with tempfile.TemporaryDirectory() as directory:
    client_modes = [None, "reading", "stalled"]
    rounds = [
        [measure_throughput(Path(directory), mode) for mode in client_modes]
        for _ in range(options.rounds)
    ]
for client_mode, results in zip(client_modes, zip(*rounds)):
    throughput, seconds = map(statistics.median, zip(*results))
    label = client_mode or "no monitor"
    print(f"{label:>10}: {throughput / 1e6:9.1f} MS/s, {seconds:.3f} s of CPU time")
