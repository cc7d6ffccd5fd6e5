"""vita49_source against VITA 49 packets sent on loopback.

tests/radios/vita49_order/ covers the timing logic in detail, with simulated arrival times.
"""

import contextlib
import json
import os
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from processes import (
    describe_recording_sink,
    find_free_port,
    get_capture_starts,
    get_capture_time_ns,
    read_recording,
    start_command,
    start_graph,
    wait_until,
)
from recording_files import write_flowgraph

RATE, SIZE, T0 = 10**6, 100, 1714564800
UTC_PICOSECONDS, GPS_PICOSECONDS, UTC_SAMPLES, UNTIMED = 0b0110, 0b1010, 0b0101, 0
DATA, CONTEXT, VERSION = 1, 4, 5
GR_DIFI_RATE = 1000  # low, so that no delay of the sender resembles an outage


def create_packet(
    kind, count, body, position=0, timestamp_type=UTC_PICOSECONDS, stream_id=1, padding_bits=0
):
    # The integer timestamp increments within the third packet.
    seconds, samples = divmod(position + RATE - 250, RATE)
    fraction = samples if timestamp_type == UTC_SAMPLES else samples * 10**12 // RATE
    fields = struct.pack(">IIHH", stream_id, padding_bits << 27 | 0x6A621E, 0, kind == CONTEXT)
    fields += (struct.pack(">IQ", T0 + seconds, fraction) if timestamp_type else b"") + body
    header = kind << 28 | 1 << 27 | timestamp_type << 20 | count % 16 << 16 | len(fields) // 4 + 1
    return struct.pack(">I", header) + fields


def create_context(bits=16, rate=RATE, frequency=10**8, format_word=None, **options):
    word = format_word or 0xA0000000 | (bits - 1) << 6 | bits - 1
    fields = 0xFBB98000, 100, rate << 20, 0, frequency << 20, 0, 0, 0, rate << 20, 0, 0, 0, word, 0
    return create_packet(CONTEXT, 0, struct.pack(">IIqqqqIIqqIIII", *fields), **options)


def create_values(packet_count, bits, size):
    """Return random integer components with one row per packet, and their complex samples."""
    full_scale = 2 ** (bits - 1)
    values = np.random.default_rng(bits).integers(-full_scale, full_scale, (packet_count, 2 * size))
    return values, (values / full_scale).astype(np.float32).view(np.complex64)


def create_stream(packet_count, bits=16, size=SIZE, distort=int, **options):
    """Return the samples and the packets. `distort` maps a position to that of its timestamp."""
    values, samples = create_values(packet_count, bits, size)
    padding_bits = -2 * size * bits % 32
    packets = []
    for index, row in enumerate(values):
        digits = (row[:, None] >> np.arange(bits)[::-1] & 1).ravel()
        body = np.packbits(np.r_[digits, np.zeros(padding_bits, int)]).tobytes()
        position = distort(index * size)
        packets.append(
            create_packet(DATA, index, body, position, padding_bits=padding_bits, **options)
        )
    return samples, packets


def count_unread_bytes(port):
    """Return the size of the receive queue of the socket at `port`, or None if there is none."""
    rows = (line.split() for line in Path("/proc/net/udp").read_text().splitlines())
    queues = (row[4] for row in rows if row[1] == f"0100007F:{port:04X}")
    return next((int(queue.partition(":")[2], 16) for queue in queues), None)


@contextlib.contextmanager
def open_sender(port):
    """Wait until the receiver listens at `port`, and yield a function that sends a datagram."""
    wait_until(lambda: count_unread_bytes(port) is not None)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        yield lambda datagram: sender.sendto(datagram, ("127.0.0.1", port))


@contextlib.contextmanager
def start_receiver(directory, port=None, **params):
    port = port or find_free_port(socket.SOCK_DGRAM)
    source = {"type": "vita49_source", "address": f"vita49://127.0.0.1:{port}"} | params
    with (
        start_graph(directory, source, describe_recording_sink(directory)) as job,
        open_sender(port) as send,
    ):
        yield job, send


@contextlib.contextmanager
def suspend_receiver(job):
    job.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    yield
    job.process.send_signal(signal.SIGCONT)


def receive_packets(directory, packets, status=0, **params):
    """Queue all packets in the socket first, so that no reorder timeout depends on the load."""
    with start_receiver(directory, **params) as (job, send):
        with suspend_receiver(job):
            for packet in packets:
                send(packet)
        return job.finish(status)


def send_paced(send, packets, indices, interval, start_time):
    """Send each packet at its scheduled time. Return the largest delay, in seconds."""
    max_delay = 0
    for index in indices:
        send_time = start_time + index * interval
        time.sleep(max(0, send_time - time.monotonic()))
        send(packets[index])
        max_delay = max(max_delay, time.monotonic() - send_time)
    return max_delay


def skip_if_sender_was_delayed(delay, max_delay):
    if delay > max_delay:
        pytest.skip(f"the test's sender was descheduled for {delay:.2f} s")


def check_gapless_recording(directory, job, expected):
    captures, samples = read_recording(directory)
    assert_array_equal(samples, expected.ravel())
    assert job.stats["gaps"] == 0
    return captures


# Sample formats


@pytest.mark.parametrize("bits", range(4, 17))
def test_every_bit_depth(tmp_path, bits):
    expected, packets = create_stream(5, bits, size=37)
    packets.insert(1, create_context(bits))
    job = receive_packets(tmp_path, packets, count=expected.size)
    [capture] = check_gapless_recording(tmp_path, job, expected)
    assert (capture["rate"], capture["frequency"]) == (RATE, 1e8)
    assert get_capture_time_ns(capture) == (T0 + 1) * 10**9 - 250_000


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("cs16", ">i2"),
        ("cs16_be", ">i2"),
        ("cs16_le", "<i2"),
        ("ci16_le", "<i2"),
        ("cf32", ">f4"),
        ("cf32_le", "<f4"),
    ],
)
def test_format_sets_byte_order_of_minimal_packet_with_trailer(tmp_path, name, dtype):
    values = np.arange(8).astype(dtype)
    datagram = struct.pack(">I", 1 << 26 | values.nbytes // 4 + 2) + values.tobytes() + b"\xff" * 4
    receive_packets(tmp_path, [datagram], format=name, rate=RATE, count=4)
    full_scale = 32768 if "i" in dtype else 1
    assert_array_equal(read_recording(tmp_path)[1].view(np.float32), values / full_scale)


def create_gr_difi_context(format_word, context_size):
    if context_size == 108:
        return create_context(rate=GR_DIFI_RATE, format_word=format_word)
    header = struct.pack(">5I", 0x49000012, 1, 0x7C386C, 1, 0x39A18000)
    return header + struct.pack(">32xq4xI4x", GR_DIFI_RATE << 20, format_word)


@pytest.mark.parametrize("context_size", [72, 108])
@pytest.mark.parametrize(
    "format_word, dtype, params",
    [
        (0xA00003C7, "i1", {}),
        (0xA00007CF, "<i2", {}),
        (0xA00001CF, "<i2", {}),
        (0xA00007CF, "<i2", {"format": "cs16"}),
        (0xA00007CF, ">i2", {"format": "cs16_be"}),
        (0xA00003CF, "<i2", {"format": "cs16_le"}),
    ],
)
def test_gr_difi_stream(tmp_path, context_size, format_word, dtype, params):
    """gr-difi does not pad an odd sample count. Its timestamps jump, freeze and then resume."""
    size = 501
    values, expected = create_values(40, 8 * np.dtype(dtype).itemsize, size)
    packets = [create_gr_difi_context(format_word, context_size)]
    for index, row in enumerate(values):
        position = (index if index < 10 or index >= 30 else 30) * size * RATE // GR_DIFI_RATE
        packets.append(create_packet(DATA, index, row.astype(dtype).tobytes(), position))
    job = receive_packets(tmp_path, packets, count=expected.size, **params)
    assert len(check_gapless_recording(tmp_path, job, expected)) == 1


def test_difi_consortium_capture(tmp_path):
    default = Path(os.environ.get("BANDSAW_RECORDINGS", "/")).resolve().parent / "format-samples"
    path = Path(os.environ.get("BANDSAW_FORMAT_SAMPLES", default)) / "Example1_1Msps_8bits.pcapng"
    if not path.exists():
        pytest.skip(f"BANDSAW_FORMAT_SAMPLES does not name a directory with {path.name}")
    # The file is classic pcap. Ethernet, IP and UDP headers take 42 bytes of each record.
    pcap, offset, packets = path.read_bytes(), 24, []
    while offset < len(pcap):
        end = offset + 16 + struct.unpack_from("<I", pcap, offset + 8)[0]
        packets.append(pcap[offset + 16 + 42 : end])
        offset = end
    # The context packets follow the data packets, of which only 64 are retained until then.
    packets.sort(key=lambda packet: packet[0] >> 4 == DATA)
    payload = b"".join(packet[28:] for packet in packets if packet[0] >> 4 == DATA)
    expected = (np.frombuffer(payload, "i1") / np.float32(128)).view(np.complex64)
    job = receive_packets(tmp_path, packets, count=72_000)
    [capture] = check_gapless_recording(tmp_path, job, expected)
    assert (capture["rate"], capture["frequency"]) == (1e6, 1.95e9)
    assert get_capture_time_ns(capture) == 1740688471_106369572


# Order and loss


@pytest.mark.parametrize("timestamp_type", [UTC_PICOSECONDS, GPS_PICOSECONDS, UTC_SAMPLES])
def test_lost_duplicate_and_reordered_packets(tmp_path, timestamp_type):
    expected, packets = create_stream(120, timestamp_type=timestamp_type)
    indices = [0, 2, 1, 1, 3, 0, *range(5, 25), 4, *range(25, 30), *range(46, 120)]
    job = receive_packets(
        tmp_path, [create_context(), *(packets[i] for i in indices)], count=expected.size
    )
    captures, samples = read_recording(tmp_path)
    assert_array_equal(samples, np.r_[expected[:30], expected[46:]].ravel())
    assert (job.stats["samples_lost"], job.stats["gaps_estimated"]) == (16 * SIZE, 0)
    assert job.get_counter("late_or_repeated_packets") == 2
    assert get_capture_starts(captures) == [(0, 0), (30 * SIZE, 46 * SIZE)]
    epoch = 315964800 - 18 if timestamp_type == GPS_PICOSECONDS else 0
    assert get_capture_time_ns(captures[1]) == (epoch + T0 + 1) * 10**9 + (46 * SIZE - 250) * 1000


def test_packet_count_alone_detects_loss_and_reordering(tmp_path):
    expected, packets = create_stream(90, timestamp_type=UNTIMED)
    indices = [0, 2, 1, 3, 3, *range(4, 14), *range(15, 40), *range(50, 70), *range(84, 90)]
    # At 10 samples per second, no delay of the sender resembles an outage.
    job = receive_packets(
        tmp_path, [packets[i] for i in indices], format="cs16", rate=10, count=expected.size
    )
    assert_array_equal(read_recording(tmp_path)[1], expected[sorted(set(indices))].ravel())
    assert (job.stats["samples_lost"], job.stats["gaps_estimated"]) == (25 * SIZE, 3)


def test_loss_before_last_packet_is_reported_after_timeout(tmp_path):
    expected, packets = create_stream(3)
    job = receive_packets(tmp_path, [create_context(), *packets[::2]], count=expected.size)
    assert job.stats["samples_lost"] == SIZE


@pytest.mark.parametrize("lost_count, clock_step", [(1, 0), (0, 3600 * RATE)])
def test_interrupt_delivers_buffered_packets(tmp_path, lost_count, clock_step):
    """The last packet is buffered for 50 ms after a loss, and for 0.5 s after a clock step."""
    expected, packets = create_stream(
        21 + lost_count,
        distort=lambda position: 1000 * position + (position >= 20 * SIZE) * clock_step,
    )
    port = find_free_port(socket.SOCK_DGRAM)
    with start_receiver(tmp_path, port) as (job, send):
        for packet in create_context(rate=RATE // 1000), *packets[:20]:
            send(packet)
        wait_until((tmp_path / "out.sigmf-data").exists)
        send(packets[-1])
        wait_until(lambda: count_unread_bytes(port) == 0)
        job.interrupt()
    assert_array_equal(read_recording(tmp_path)[1], expected[[*range(20), -1]].ravel())
    assert job.stats["samples_lost"] == lost_count * SIZE


TIMESTAMP_DISTORTIONS = {
    "coarse": lambda position: position // 1024 * 1024,
    "jitter": lambda position: position + position * 7919 % 331,
    "frozen": lambda position: 0,
    "double_scale": lambda position: 2 * position,
    "half_scale": lambda position: position // 2,
    "stepped_forward": lambda position: position + (position >= 20 * SIZE) * 64 * SIZE,
    "stepped_back": lambda position: position - (position >= 20 * SIZE) * 64 * SIZE,
}


@pytest.mark.parametrize("lost_count", [0, 5])
@pytest.mark.parametrize("distortion", TIMESTAMP_DISTORTIONS)
def test_inaccurate_timestamps_do_not_change_loss(tmp_path, distortion, lost_count):
    # At 1 kS/s, an outage lasts at least 0.8 s, far longer than the sender is descheduled.
    expected, packets = create_stream(
        80, distort=lambda position: 1000 * TIMESTAMP_DISTORTIONS[distortion](position)
    )
    indices = [*range(50), *range(50 + lost_count, 80)]
    packets = [create_context(rate=RATE // 1000), *(packets[i] for i in indices)]
    job = receive_packets(tmp_path, packets, count=expected.size)
    captures, samples = read_recording(tmp_path)
    assert_array_equal(samples, expected[indices].ravel())
    assert job.stats["samples_lost"] == lost_count * SIZE
    assert len(captures) == 1 + (lost_count > 0) + distortion.startswith("stepped")


@pytest.mark.parametrize("lost_count", [32, 37, 46])
def test_outage_without_timestamps_is_measured_by_arrival_times(tmp_path, lost_count):
    """The receiver is suspended throughout, so only the kernel's timestamps show the outage."""
    expected, packets = create_stream(lost_count + 20, timestamp_type=UNTIMED)
    indices = [*range(10), *range(10 + lost_count, 20 + lost_count)]
    params = {"format": "cs16", "rate": 25 * SIZE, "freq": 0, "count": expected.size}
    with start_receiver(tmp_path, **params) as (job, send):
        with suspend_receiver(job):
            delay = send_paced(send, packets, indices, 1 / 25, time.monotonic())
        skip_if_sender_was_delayed(delay, 0.2)
        job.finish()
    captures, samples = read_recording(tmp_path)
    assert_array_equal(samples, expected[indices].ravel())
    assert get_capture_starts(captures) == [(0, 0), (10 * SIZE, (10 + lost_count) * SIZE)]
    assert job.stats["gaps_estimated"] == 1


def test_descheduled_receiver_has_no_gap(tmp_path):
    expected, packets = create_stream(50, timestamp_type=UNTIMED)
    params = {"format": "cs16", "rate": 25 * SIZE, "freq": 0, "count": expected.size}
    with start_receiver(tmp_path, **params) as (job, send):
        start_time = time.monotonic()
        delay = send_paced(send, packets, range(10), 1 / 25, start_time)
        with suspend_receiver(job):
            delay = max(delay, send_paced(send, packets, range(10, 50), 1 / 25, start_time))
        skip_if_sender_was_delayed(delay, 0.2)
        job.finish()
    assert len(check_gapless_recording(tmp_path, job, expected)) == 1


def test_sender_restart_causes_estimated_gap(tmp_path):
    expected, packets = create_stream(4)
    with start_receiver(tmp_path, count=RATE // 2) as (job, send):
        with suspend_receiver(job):
            for packet in create_context(), *packets:
                send(packet)
            time.sleep(0.9)
            for packet in packets:
                send(packet)
        job.finish()
    assert job.stats["gaps_estimated"] == job.get_counter("restarts") == 1
    assert job.stats["samples_lost"] == RATE // 2 - expected.size


# Metadata


def test_retune_starts_capture(tmp_path):
    expected, packets = create_stream(4)
    packets = [create_context(), *packets[:3], create_context(frequency=2 * 10**8), packets[3]]
    receive_packets(tmp_path, packets, count=expected.size)
    captures = read_recording(tmp_path)[0]
    assert [(c["sample_start"], c["frequency"]) for c in captures] == [(0, 1e8), (300, 2e8)]


def test_early_context_packet_retunes_at_its_timestamp(tmp_path):
    expected, packets = create_stream(4)
    retune = create_context(frequency=2 * 10**8, position=3 * SIZE)
    packets = [create_context(), packets[0], retune, *packets[1:]]
    receive_packets(tmp_path, packets, count=expected.size)
    captures = read_recording(tmp_path)[0]
    assert [(c["sample_start"], c["frequency"]) for c in captures] == [(0, 1e8), (300, 2e8)]


@pytest.mark.parametrize("reconnect, status", [(True, 0), (False, 1)])
def test_silent_sender_is_reported(tmp_path, reconnect, status):
    expected, packets = create_stream(4)
    packets = [create_context(), *packets]
    job = receive_packets(tmp_path, packets, status, duration=1, reconnect=reconnect)
    assert "silent for 2.5 s" in job.stderr_text
    assert job.stats["samples_lost"] == reconnect * (RATE - expected.size)


def test_first_timestamp_reaches_annotations(tmp_path):
    expected, packets = create_stream(20)
    port = find_free_port(socket.SOCK_DGRAM)
    arguments = [f"vita49://127.0.0.1:{port}", "--count", expected.size, "--out", "a.sigmf-meta"]
    with start_command(tmp_path, "scan", *arguments) as job, open_sender(port) as send:
        for packet in create_context(), *packets:
            send(packet)
        job.finish()
    [capture] = json.loads((tmp_path / "a.sigmf-meta").read_text())["captures"]
    assert capture["core:datetime"].startswith("2024-05-01T12:00:00.99975")


# Planning


def create_flowgraph(directory, port, **params):
    source = {"type": "vita49_source", "address": f"127.0.0.1:{port}"} | params
    return write_flowgraph(directory, source, describe_recording_sink(directory))


def test_plan_with_format_and_rate_does_not_bind(run, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        graph = create_flowgraph(tmp_path, listener.getsockname()[1], format="cs16", rate=RATE)
        assert json.loads(run("plan", graph, "--json").stdout)["edges"][0]["rate"] == RATE


def test_plan_reads_rate_from_running_sender(run, tmp_path):
    port = find_free_port(socket.SOCK_DGRAM)
    with ThreadPoolExecutor() as executor:
        plan = executor.submit(run, "plan", create_flowgraph(tmp_path, port), "--json")
        with open_sender(port) as send:
            send(create_context())
    assert json.loads(plan.result().stdout)["edges"][0]["rate"] == RATE


def test_plan_without_sender_times_out_and_names_parameters(run, tmp_path):
    graph = create_flowgraph(tmp_path, find_free_port(socket.SOCK_DGRAM))
    start_time = time.monotonic()
    assert "`format` and `rate`" in run("plan", graph, status=2).stderr
    assert time.monotonic() - start_time < 20  # the default of `timeout` is 60 s


# Invalid input


def test_malformed_and_foreign_packets_are_dropped(tmp_path):
    expected, packets = create_stream(80)
    body = bytes(4 * SIZE)
    malformed = [
        b"",
        b"\x18",
        packets[1][:-4],
        packets[1] + bytes(4),
        b"\x18\x60\0\2" + bytes(4),
        b"\xff" * 40,
        create_context(rate=0),
        create_packet(CONTEXT, 0, b"\xfb\xb9\x80\0"),
        create_packet(DATA, 1, body, 10**12),
    ]
    foreign = [
        create_packet(DATA, 1, body, SIZE, stream_id=2),
        create_context(rate=5, stream_id=2),
        create_packet(VERSION, 0, bytes(16)),
    ]
    packets = [create_context(), packets[0], *malformed, *foreign, *packets[1:]]
    job = receive_packets(tmp_path, packets, count=expected.size)
    check_gapless_recording(tmp_path, job, expected)
    assert (job.get_counter("malformed_packets"), job.get_counter("foreign_packets")) == (
        len(malformed),
        2,
    )


@pytest.mark.parametrize(
    "change, message", [({"rate": 2 * RATE}, "1M to 2M"), ({"bits": 8}, "format")]
)
def test_change_of_rate_or_bit_depth_ends_run(tmp_path, change, message):
    with start_receiver(tmp_path) as (job, send):
        send(create_context())
        send(create_stream(1)[1][0])
        wait_until((tmp_path / "out.sigmf-data").exists)
        send(create_context(**change))
        assert message in job.finish(1).stderr_text


def test_missing_or_unsupported_format_is_rejected(tmp_path):
    source = {"type": "vita49_source", "address": f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"}
    for params, message in [
        ({"timeout": 0.1}, "`format` and `rate`"),
        ({"format": "cu8"}, "'cu8' is not a VITA 49 format"),
        ({"format": "cs16_be_le"}, "'cs16_be_le' is not a VITA 49 format"),
    ]:
        with start_graph(tmp_path, source | params, describe_recording_sink(tmp_path)) as job:
            assert message in job.finish(2).stderr_text
    job = receive_packets(tmp_path, [create_context(format_word=0xB00003CF)], 2)
    assert "0xB00003CF is not supported" in job.stderr_text
    assert not (tmp_path / "out.sigmf-meta").exists()
