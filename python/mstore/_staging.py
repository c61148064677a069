"""Lays the files of a save out in a buffer, and copies them there."""

import json
import struct
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from . import _tensors
from ._child import Child
from ._errors import UsageError
from ._region import Region, aligned
from ._tensors import Kind, RawTensor

Bytes = bytes | bytearray | memoryview
# Bytes, text, the tensors of a safetensors file by name, or bytes and tensors to be written one after the other.
FileContent = Bytes | str | Mapping[str, Any] | Sequence[Any]

_DTYPE_ORDER = {dtype: place for place, dtype in enumerate(_tensors.DTYPES)}


class Layout:
    """Where each part of some files goes in a buffer. Tied tensors share one place."""

    def __init__(self, files: Mapping[str, FileContent], metadata: Mapping[str, str] | None) -> None:
        if not files:
            raise UsageError("a version needs at least one file")
        self.size = 0
        self.parts: list[tuple[int, Kind, Any]] = []
        self.extents: dict[str, list[tuple[int, int]]] = {}
        self._offsets: dict[Hashable, int] = {}
        for path, content in files.items():
            if not isinstance(path, str):
                raise UsageError(f"the path {path!r} is no string")
            self.extents[path] = [self._place(kind, value) for kind, value in _parts_of(path, content, metadata)]

    def _place(self, kind: Kind, value: Any) -> tuple[int, int]:
        key = _tensors.identity(value)
        if key not in self._offsets:
            self._offsets[key] = self.size
            self.parts.append((self.size, kind, value))
            self.size = aligned(self.size + kind.size)
        return self._offsets[key], kind.size


def _parts_of(path: str, content: FileContent, metadata: Mapping[str, str] | None) -> list[tuple[Kind, Any]]:
    if isinstance(content, Mapping):
        return _safetensors_parts(content, metadata)
    if isinstance(content, str):
        content = content.encode()
    if isinstance(content, Bytes):
        return [_bytes_part(content)]
    if not isinstance(content, list | tuple):
        raise UsageError(f"the file {path!r} is a {type(content).__name__}, not bytes, text, a list or a mapping of tensors")
    return [_bytes_part(part) if isinstance(part, Bytes) else (_tensors.kind_of(path, part), part) for part in content]


def _bytes_part(data: Bytes) -> tuple[Kind, Any]:
    flat = memoryview(data)
    size = flat.nbytes
    return Kind("raw", "U8", (size,), size), RawTensor("U8", (size,), flat if flat.c_contiguous else flat.tobytes())


def _safetensors_parts(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None) -> list[tuple[Kind, Any]]:
    """Returns the header and the tensors, byte for byte as safetensors' save_file writes them."""
    header: dict[str, Any] = {}
    if metadata is not None:
        if not all(isinstance(text, str) for pair in metadata.items() for text in pair):
            raise UsageError("the keys and values of metadata must be strings")
        header["__metadata__"] = dict(sorted(metadata.items()))
    for name in tensors:
        if not isinstance(name, str) or name == "__metadata__":
            raise UsageError(f"a tensor cannot be called {name!r}")
    values = dict(tensors)
    kinds = {name: _tensors.kind_of(name, value) for name, value in values.items()}
    names = sorted(kinds, key=lambda name: (_DTYPE_ORDER[kinds[name].dtype], name))
    end = 0
    for name in names:
        kind = kinds[name]
        header[name] = {"dtype": kind.dtype, "shape": kind.shape, "data_offsets": (end, end + kind.size)}
        end += kind.size
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [_bytes_part(struct.pack("<Q", len(text)) + text), *((kinds[name], values[name]) for name in names)]


class Buffer:
    """A region that one save after another copies into."""

    def __init__(self, child: Child, size: int) -> None:
        # The margin lets a small file grow from step to step. It takes no memory until it is written.
        self.region = Region(child, size + size // 64 + (1 << 20))
        self._views: dict[tuple[int, Kind], Any] = {}

    def fill(self, layout: Layout) -> None:
        """Returns once every part is copied, so that the caller may change its tensors."""
        gpus = {value.device for _, _, value in layout.parts if _tensors.is_cuda(value)}
        if gpus:
            self.region.pin()
        views = {}
        try:
            with _tensors.without_autograd():
                for offset, kind, value in layout.parts:
                    target = self._views.get((offset, kind))
                    if target is None:
                        target = _tensors.view(self.region.memory, offset, kind)
                    views[offset, kind] = target
                    _tensors.copy(target, value, wait=not _tensors.is_cuda(value))
        finally:
            for gpu in gpus:
                sys.modules["torch"].cuda.current_stream(gpu).synchronize()
        self._views = views
