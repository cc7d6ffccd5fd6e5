"""The mapping between sample types and NumPy dtypes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _library

_COMPONENT_BYTES, _FLOAT, _SIGNED, _COMPLEX, _BIG_ENDIAN = 0x0F, 0x10, 0x20, 0x100, 0x200


@dataclass(frozen=True)
class SampleType:
    """A saw_type. NumPy has no complex integers, so those have a last axis of size 2: I and Q."""

    code: int

    @classmethod
    def named(cls, name: str) -> "SampleType":
        code = _library.load_library().saw_parse_type(name.encode())
        if not code:
            raise ValueError(
                f"unknown sample type {name!r}; use one such as cu8, cs8, cs16 or cf32"
            )
        return cls(code)

    @classmethod
    def of(cls, dtype: "np.dtype[Any]", frame_shape: tuple[int, ...]) -> "SampleType":
        """Returns an array's sample type. Integers with a last axis of size 2 are I and Q."""
        kind = {"c": "cf", "f": "rf", "i": "ri", "u": "ru"}.get(dtype.kind, "?")
        if dtype.kind in "iu" and frame_shape[-1:] == (2,):
            kind = "c" + dtype.kind
        bits = dtype.itemsize * (4 if dtype.kind == "c" else 8)
        order = {"<": "_le", ">": "_be", "|": ""}[dtype.str[0]]
        code = _library.load_library().saw_parse_type(f"{kind}{bits}{order}".encode())
        if not code:
            raise TypeError(f"samples of {dtype} are not supported; convert them to complex64")
        return cls(code)

    @property
    def name(self) -> str:
        return str(_library.load_library().saw_format_type(self.code).text.decode())

    @property
    def is_complex(self) -> bool:
        return bool(self.code & _COMPLEX)

    @property
    def dtype(self) -> "np.dtype[Any]":
        order = ">" if self.code & _BIG_ENDIAN else "<"
        size = self.code & _COMPONENT_BYTES
        if self.code & _FLOAT:
            return np.dtype(f"{order}c{2 * size}" if self.is_complex else f"{order}f{size}")
        return np.dtype(f"{order}{'i' if self.code & _SIGNED else 'u'}{size}")

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return (2,) if self.is_complex and not self.code & _FLOAT else ()
