"""Finds the mstore program that belongs to this package."""

import contextlib
import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path

from ._errors import NoSuchPathError


def find_binary() -> str:
    """Returns the path in MSTORE_BINARY, or else that of the program which was installed with this package.

    PATH is not searched, since it may hold another release.
    """
    if named := os.environ.get("MSTORE_BINARY"):
        return os.path.abspath(named)
    package = Path(__file__).resolve().parent
    for path in _candidates(package, "mstore.exe" if os.name == "nt" else "mstore"):
        if path.is_file():
            return str(path.resolve())
    hint = "install the package again, or name the program in MSTORE_BINARY"
    raise NoSuchPathError(f"there is no mstore program beside {package}", hint)


def _candidates(package: Path, name: str) -> Iterator[Path]:
    yield package.parent / "bin" / name  # pip install --target moves it here, after recording another place
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        recorded = importlib.metadata.files("mstore") or []
        yield from (Path(file.locate()) for file in recorded if file.name == name)
    if package.parent.name == "python":  # a clone that is not installed, after make build
        yield package.parent.parent / "bin" / name
