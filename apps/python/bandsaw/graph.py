"""Builds and runs flowgraphs."""

import ctypes
import itertools
import json
import logging
import math
import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from .samples import SampleType


class Error(RuntimeError):
    """A flowgraph failed while running."""


class Refused(Error):
    """A flowgraph or its input is invalid. No output was modified."""


@dataclass(frozen=True)
class Stream:
    """The description of an edge's stream: frames of `width` samples."""

    type: SampleType
    width: int
    rate: float
    frequencies: NDArray[np.float64]
    time_ns: int | None
    frames: int | None


def _format_value(value: object) -> bytes:
    """Formats `value` as in a flowgraph file."""
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsencode(value)
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return b"true" if value else b"false"
    if isinstance(value, Iterable):
        return b",".join(_format_value(item) for item in value)
    return str(value).encode()


def _record_log_message(notes: list[str], line: str) -> None:
    notes.append(line)
    logging.getLogger("bandsaw").warning("%s", line)


class Graph:
    """A flowgraph. The options are those of saw_options in graph.h.

    with Graph() as graph:
        graph.add("radio", "file_source", path="capture.sigmf-meta")
        graph.add("split", "channelizer", channels=64)
        graph.add("out", "file_sink", path="channels/")
        graph.connect("radio -> split -> out")
        graph.run()
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        threads: int = 0,
        no_fuse: bool = False,
        force: bool = False,
        capability: int = 0,
        batch: int = 0,
        poison: bool = False,
        borrows: bool = False,
        shard: tuple[int, int] = (0, 0),
    ) -> None:
        notes: list[str] = []
        self.notes = notes
        """The log messages of the blocks so far."""
        self._library = _library.load_library()
        self._layouts: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        log_handler = _library.LogHandler(
            lambda _, line: _record_log_message(notes, os.fsdecode(line))
        )
        options = _library.Options(
            device.encode(), threads, no_fuse, force, capability, batch, poison, log_handler
        )
        options.borrows = borrows
        options.shard, options.shards = shard
        self._address = self._library.saw_graph_new(options)
        if not self._address:
            raise MemoryError
        # The options hold the callback, which must outlive the graph.
        self._free = weakref.finalize(self, _free_graph, self._address, options)

    def __enter__(self) -> "Graph":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the graph if it is running, and frees it."""
        self._free()

    def add(self, name: str, block_type: str, /, **params: object) -> None:
        self._check_status(self._call_function("add", name.encode(), block_type.encode()))
        self.set(name, **params)

    def set(self, name: str, /, **params: object) -> None:
        for param, value in params.items():
            self._check_status(
                self._call_function("set", name.encode(), param.encode(), _format_value(value))
            )

    def connect(self, *chains: str) -> None:
        """Each chain has the form "radio -> split -> out". Use name.port to select a port."""
        for chain in chains:
            self._check_status(self._call_function("connect", chain.encode()))

    def load(self, path: str | os.PathLike[str], /, **variables: object) -> None:
        """Adds the blocks and connections of a flowgraph file."""
        pairs = [name.encode() + b"=" + _format_value(value) for name, value in variables.items()]
        null_terminated = (ctypes.c_char_p * (len(pairs) + 1))(*pairs)
        self._check_status(self._call_function("load", os.fsencode(path), null_terminated))

    def plan(self) -> None:
        self._check_status(self._call_function("plan"))

    def stream(self, name: str) -> Stream:
        """Returns the input stream of a sink, or else a block's output stream. Needs a plan."""
        pointer = self._call_function("stream", name.encode())
        if not pointer:
            raise KeyError(name)
        fields = pointer.contents
        if fields.frequencies:
            frequencies = np.ctypeslib.as_array(fields.frequencies, (fields.width,)).copy()
        else:
            frequencies = np.full(fields.width, fields.centre)
        return Stream(
            SampleType(fields.type),
            fields.width,
            fields.rate,
            frequencies,
            None if fields.time_ns == _library.NO_TIME else fields.time_ns,
            None if fields.frames == _library.UNKNOWN_LENGTH else fields.frames,
        )

    def describe(self) -> Any:
        """Plans, compiles the kernels and returns the plan. The graph cannot run afterwards."""
        return self._take_json(self._call_function("describe"), _library.REFUSED)

    def start(self) -> None:
        self._check_status(self._call_function("start"))

    def wait(self, seconds: float | None = None) -> bool:
        """Returns whether the graph has ended."""
        # Python handles Ctrl-C only between calls.
        timeouts_ms = itertools.repeat(100) if seconds is None else [math.ceil(1000 * seconds)]
        return any(
            self._check_status(self._call_function("wait", timeout_ms)) == _library.OK
            for timeout_ms in timeouts_ms
        )

    def run(self) -> None:
        self.start()
        self.wait()

    def stop(self) -> None:
        """Ends the sources. Samples in flight are still processed."""
        self._call_function("stop")

    def stats(self) -> Any:
        return self._take_json(self._call_function("stats"), _library.FAILED)

    def change(self, name: str, param: str, value: object) -> int:
        """Changes a live parameter, and returns the first output frame with the new value."""
        result = _library.ChangeResult()
        if self._call_function(
            "change", name.encode(), param.encode(), _format_value(value), result
        ):
            raise Refused(os.fsdecode(result.refusal))
        return int(result.position)

    def push(self, name: str, frames: NDArray[Any]) -> int:
        """Copies frames to an app_source. Returns their count, which is lower if it is full."""
        dtype, shape = self._get_frame_layout(name)
        if frames.dtype != dtype or math.prod(frames.shape[1:]) != math.prod(shape):
            raise ValueError(
                f"{name} takes frames of {dtype} with shape {shape}, "
                f"not of {frames.dtype} with shape {frames.shape[1:]}"
            )
        frames = np.ascontiguousarray(frames)
        return self._check_frame_count(
            self._call_function("push", name.encode(), frames.ctypes.data, len(frames))
        )

    def finish(self, name: str) -> None:
        """Ends the stream of an app_source."""
        self._check_status(self._call_function("finish", name.encode()))

    def pull(self, name: str, frames: int) -> NDArray[Any]:
        """Returns up to `frames` from an app_sink, as [time][column]. The result is empty if the
        graph needs more input or a pull from another sink, and at the end of the stream."""
        dtype, shape = self._get_frame_layout(name)
        output = np.empty((frames, *shape), dtype)
        return output[
            : self._check_frame_count(
                self._call_function("pull", name.encode(), output.ctypes.data, frames)
            )
        ]

    def get_output_capacity(self, frames: int, last: bool) -> int:
        """With `borrows`: the output capacity in frames that the next `process` needs."""
        return self._check_frame_count(self._call_function("room", frames, last))

    def process(self, source: int, frames: int, last: bool, target: int, stream: int = 0) -> int:
        """Calls saw_graph_process on raw addresses. `Chain` does the same for arrays."""
        return self._check_frame_count(
            self._call_function("process", source, frames, last, target, stream)
        )

    def _get_frame_layout(self, name: str) -> "tuple[np.dtype[Any], tuple[int, ...]]":
        if name not in self._layouts:
            stream = self.stream(name)
            self._layouts[name] = stream.type.dtype, (stream.width, *stream.type.shape)
        return self._layouts[name]

    def _call_function(self, function: str, *arguments: object) -> Any:
        if not self._free.alive:
            raise ValueError("the graph is closed")
        return getattr(self._library, f"saw_graph_{function}")(self._address, *arguments)

    def _check_status(self, status: int) -> int:
        if status in (_library.FAILED, _library.REFUSED):
            error_type = Refused if status == _library.REFUSED else Error
            raise error_type(os.fsdecode(self._call_function("error")))
        return status

    def _check_frame_count(self, frame_count: int) -> int:
        if frame_count < 0:
            self._check_status(self._call_function("plan"))  # returns the graph's recorded error
        return frame_count

    def _take_json(self, address: int | None, failure_status: int) -> Any:
        self._check_status(_library.OK if address else failure_status)
        return json.loads(_library.take_string(address or 0))


def _free_graph(address: int, _options: _library.Options) -> None:
    _library.load_library().saw_graph_free(address)


def run(
    path: str | os.PathLike[str], variables: Mapping[str, object] | None = None, **options: Any
) -> Any:
    """Runs a flowgraph file to its end, with the `options` of Graph, and returns its statistics."""
    with Graph(**options) as graph:
        graph.load(path, **(variables or {}))
        graph.run()
        return graph.stats()


def block_types() -> list[str]:
    """Returns the types of the built-in blocks and those of plugins."""
    with Graph() as graph:
        blocks = graph._call_function("block_types")
        graph._check_status(_library.OK if blocks else _library.REFUSED)
        descriptors = itertools.takewhile(bool, (blocks[i] for i in itertools.count()))
        return [block.contents.type.decode() for block in descriptors]
