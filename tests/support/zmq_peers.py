"""ZeroMQ peers that implement the documented wire format, independently of bandsaw."""

import contextlib
import json

import numpy as np
import pytest

from processes import TIMEOUT

zmq = pytest.importorskip("zmq")


@contextlib.contextmanager
def open_peer(socket_type, address, topics=(), bind=False, wait_for_handshake=False, **options):
    with zmq.Context() as context, context.socket(socket_type) as socket:
        timeouts = {"linger": 0, "rcvtimeo": TIMEOUT * 1000, "sndtimeo": TIMEOUT * 1000}
        for name, value in (timeouts | options).items():
            setattr(socket, name, value)
        for topic in topics:
            socket.subscribe(topic)
        if wait_for_handshake:
            with socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
                socket.connect(address)
                assert monitor.poll(TIMEOUT * 1000)
                socket.disable_monitor()
        else:
            (socket.bind if bind else socket.connect)(address)
        yield socket


def open_subscriber(address, *topics, **options):
    return open_peer(zmq.SUB, address, topics or [""], **options)


@contextlib.contextmanager
def open_publisher(address):
    """The socket's first `recv` returns when a peer has subscribed."""
    with open_peer(zmq.XPUB, address, bind=True, sndhwm=0, xpub_verbose=1) as socket:
        yield socket


def receive_message(socket, dtype=np.complex64):
    topic, header, samples = socket.recv_multipart()
    return topic.decode(), json.loads(header), np.frombuffer(samples, dtype)


def receive_until_end(socket, topic_count=1, dtype=np.complex64):
    """Returns the headers and samples of each topic, until `topic_count` topics have ended."""
    messages = {}
    while topic_count:
        topic, header, samples = receive_message(socket, dtype)
        messages.setdefault(topic, []).append((header, samples))
        topic_count -= header["end"]
    return messages


def concatenate_samples(messages):
    """Concatenates the samples of one topic, and asserts that it has no gaps."""
    position = 0
    for header, samples in messages:
        assert header["sample_start"] == position
        position += len(samples)
    return np.concatenate([samples for _, samples in messages])


def encode_message(samples, start, topic="ch/100000000/", **fields):
    header = {"v": 1, "datatype": "cf32_le", "sample_rate": 1e6, "frequency": 100e6}
    header |= {"sample_start": start, "end": False} | fields
    return [topic.encode(), json.dumps(header).encode(), bytes(samples)]
