"""A read-only file system for fsspec, with paths like mstore://NAME:TAG/config.json."""

import posixpath
import re
from typing import IO, Any

import fsspec

from ._errors import NoSuchPathError, NotFoundError, PathPermissionError, UsageError
from ._store import Path, Store
from ._version import Version

__all__ = ["FileSystem"]

# A name may hold slashes, so the tag or the root marks where the ref ends.
_PATH = re.compile(r"([^:@]+[:@][^/]+)/*(.*)", re.DOTALL)


class FileSystem(fsspec.AbstractFileSystem):
    """The files of a store's versions. store is a Store, or a location for one, with its options.

    A tag keeps the version that it had when it was first used, until invalidate_cache.
    """

    protocol = "mstore"
    cachable = False  # or fsspec.open would never see a tag move

    def __init__(self, store: Store | Path | None = None, **options: Any) -> None:
        super().__init__()
        if isinstance(store, Store) and options:
            raise UsageError(f"{', '.join(options)} cannot be set for a store that is open already")
        self.store = store if isinstance(store, Store) else Store(store, **options)
        self._versions: dict[str, Version] = {}

    def invalidate_cache(self, path: str | None = None) -> None:
        self._versions.clear()

    def _locate(self, path: str) -> tuple[str, Version, str]:
        """Returns a path's ref, that version, and the path within it."""
        match = _PATH.fullmatch(self._strip_protocol(path))
        if not match:
            raise NoSuchPathError(f"{path!r} names no version", "write mstore://NAME:TAG/path; the tag may be latest")
        ref, inner = match.groups()
        if ref not in self._versions:
            try:
                self._versions[ref] = self.store.version(ref)
            except NotFoundError as error:
                raise NoSuchPathError(error.message, error.hint) from error
        return ref, self._versions[ref], inner

    def _file(self, path: str) -> tuple[Version, str]:
        if self.info(path)["type"] != "file":
            raise IsADirectoryError(path)
        return self._locate(path)[1:]

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        ref, version, inner = self._locate(path)
        if inner and inner not in version.files and not any(name.startswith(inner + "/") for name in version.files):
            raise NoSuchPathError(f"{ref} has no file or folder {inner!r}")
        return _entry(ref, version, inner)

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        entries = [self.info(path)]
        if entries[0]["type"] == "directory":
            ref, version, inner = self._locate(path)
            folder = posixpath.join(inner, "")
            names = {name.removeprefix(folder).partition("/")[0] for name in version.files if name.startswith(folder)}
            entries = [_entry(ref, version, folder + name) for name in sorted(names)]
        return entries if detail else [entry["name"] for entry in entries]

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        version, inner = self._file(path)
        wanted = range(version.files[inner].size)[start:end]
        return version.read(inner, wanted.start, len(wanted))

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, **kwargs: Any) -> IO[bytes]:
        if mode != "rb":
            self._refuse_change()
        return _File(self, path, block_size=block_size or 1 << 20, **kwargs)

    def _refuse_change(self, *args: Any, **kwargs: Any) -> None:
        raise PathPermissionError("mstore:// is read-only", "make a new version with Store.save_files or Store.add")

    mkdir = makedirs = rmdir = rm = rm_file = cp_file = _refuse_change


class _File(fsspec.spec.AbstractBufferedFile):
    def __init__(self, fs: FileSystem, path: str, **options: Any) -> None:
        self._version, self._inner = fs._file(path)
        super().__init__(fs, path, **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._version.read(self._inner, start, end - start)


def _entry(ref: str, version: Version, inner: str) -> dict[str, Any]:
    if file := version.files.get(inner):
        return {"name": f"{ref}/{inner}", "type": "file", "size": file.size, "sha256": file.sha256}
    return {"name": f"{ref}/{inner}".rstrip("/"), "type": "directory", "size": 0}


fsspec.register_implementation(FileSystem.protocol, FileSystem, clobber=True)
