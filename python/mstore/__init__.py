"""A content-addressed model store with delta sync. docs/python.md is the manual."""

import importlib
from types import ModuleType

from ._binary import find_binary
from ._errors import (
    ConflictError,
    CorruptError,
    DeniedError,
    Error,
    NoSpaceError,
    NoSuchPathError,
    NotFoundError,
    PathPermissionError,
    TooNewError,
    UnreachableError,
    UsageError,
)
from ._results import Applied, CheckedOut, Diff, FileInfo, ModelInfo, Part, Saved, TensorInfo, Transfer, VersionInfo
from ._saver import Pending
from ._store import Store
from ._tensors import RawTensor
from ._update import Update
from ._version import Version

__all__ = [
    "Applied",
    "CheckedOut",
    "ConflictError",
    "CorruptError",
    "DeniedError",
    "Diff",
    "Error",
    "FileInfo",
    "ModelInfo",
    "NoSpaceError",
    "NoSuchPathError",
    "NotFoundError",
    "Part",
    "PathPermissionError",
    "Pending",
    "RawTensor",
    "Saved",
    "Store",
    "TensorInfo",
    "TooNewError",
    "Transfer",
    "UnreachableError",
    "Update",
    "UsageError",
    "Version",
    "VersionInfo",
    "find_binary",
]


def __getattr__(name: str) -> ModuleType:
    """Imports an integration when it is first used, since each needs a library that may not be installed."""
    if name not in ("dcp", "fsspec", "lightning", "transformers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
