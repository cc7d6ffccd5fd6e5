"""Runs blocks on arrays without copying them, in host memory or on a GPU."""

import itertools
import math
import threading
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ._arrays import NumpyAdapter, find_adapter
from .graph import Graph, Stream
from .samples import SampleType

Array = TypeVar("Array")
"""A numpy.ndarray, cupy.ndarray or torch.Tensor."""

_Layout = tuple[NumpyAdapter, "np.dtype[Any]", tuple[int, ...]]

_MAX_CACHED_PLANS = 8


def _get_layout(x: Any) -> _Layout:
    adapter = find_adapter(x)
    if not adapter:
        raise TypeError(f"samples must be a NumPy, CuPy or PyTorch array, not {type(x).__name__}")
    if not x.ndim:
        raise ValueError("samples need a time axis, but this array has no axes")
    return adapter, adapter.get_dtype(x), tuple(x.shape[1:])


def _copy_to_host(value: object) -> object:
    adapter = find_adapter(value)
    return adapter.to_numpy(value) if adapter else value


def _close_graph(graph: Graph, adapter: NumpyAdapter) -> None:
    with adapter.select_device():
        graph.close()


class Chain:
    """Blocks in series that process a stream in chunks. Not thread-safe.

    chain = Chain([("channelizer", {"spacing": "12.5k"}), ("fm_demod", {})], rate=2.4e6)
    for chunk in chunks:
        play(chain.process(chunk))
    play(chain.finish())

    The first chunk determines the sample type and the device. `options` are those of Graph.
    """

    def __init__(
        self,
        blocks: Sequence[tuple[str, Mapping[str, object]]],
        *,
        rate: float | str = 1.0,
        freq: float | str | None = None,
        **options: Any,
    ) -> None:
        self._blocks = [(block_type, dict(params)) for block_type, params in blocks]
        self._source = {"rate": rate} if freq is None else {"rate": rate, "freq": freq}
        self._options = options
        self._layout: _Layout | None = None

    @property
    def output(self) -> Stream:
        """The output stream's rate and column frequencies. Valid after the first chunk."""
        self._require_layout()
        return self._output

    @property
    def notes(self) -> list[str]:
        """The log messages of the blocks so far."""
        return self._graph.notes if self._layout else []

    def process(self, x: Array, *, last: bool = False) -> Array:
        """Returns all the output that the chunk `x` completes, as [time][column].

        With `last` it also flushes the tail, and the next chunk begins a new stream. On a GPU
        the work is enqueued on the current stream of the array's library.
        """
        layout = _get_layout(x)
        if not self._layout:
            self._plan_graph(layout)
        elif layout != self._layout:
            raise ValueError(
                "this chunk is {1} of shape (N, *{2}) on {0.device}, ".format(*layout)
                + "but the first was {1} of shape (N, *{2}) on {0.device}".format(*self._layout)
            )
        return self._process_chunk(x, layout[0], last)  # type: ignore[no-any-return]

    def finish(self) -> Any:
        """Ends the stream, and returns its tail."""
        adapter, dtype, shape = self._require_layout()
        with adapter.select_device():
            return self._process_chunk(adapter.allocate_array((0, *shape), dtype), adapter, True)

    def _process_chunk(self, x: Any, adapter: NumpyAdapter, last: bool) -> Any:
        with adapter.select_device():
            x = adapter.make_contiguous(x)
            if adapter.get_address(x) % self._sample_bytes:  # a GPU reads I and Q as one word
                x = adapter.copy_array(x)
            capacity = self._graph.get_output_capacity(len(x), last)
            y = adapter.allocate_array((capacity, self._output.width), self._output_dtype)
            frame_count = self._graph.process(
                adapter.get_address(x), len(x), last, adapter.get_address(y), adapter.get_stream()
            )
        return y if frame_count == capacity else y[:frame_count]

    def _require_layout(self) -> _Layout:
        if not self._layout:
            raise ValueError("no samples have been processed; call process() first")
        return self._layout

    def _plan_graph(self, layout: _Layout) -> None:
        adapter, dtype, shape = layout
        sample_type = SampleType.of(dtype, shape)
        columns = shape[: len(shape) - len(sample_type.shape)]
        if len(columns) > 1:
            raise ValueError(
                f"samples must be [time] or [time][column], not of shape (N, *{shape})"
            )
        graph = Graph(adapter.device, borrows=True, **self._options)
        weakref.finalize(self, _close_graph, graph, adapter)
        graph.add("x", "app_source", format=sample_type.name, channels=math.prod(columns))
        graph.set("x", **self._source)
        names = ["x"]
        for block_type, params in self._blocks:
            names.append(block_type + f"_{len(names)}" * (block_type in names))
            graph.add(names[-1], block_type, **{key: _copy_to_host(params[key]) for key in params})
        graph.add("y", "app_sink")
        graph.connect(*(f"{a} -> {b}" for a, b in itertools.pairwise([*names, "y"])))
        with adapter.select_device():
            graph.get_output_capacity(0, False)
        self._graph, self._output = graph, graph.stream("y")
        self._output_dtype = self._output.type.dtype
        self._sample_bytes = dtype.itemsize * math.prod(sample_type.shape)
        self._layout = layout


class Channelizer(Chain):
    """The streaming form of `channelize`, with the same parameters."""

    def __init__(
        self,
        channels: int | None = None,
        *,
        rate: float | str | None = None,
        freq: float | str | None = None,
        threads: int = 0,
        **params: object,
    ) -> None:
        block_params = {"channels": channels, **params}
        if rate is None and block_params.get("spacing") is not None:
            raise TypeError(
                "spacing is in hertz, so it needs the input's sample rate; specify rate"
            )
        blocks = [
            (
                "channelizer",
                {key: block_params[key] for key in block_params if block_params[key] is not None},
            )
        ]
        super().__init__(blocks, rate=1.0 if rate is None else rate, freq=freq, threads=threads)


def _make_cache_key(value: object) -> Hashable:
    value = _copy_to_host(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return (
        tuple(map(_make_cache_key, value))
        if isinstance(value, list | tuple)
        else (type(value), value)
    )


_plan_cache: dict[Hashable, Channelizer] = {}
_plan_cache_lock = threading.Lock()


def channelize(x: Array, channels: int | None = None, **params: Any) -> Array:
    """Splits `x` into channels and returns them as [time][channel], in ascending frequency.

    `params` are those of the channelizer block, and `rate`, `freq` and `threads`. The result is an
    array of the same library on the same device. The plans of recent calls are cached.
    """
    if not isinstance(params.get("taps"), list | tuple | None) and not find_adapter(params["taps"]):
        # A file may change between calls, so its plan is not cached.
        return Channelizer(channels, **params).process(x, last=True)
    key = (
        _get_layout(x),
        channels,
        *((name, _make_cache_key(value)) for name, value in params.items()),
    )
    with _plan_cache_lock:
        channelizer = _plan_cache.pop(key, None) or Channelizer(channels, **params)
    y = channelizer.process(x, last=True)
    with _plan_cache_lock:
        _plan_cache[key] = channelizer
        if len(_plan_cache) > _MAX_CACHED_PLANS:
            del _plan_cache[next(iter(_plan_cache))]
    return y


def forget_plans() -> None:
    """Frees the plans that `channelize` has cached, and their GPU memory."""
    with _plan_cache_lock:
        _plan_cache.clear()
