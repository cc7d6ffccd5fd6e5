"""Receives one channel from a ZeroMQ sender, through the block zmq_source."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from numpy.typing import NDArray

from .graph import Graph

_Result = TypeVar("_Result")

_CHUNK_SECONDS = 0.05
_MAX_CHUNK_SAMPLES = 2**20


class Subscription:
    """Iterates over chunks of samples until the sender ends. Lost samples are zeros."""

    def __init__(self, address: str, **params: object) -> None:
        self._graph = Graph("cpu", threads=1)
        self._executor = ThreadPoolExecutor(1)
        self._graph.add("subscription", "zmq_source", address=address, **params)
        self._graph.add("samples", "app_sink")
        self._graph.connect("subscription -> samples")
        self._call_interruptibly(self._graph.start)
        self.stream = self._graph.stream("samples")
        """The stream's rate, frequencies and start time."""

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[NDArray[Any]]:
        width = self.stream.width
        frame_count = max(
            1, int(min(_CHUNK_SECONDS * self.stream.rate, _MAX_CHUNK_SAMPLES / width))
        )
        while True:
            chunk = self._call_interruptibly(lambda: self._graph.pull("samples", frame_count))
            if len(chunk):
                yield chunk[:, 0] if width == 1 else chunk
            elif self._graph.wait(_CHUNK_SECONDS):
                return

    @property
    def samples_lost(self) -> int:
        return int(self._graph.stats()["samples_lost"])

    def close(self) -> None:
        self._executor.shutdown()
        self._graph.close()

    def _call_interruptibly(self, call: Callable[[], _Result]) -> _Result:
        """Runs `call` on a worker thread, because a library call would block Ctrl-C."""
        try:
            return self._executor.submit(call).result()
        except BaseException:
            self._graph.stop()
            raise


def subscribe(address: str, frequency: float | str | None = None, **params: object) -> Subscription:
    """Waits for the channel at `frequency`, in Hz. `params` are those of zmq_source."""
    return Subscription(address, **params, **({} if frequency is None else {"channel": frequency}))
