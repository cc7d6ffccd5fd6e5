"""Adapters for NumPy, CuPy and PyTorch arrays. Only the library that created an array is used."""

import contextlib
import functools
import sys
from typing import Any

import numpy as np


class NumpyAdapter:
    """Operations on the arrays of one library on one device."""

    device = "cpu"
    module: Any = np

    def select_device(self) -> contextlib.AbstractContextManager[Any]:
        """Makes the device current, and restores the previous one on exit."""
        return contextlib.nullcontext()

    def get_stream(self) -> int:
        return 0

    def make_contiguous(self, array: Any) -> Any:
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy("C")

    def get_address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def get_dtype(self, array: Any) -> "np.dtype[Any]":
        return np.dtype(array.dtype)

    def allocate_array(self, shape: tuple[int, ...], dtype: "np.dtype[Any]") -> Any:
        return self.module.empty(shape, dtype)

    def copy_array(self, array: Any) -> Any:
        return array.copy()

    def to_numpy(self, array: Any) -> Any:
        return array


class CupyAdapter(NumpyAdapter):
    def __init__(self, index: int) -> None:
        self.module = sys.modules["cupy"]
        self.device, self._index = f"cuda:{index}", index

    def select_device(self) -> Any:
        return self.module.cuda.Device(self._index)

    def get_stream(self) -> int:
        return int(self.module.cuda.get_current_stream().ptr)

    def make_contiguous(self, array: Any) -> Any:
        return self.module.ascontiguousarray(array)

    def get_address(self, array: Any) -> int:
        return int(array.data.ptr)

    def to_numpy(self, array: Any) -> Any:
        return array.get()


class TorchAdapter(NumpyAdapter):
    def __init__(self, device: Any) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"the tensor is on {device}; move it to the CPU or a CUDA device")
        self.module = sys.modules["torch"]
        self.device, self._device, self._is_on_gpu = str(device), device, device.type == "cuda"

    def select_device(self) -> Any:
        return (
            self.module.cuda.device(self._device.index)
            if self._is_on_gpu
            else super().select_device()
        )

    def get_stream(self) -> int:
        return (
            self.module.cuda.current_stream(self._device.index).cuda_stream
            if self._is_on_gpu
            else 0
        )

    def make_contiguous(self, array: Any) -> Any:
        if array.requires_grad and self.module.is_grad_enabled():
            raise ValueError("bandsaw computes no gradients; pass tensor.detach()")
        # conj() and its imaginary part only set a flag, and do not change the memory.
        return array.resolve_conj().resolve_neg().contiguous()

    def get_address(self, array: Any) -> int:
        return int(array.data_ptr())

    def get_dtype(self, array: Any) -> "np.dtype[Any]":
        return np.dtype(str(array.dtype).removeprefix("torch."))

    def allocate_array(self, shape: tuple[int, ...], dtype: "np.dtype[Any]") -> Any:
        return self.module.empty(shape, dtype=_get_torch_dtype(dtype), device=self._device)

    def copy_array(self, array: Any) -> Any:
        return array.clone()

    def to_numpy(self, array: Any) -> Any:
        return array.numpy(force=True)


@functools.cache
def _get_torch_dtype(dtype: "np.dtype[Any]") -> Any:
    return getattr(sys.modules["torch"], dtype.name)


_NUMPY_ADAPTER = NumpyAdapter()
_get_cupy_adapter = functools.cache(CupyAdapter)
_get_torch_adapter = functools.cache(TorchAdapter)


def find_adapter(array: Any) -> NumpyAdapter | None:
    if isinstance(array, np.ndarray):
        return None if isinstance(array, np.ma.MaskedArray) else _NUMPY_ADAPTER
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return _get_cupy_adapter(array.device.id)
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return _get_torch_adapter(array.device)
    return None
