"""Reads the files and tensors of one version."""

import io
import os
from collections.abc import Iterable
from typing import Any

from . import _tensors
from ._child import MAX_PAYLOAD, Connection
from ._errors import NotFoundError, UsageError
from ._region import Region, aligned
from ._results import FileInfo, TensorInfo, VersionInfo, parse
from ._tensors import Framework, Kind

# A mapping holds a file descriptor for as long as its tensors live, so less than this is copied out of it.
_WORTH_MAPPING = 4 << 20


class Version:
    """A version that is open for reading. It stays the same if its tag moves. Every byte is checked as it is read."""

    def __init__(self, connection: Connection, ref: str) -> None:
        self._connection = connection
        shown = connection.ask("show", ref=ref)
        self.info = parse(VersionInfo, shown)
        self.root = self.info.root
        self.ref: str = shown["ref"]  # NAME@ROOT
        self.files = {f["path"]: parse(FileInfo, f) for f in shown["files"]}
        # The tensors that load together, such as those of all shards of "model", by name.
        self.weight_sets: dict[str, dict[str, TensorInfo]] = {
            name: {t["name"]: TensorInfo(t["name"], t["dtype"], tuple(t["shape"]), t["size"], t["id"]) for t in tensors}
            for name, tensors in shown["sets"].items()
        }

    def __repr__(self) -> str:
        return f"<mstore.Version {self.ref}>"

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        """Returns up to size bytes of a file from offset, or all the rest. Only the chunks that hold them are decoded."""
        end = self._file(path).size
        if offset < 0 or size is not None and size < 0:
            raise UsageError("an offset or a size cannot be negative")
        if size is not None:
            end = min(end, offset + size)
        parts = []
        for start in range(offset, end, MAX_PAYLOAD):
            args = {"ref": self.ref, "path": path, "extent": [start, min(MAX_PAYLOAD, end - start)]}
            parts.append(self._connection.child().call("read", args).payload)
        return b"".join(parts)

    def open(self, path: str, buffer_size: int = 4 << 20) -> io.BufferedReader:
        """Returns a binary file that can seek. It reads at least buffer_size bytes at a time."""
        return io.BufferedReader(_File(self, self._file(path)), buffer_size)

    def load(
        self,
        *,
        names: Iterable[str] | None = None,
        weight_set: str | None = None,
        device: Any = None,
        framework: Framework | None = None,
    ) -> dict[str, Any]:
        """Returns tensors by name, as Store.load does."""
        framework = _tensors.choose_framework(framework, device)
        selection = Selection(self, weight_set, names)
        region = Region(self._connection.child(), selection.size, private=True)
        selection.load(region, None, self._connection.progress)
        region.receive(0, selection.size)
        memory = region.memory if selection.size >= _WORTH_MAPPING else bytearray(region.memory)
        tensors = {
            name: _tensors.view(memory, offset, selection.kind(name, framework)) for name, offset in selection.offsets.items()
        }
        if device is None:
            return tensors
        return {name: t.to(device) if _tensors.is_torch(t) else t for name, t in tensors.items()}

    def _file(self, path: str) -> FileInfo:
        if path not in self.files:
            raise NotFoundError(f"{self.ref} has no file {path!r}")
        return self.files[path]


class Selection:
    """Some tensors of one weight set, and their places in a region."""

    def __init__(self, version: Version, weight_set: str | None, names: Iterable[str] | None) -> None:
        self.version = version
        self.weight_set = _default_set(version) if weight_set is None else weight_set
        if weight_set is not None and weight_set not in version.weight_sets:
            raise NotFoundError(f"{version.ref} has no weight set {weight_set!r}", f"it has {some(version.weight_sets)}")
        self.tensors = version.weight_sets.get(self.weight_set, {})
        if names is not None:
            names = [names] if isinstance(names, str) else list(names)
            if lacking := [name for name in names if name not in self.tensors]:
                raise NotFoundError(f"{version.ref} has no tensor {some(lacking)}")
            self.tensors = {name: self.tensors[name] for name in names}
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, tensor in self.tensors.items():
            self.offsets[name], self.size = self.size, aligned(self.size + tensor.size)

    def kind(self, name: str, framework: str) -> Kind:
        tensor = self.tensors[name]
        return Kind(framework, tensor.dtype, tensor.shape, tensor.size)

    def load(self, region: Region, base: Region | None, progress: bool | None) -> int:
        """Has the child fill region, and returns the bytes that crossed a link."""
        args = {"ref": self.version.ref, "set": self.weight_set, "offsets": self.offsets}
        args_with_regions = {**args, "region": region.number, "base_region": base.number if base else 0}
        return int(region.child.call("load", args_with_regions, progress=progress).result["moved_bytes"])


def _default_set(version: Version) -> str:
    sets = version.weight_sets
    if len(sets) == 1:
        return next(iter(sets))
    if "model" in sets or not sets and "model.safetensors" in version.files:
        return "model"
    if not sets:
        raise NotFoundError(f"{version.ref} has no tensors", "read its files with Store.version")
    raise UsageError(f"{version.ref} has several weight sets: {some(sets)}", "choose one with weight_set=")


def some(names: Iterable[str]) -> str:
    """Names the first few of many, for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - 5} more" if len(quoted) > 5 else ""
    return ", ".join(quoted[:5]) + more or "none"


class _File(io.RawIOBase):
    def __init__(self, version: Version, info: FileInfo) -> None:
        self.name = info.path
        self._version, self._size, self._position = version, info.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise UsageError(f"cannot seek to before the start of {self.name!r}")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._read(None)

    def readinto(self, buffer: Any) -> int:
        into = memoryview(buffer).cast("B")
        data = self._read(min(len(into), MAX_PAYLOAD))
        into[: len(data)] = data
        return len(data)

    def _read(self, size: int | None) -> bytes:
        data = self._version.read(self.name, self._position, size)
        self._position += len(data)
        return data
