"""Writes and reads torch.save's archives without another copy of their tensors."""

import io
import mmap
import struct
import sys
import zipfile
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, cast

import numpy as np
import torch

from . import _tensors
from ._errors import UsageError

# Returns size bytes of an archive from an offset.
ReadRange = Callable[[int, int], bytes]

# A smaller archive lies in so few chunks that reading its headers first would save nothing.
_WORTH_SLICING = 2 << 20


class _Sink:
    """A file for torch.save. Where that writes known memory, it notes a tensor with the same bytes instead."""

    def __init__(self, known: dict[tuple[int, int], Any]) -> None:
        self.contents: list[Any] = []
        self._known = known  # by address and size

    def write(self, data: memoryview) -> int:
        tensor = self._known.get((np.frombuffer(data, np.uint8).ctypes.data, len(data)))
        if tensor is not None:
            self.contents.append(tensor)
        elif self.contents and isinstance(self.contents[-1], bytearray):
            self.contents[-1] += data
        else:
            self.contents.append(bytearray(data))
        return len(data)

    def flush(self) -> None:
        pass


def _save(value: Any, known: dict[tuple[int, int], Any]) -> list[Any]:
    sink = _Sink(known)
    torch.save(value, cast(IO[bytes], sink))
    return sink.contents


def of_value(value: Any) -> list[Any]:
    """Returns what torch.save writes, as bytes and tensors for Store.save_files. These share the value's memory."""
    storages = [tensor.untyped_storage() for tensor in _host_tensors(value)]
    return _save(value, {(s.data_ptr(), s.nbytes()): torch.empty(0, dtype=torch.uint8, device="cpu").set_(s) for s in storages})


def _host_tensors(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _host_tensors(item)
    elif _is_plain(value) and value.is_cpu:
        yield value


def of_tensor(tensor: Any) -> list[Any]:
    """Is of_value for one tensor, which is saved as if it were on the host and had a storage of its own."""
    tensor = tensor.detach()
    if not _is_plain(tensor):
        return _save(tensor.cpu().clone(), {})
    compact = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    if compact.untyped_storage().nbytes() != compact.nbytes:
        compact = compact.clone()
    return _save(compact, {(compact.data_ptr(), compact.nbytes): tensor})


def _is_plain(value: Any) -> bool:
    """Reports whether value is a tensor that Store.save_files can copy."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    try:
        return _tensors.kind_of("", value).size > 0
    except UsageError:
        return False


def read_slice(read: ReadRange, size: int, tensor_size: int, offsets: Sequence[int], lengths: Sequence[int]) -> Any:
    """Returns a slice of an archive's one tensor, which has tensor_size bytes. It reads little more than the slice spans."""
    margin = size - tensor_size
    if size >= _WORTH_SLICING and 0 < margin < size // 4 and (found := _find_tensor(read, size, margin)):
        described, start = found
        wanted = _narrow(described, offsets, lengths)
        count = 1 + sum((length - 1) * stride for length, stride in zip(wanted.shape, wanted.stride()))
        data = bytearray(read(start + wanted.storage_offset() * wanted.itemsize, count * wanted.itemsize))
        return torch.frombuffer(data, dtype=wanted.dtype).as_strided(wanted.shape, wanted.stride())
    return _narrow(read_whole(read, size), offsets, lengths)


def read_whole(read: ReadRange, size: int) -> Any:
    return torch.load(io.BytesIO(read(0, size)), map_location="cpu", weights_only=True)


def _narrow(tensor: Any, offsets: Sequence[int], lengths: Sequence[int]) -> Any:
    for dimension, (offset, length) in enumerate(zip(offsets, lengths)):
        tensor = tensor.narrow(dimension, offset, length)
    return tensor


def _find_tensor(read: ReadRange, size: int, margin: int) -> tuple[Any, int] | None:
    """Returns an archive's tensor without its data, and where that starts, or None if only torch.load can read it.

    All else in the archive is within margin bytes of its ends. The pages between those are never touched.
    """
    with mmap.mmap(-1, size) as ends:
        ends[:margin], ends[size - margin :] = read(0, margin), read(size - margin, margin)
        file = cast(IO[bytes], ends)
        starts = {}
        for entry in zipfile.ZipFile(file).infolist():
            if entry.compress_type != zipfile.ZIP_STORED:
                return None
            name_size, extra_size = struct.unpack_from("<HH", ends, entry.header_offset + 26)
            starts[entry.filename.partition("/")[2]] = entry.header_offset + 30 + name_size + extra_size
        has_one_storage = "data/0" in starts and "data/1" not in starts
        order = starts.get("byteorder", 0)
        if not has_one_storage or not ends[order : order + 6].startswith(sys.byteorder.encode()):
            return None
        ends.seek(0)
        described = torch.load(file, map_location="meta", weights_only=True)
    if type(described) is not torch.Tensor or described.is_conj() or described.is_neg():
        return None
    return described, starts["data/0"]
