"""What calls return. The fields have the names and meanings of the command line's JSON keys."""

import dataclasses
import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar


@dataclass(frozen=True)
class Part:
    """One writer's share of a version, which appears when all count parts are in. Use a new group for each attempt."""

    group: str
    index: int  # from 0
    count: int


@dataclass(frozen=True, kw_only=True)
class Saved:
    """A version that is durable. The next three sizes after logical_bytes split it by how each chunk was coded."""

    root: str = ""  # empty after a part, while others are missing
    logical_bytes: int
    identical_bytes: int
    delta_bytes: int
    new_bytes: int
    stored_bytes: int | None = None  # the store's growth, if this host wrote to it directly
    sent_bytes: int | None = None  # otherwise, all that crossed the link
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CheckedOut:
    root: str
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version_count: int
    latest: str
    logical_bytes: int
    updated: datetime


@dataclass(frozen=True)
class VersionInfo:
    root: str
    logical_bytes: int
    tags: list[str] = field(default_factory=list)
    created: datetime | None = None
    message: str = ""
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FileInfo:
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str  # as safetensors or GGUF spell it
    shape: tuple[int, ...]
    size: int
    id: str  # the same for tensors with the same dtype, shape and bytes


@dataclass(frozen=True)
class Diff:
    """How version B differs from version A."""

    total_bytes: int
    total_changed_bytes: int
    change_percentage: float
    changed_layers: list[str] = field(default_factory=list)
    changed_tensors: list[str] = field(default_factory=list)
    unchanged_tensors: list[str] = field(default_factory=list)
    added_tensors: list[str] = field(default_factory=list)
    removed_tensors: list[str] = field(default_factory=list)
    chunk_changes: dict[str, list[int]] = field(default_factory=dict)
    changed_files: list[str] = field(default_factory=list)
    added_files: list[str] = field(default_factory=list)
    removed_files: list[str] = field(default_factory=list)

    @property
    def identical(self) -> bool:
        return not (self.changed_files or self.added_files or self.removed_files)


@dataclass(frozen=True)
class Transfer:
    """What a push or a pull cost, or would cost."""

    root: str
    full_sync_bytes: int
    incremental_sync_bytes: int
    savings_bytes: int
    savings_percentage: float
    round_trips: int
    exact: bool
    identical_bytes: int
    delta_bytes: int
    new_bytes: int
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Applied:
    """A model that now has a version's weights."""

    root: str
    changed: list[str]  # the tensors that differ from the version that was loaded before
    restored: list[str]  # the others that had been changed in the model meanwhile, and were written again
    moved_bytes: int  # all that crossed a link


Result = TypeVar("Result")


def parse(kind: type[Result], data: dict[str, Any]) -> Result:
    """Builds a result from JSON, and passes over the keys that it does not know."""
    values = {f.name: data[f.name] for f in dataclasses.fields(kind) if data.get(f.name) is not None}  # type: ignore[arg-type]
    for name in values.keys() & {"created", "updated"}:
        values[name] = _parse_time(values[name])
    if "shape" in values:
        values["shape"] = tuple(values["shape"])
    return kind(**values)


def _parse_time(text: str) -> datetime:
    """Go writes up to nine digits after the second, and Python 3.10 reads three or six."""
    text = re.sub(r"\.\d+", lambda digits: digits[0].ljust(7, "0")[:7], text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
