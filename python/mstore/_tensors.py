"""The tensors of torch and NumPy as plain bytes. torch is imported only for a caller who asks for its tensors."""

import contextlib
import importlib.util
import math
import mmap
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ._errors import UsageError

Framework = Literal["torch", "numpy"]

# Each safetensors dtype, in the order in which its writer lays tensors out, with its bits and its name in
# torch. NumPy and ml_dtypes use the same names, but have no packed types.
DTYPES: dict[str, tuple[int, str]] = {
    "U64": (64, "uint64"),
    "I64": (64, "int64"),
    "F64": (64, "float64"),
    "C64": (64, "complex64"),
    "F32": (32, "float32"),
    "U32": (32, "uint32"),
    "I32": (32, "int32"),
    "BF16": (16, "bfloat16"),
    "F16": (16, "float16"),
    "U16": (16, "uint16"),
    "I16": (16, "int16"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E5M2": (8, "float8_e5m2"),
    "I8": (8, "int8"),
    "U8": (8, "uint8"),
    "F6_E3M2": (6, ""),
    "F6_E2M3": (6, ""),
    "F4": (4, "float4_e2m1fn_x2"),
    "BOOL": (8, "bool"),
}
_BY_NAME = {name: dtype for dtype, (_, name) in DTYPES.items() if name}


@dataclass(frozen=True)
class RawTensor:
    """A tensor whose dtype the framework lacks, as little-endian bytes in row-major order."""

    dtype: str  # as safetensors or GGUF spell it
    shape: tuple[int, ...]
    data: bytes | bytearray | memoryview


class Kind(NamedTuple):
    """All that decides how a tensor's bytes are read."""

    framework: str  # torch, numpy or raw
    dtype: str
    shape: tuple[int, ...]  # as in a safetensors file
    size: int


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, getattr(sys.modules["torch"], "Tensor", ()))


def is_cuda(value: Any) -> bool:
    return is_torch(value) and bool(value.is_cuda)


def named_tensors(model: Any) -> Mapping[str, Any]:
    """Returns a module's state dict, or a mapping as it is."""
    tensors = model.state_dict() if hasattr(model, "state_dict") else model
    if not isinstance(tensors, Mapping):
        raise UsageError(f"a {type(model).__name__} is neither a module nor a mapping from names to tensors")
    return tensors


def choose_framework(framework: str | None, device: Any = None) -> Framework:
    if framework is None:
        framework = "torch" if device is not None or importlib.util.find_spec("torch") else "numpy"
    if framework in ("torch", "pt"):
        return "torch"
    if framework not in ("numpy", "np"):
        raise UsageError(f"the framework {framework!r} is neither 'torch' nor 'numpy'")
    if device not in (None, "cpu"):
        raise UsageError(f"NumPy has no device {device!r}")
    return "numpy"


def kind_of(name: str, value: Any) -> Kind:
    """Describes a tensor, and refuses one that no safetensors file could hold."""
    if isinstance(value, RawTensor):
        return _raw_kind(name, value)
    if is_torch(value):
        _check_plain(name, value)
        framework, type_name = "torch", str(value.dtype).removeprefix("torch.")
    elif isinstance(value, np.ndarray | np.generic):
        framework, type_name = "numpy", value.dtype.name
    else:
        raise UsageError(f"{name!r} is a {type(value).__name__}, not a tensor", "save other values in a file, with files=")
    dtype, shape = _BY_NAME.get(type_name), tuple(value.shape)
    if dtype is None or dtype == "F4" and not shape:
        raise UsageError(f"{name!r} has the dtype {type_name} and the shape {shape}, which safetensors cannot hold")
    if dtype == "F4":
        shape = (*shape[:-1], 2 * shape[-1])
    return Kind(framework, dtype, shape, value.nbytes)


def _raw_kind(name: str, value: RawTensor) -> Kind:
    shape, size = tuple(map(int, value.shape)), memoryview(value.data).nbytes
    if value.dtype not in DTYPES:
        raise UsageError(f"{name!r} has the dtype {value.dtype}, which safetensors cannot hold")
    if min(shape, default=0) < 0 or math.prod(shape) * DTYPES[value.dtype][0] != 8 * size:
        raise UsageError(f"{name!r} has {size} bytes, which do not fit {value.dtype} and the shape {shape}")
    return Kind("raw", value.dtype, shape, size)


def _check_plain(name: str, tensor: Any) -> None:
    if hasattr(tensor, "full_tensor"):
        raise UsageError(f"{name!r} is spread over several ranks", "gather it first, or use torch.distributed.checkpoint")
    if tensor.is_meta:
        raise UsageError(f"{name!r} is on the meta device, so it has no data")
    if tensor.is_nested or tensor.layout != sys.modules["torch"].strided:
        raise UsageError(f"{name!r} is sparse or nested", "make it dense first")


def identity(value: Any) -> Hashable:
    """Returns the same for tied tensors, which are the very same view of the same memory."""
    if is_torch(value) and value.data_ptr():
        return value.device, value.data_ptr(), value.dtype, value.shape, value.stride(), value.is_conj(), value.is_neg()
    if isinstance(value, np.ndarray) and value.size:
        return value.ctypes.data, value.dtype, value.shape, value.strides
    return id(value)


def view(memory: mmap.mmap | bytearray, offset: int, kind: Kind) -> Any:
    """Returns a tensor over memory, or a RawTensor if the framework has no such dtype."""
    type_name = DTYPES.get(kind.dtype, (0, ""))[1]
    if kind.framework == "torch":
        import torch

        packed = kind.dtype == "F4"
        if hasattr(torch, type_name) and not (packed and kind.shape[-1] % 2):
            dtype, shape = getattr(torch, type_name), (*kind.shape[:-1], kind.shape[-1] // 2) if packed else kind.shape
            if kind.size == 0:
                return torch.empty(shape, dtype=dtype, device="cpu")
            return torch.frombuffer(memory, dtype=dtype, count=kind.size // dtype.itemsize, offset=offset).view(shape)
    data = memoryview(memory)[offset : offset + kind.size]
    if kind.framework == "numpy" and (dtype := _numpy_dtype(type_name)) is not None:
        return np.frombuffer(data, dtype).reshape(kind.shape)
    return RawTensor(kind.dtype, kind.shape, data)


def _numpy_dtype(name: str) -> Any:
    if name.startswith(("bfloat", "float8")) and importlib.util.find_spec("ml_dtypes"):
        return getattr(importlib.import_module("ml_dtypes"), name, None)
    return np.dtype(name) if name in np.sctypeDict else None


def clone(value: Any) -> Any:
    if isinstance(value, RawTensor):
        return RawTensor(value.dtype, value.shape, bytearray(value.data))
    return value.clone() if is_torch(value) else value.copy()


def without_autograd() -> contextlib.AbstractContextManager[Any]:
    """The mode for copy and equal. It can write to any tensor, whichever mode that was made in."""
    return sys.modules["torch"].inference_mode() if "torch" in sys.modules else contextlib.nullcontext()


def copy(target: Any, source: Any, *, wait: bool = True) -> None:
    """Copies between tensors of one framework. Unless wait is set, a copy from a GPU has only begun."""
    if isinstance(target, RawTensor):
        np.copyto(_bytes_of(target), _bytes_of(source))
    elif not is_torch(target):
        np.copyto(target, source, casting="unsafe")
    elif target.dtype == source.dtype and target.dtype.itemsize == 1:  # torch cannot copy every one of these types
        as_bytes = sys.modules["torch"].uint8
        target.view(as_bytes).copy_(source.view(as_bytes), non_blocking=not wait)
    else:
        target.copy_(source, non_blocking=not wait)


def equal(target: Any, source: Any) -> bool:
    """Reports whether copy would leave every bit of target as it is."""
    if isinstance(target, RawTensor):
        return bool(np.array_equal(_bytes_of(target), _bytes_of(source)))
    if not is_torch(target):
        return bool(np.array_equal(_bytes_of(target), _bytes_of(source.astype(target.dtype, copy=False))))
    torch = sys.modules["torch"]
    if target.numel() == 0:
        return True
    pair = [t.contiguous().view(-1).view(torch.uint8) for t in (target, source.to(target.device, target.dtype))]
    if all(t.numel() % 8 == 0 and t.storage_offset() % 8 == 0 for t in pair):
        pair = [t.view(torch.int64) for t in pair]  # which is several times faster
    return bool(torch.equal(*pair))


def _bytes_of(value: Any) -> Any:
    if isinstance(value, RawTensor):
        return np.frombuffer(value.data, np.uint8)
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def is_writable(value: Any) -> bool:
    if is_torch(value):  # an expanded tensor has several elements in one place
        return all(stride or size <= 1 for size, stride in zip(value.shape, value.stride())) or value.numel() == 0
    return not memoryview(value.data).readonly if isinstance(value, RawTensor) else bool(value.flags.writeable)
