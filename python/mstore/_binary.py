"""Finds the mstore program that belongs to this package."""

import os
import sysconfig
from pathlib import Path

from ._errors import NoSuchPathError


def find_binary() -> str:
    """Returns the path in MSTORE_BINARY, or else that of the program which was installed with this package.

    PATH is not searched, since it may hold another release.
    """
    if named := os.environ.get("MSTORE_BINARY"):
        return os.path.abspath(named)
    package = Path(__file__).resolve().parent
    scripts = Path(sysconfig.get_path("scripts"))
    folders = [package, package.parent / "bin"]  # the second is for pip install --target
    folders += [above / scripts.name for above in package.parents[1:4]]  # the prefix that the package is under
    folders.append(scripts)
    for folder in folders:
        path = folder / ("mstore.exe" if os.name == "nt" else "mstore")
        if path.is_file():
            return str(path)
    hint = "install the package again, or name the program in MSTORE_BINARY"
    raise NoSuchPathError(f"there is no mstore program beside {package}", hint)
