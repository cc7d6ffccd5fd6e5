"""Loads libbandsaw, and declares the structs and functions of graph.h and text.h."""

import ctypes
import functools
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

VERSION = "0.1.0"
ABI_VERSION = 2  # of the structures below
OK, FAILED, REFUSED, RUNNING = range(4)
UNKNOWN_LENGTH = 2**64 - 1
NO_TIME = -(2**63)

LogHandler = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)


class Options(ctypes.Structure):
    _fields_ = (
        ("device", c_char_p),
        ("threads", c_int),
        ("no_fuse", c_bool),
        ("force", c_bool),
        ("capability", c_int),
        ("batch", c_size_t),
        ("poison", c_bool),
        ("on_note", LogHandler),
        ("note_context", c_void_p),
        ("borrows", c_bool),
        ("shard", c_size_t),
        ("shards", c_size_t),
    )


class StreamPrefix(ctypes.Structure):
    """The first fields of saw_stream."""

    _fields_ = (
        ("type", c_int),
        ("width", c_size_t),
        ("rate", c_double),
        ("centre", c_double),
        ("frequencies", POINTER(c_double)),
        ("has_frequency", c_bool),
        ("time_ns", c_int64),
        ("frames", c_uint64),
    )


class BlockPrefix(ctypes.Structure):
    """The first field of saw_block."""

    _fields_ = (("type", c_char_p),)


class Label(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char * 32),)


class ChangeResult(ctypes.Structure):
    _fields_ = (("position", c_uint64), ("refusal", ctypes.c_char * 1024))


# The return type, then the argument types. A string that the caller frees is a c_void_p.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "saw_format_type": (Label, c_int),
    "saw_parse_type": (c_int, c_char_p),
    "saw_graph_new": (c_void_p, POINTER(Options)),
    "saw_graph_free": (None, c_void_p),
    "saw_graph_error": (c_char_p, c_void_p),
    "saw_graph_block_types": (POINTER(POINTER(BlockPrefix)), c_void_p),
    "saw_graph_add": (c_int, c_void_p, c_char_p, c_char_p),
    "saw_graph_set": (c_int, c_void_p, c_char_p, c_char_p, c_char_p),
    "saw_graph_connect": (c_int, c_void_p, c_char_p),
    "saw_graph_load": (c_int, c_void_p, c_char_p, POINTER(c_char_p)),
    "saw_graph_plan": (c_int, c_void_p),
    "saw_graph_stream": (POINTER(StreamPrefix), c_void_p, c_char_p),
    "saw_graph_describe": (c_void_p, c_void_p),
    "saw_graph_start": (c_int, c_void_p),
    "saw_graph_wait": (c_int, c_void_p, c_int),
    "saw_graph_stop": (None, c_void_p),
    "saw_graph_stats": (c_void_p, c_void_p),
    "saw_graph_change": (c_int, c_void_p, c_char_p, c_char_p, c_char_p, POINTER(ChangeResult)),
    "saw_graph_push": (c_int64, c_void_p, c_char_p, c_void_p, c_size_t),
    "saw_graph_finish": (c_int, c_void_p, c_char_p),
    "saw_graph_pull": (c_int64, c_void_p, c_char_p, c_void_p, c_size_t),
    "saw_graph_room": (c_int64, c_void_p, c_size_t, c_bool),
    "saw_graph_process": (c_int64, c_void_p, c_void_p, c_size_t, c_bool, c_void_p, c_void_p),
}


@functools.cache
def load_library() -> ctypes.CDLL:
    """Loads the library at BANDSAW_LIBRARY, or else the installed one."""
    try:
        library = ctypes.CDLL(os.environ.get("BANDSAW_LIBRARY", "libbandsaw.so.0"))
    except OSError as error:
        raise OSError(f"{error}; install bandsaw, or set BANDSAW_LIBRARY to its library") from None
    library.saw_version.restype = c_char_p
    if (version := library.saw_version().decode()) != VERSION:
        raise OSError(f"libbandsaw is {version}, but this package is {VERSION}; reinstall both")
    if getattr(library, "saw_get_abi_version", lambda: 1)() != ABI_VERSION:
        raise OSError(f"libbandsaw does not have this package's ABI {ABI_VERSION}; reinstall both")
    for name, (return_type, *argument_types) in SIGNATURES.items():
        function = getattr(library, name)
        function.restype = return_type
        function.argtypes = argument_types
    return library


def take_string(address: int) -> bytes:
    """Copies a string that the library has allocated, and frees it."""
    text = ctypes.string_at(address)
    ctypes.CDLL(None).free(c_void_p(address))
    return text
