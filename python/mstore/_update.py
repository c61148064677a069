"""Brings live weights to a new version, by way of a checked copy in host memory."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from . import _tensors
from ._child import Connection
from ._errors import CorruptError, Error, NotFoundError, UnreachableError, UsageError
from ._region import Region
from ._results import Applied
from ._tensors import Framework
from ._version import Selection, Version, some

_log = logging.getLogger("mstore")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0


class Replica:
    """The tensors that were last fetched. They are the base of the next deltas, so live weights never need to be."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.owner = os.getpid()
        self.lock = threading.RLock()
        self.current: Selection | None = None  # while the region holds all of it
        self.region: Region | None = None
        self.delivered: dict[str, str] = {}  # the ID of each tensor that the caller was last given
        self._places: list[tuple[str, int]] = []  # the name and size of each tensor in the region
        self._received: dict[str, str] = {}  # the ID of each that this process can see there
        self._first_target: Hashable = None

    def use_for(self, live: Mapping[str, Any]) -> None:
        """Notes where the tensors will go. A model other than the last has been given none of them."""
        first = _tensors.identity(next(iter(live.values()), None))
        if first != self._first_target:
            self._first_target, self.delivered = first, {}

    def fetch(self, selection: Selection) -> "Update":
        child = self._connection.child()
        places = [(name, tensor.size) for name, tensor in selection.tensors.items()]
        with self.lock:
            self.current = None
            base = self.region if self.region and self.region.child is child else None
            region = base if base and places == self._places else Region(child, selection.size)
            moved = selection.load(region, base, self._connection.progress)
            if region is not base:
                self._received, self._places, self.region = {}, places, region
            for name, tensor in selection.tensors.items():
                if self._received.pop(name, None) != tensor.id:
                    region.receive(selection.offsets[name], tensor.size)
                self._received[name] = tensor.id
            self.current = selection
            return Update(self, selection, moved)


class Update:
    """A version that has been fetched and checked whole. Its tensors can be taken until the next one is fetched."""

    def __init__(self, replica: Replica, selection: Selection, moved_bytes: int) -> None:
        self._replica, self._selection = replica, selection
        self.version = selection.version
        self.root = self.version.root
        self.moved_bytes = moved_bytes
        # Against what was last applied or taken, so that an update which is passed over loses nothing.
        self.changed = [name for name, t in selection.tensors.items() if replica.delivered.get(name) != t.id]
        self.removed = [name for name in replica.delivered if name not in selection.tensors]

    def __repr__(self) -> str:
        return f"<mstore.Update {self.version.ref}, {len(self.changed)} tensors changed>"

    def tensors(self, *, changed_only: bool = True, framework: Framework | None = None) -> Iterator[tuple[str, Any]]:
        """Yields (name, tensor) pairs, as the weight loaders of vLLM and SGLang take them. Each tensor is a copy of its own."""
        framework = _tensors.choose_framework(framework)
        for name in self.changed if changed_only else self._selection.tensors:
            with self._lock():
                tensor = _tensors.clone(self._view(name, framework))
                self._replica.delivered[name] = ""  # until the caller has had all of them
            yield name, tensor
        self._mark_delivered()

    def apply(self, model: Any, *, strict: bool = True) -> Applied:
        """Gives a module, or a mapping of tensors, this version's weights in place.

        If the model does not fit, nothing is written. Tensors that this update leaves as they were are
        compared, and written again if the model has been changed. strict=False allows names that only one side has.
        """
        live = _tensors.named_tensors(model)
        changed, restored = set(self.changed), []
        with self._lock(), _tensors.without_autograd():
            pairs = [(name, live[name], self._source_for(name, live[name])) for name in self._match(live, strict)]
            if any(_tensors.is_cuda(target) for _, target, _ in pairs):
                self._region().pin()
            for name, target, source in pairs:
                if name not in changed:
                    if _tensors.equal(target, source):
                        continue
                    restored.append(name)
                _tensors.copy(target, source)
            self._mark_delivered()
        if restored:
            _log.warning("the model was changed since it was last loaded; restored %s", some(restored))
        return Applied(self.root, self.changed, restored, self.moved_bytes)

    def _match(self, live: Mapping[str, Any], strict: bool) -> list[str]:
        """Returns the names to write, with one name for each group of tied tensors."""
        stored, ref = self._selection.tensors, self.version.ref
        first_names: dict[Hashable, str] = {}
        for name in [name for name in stored if name in live]:
            first = first_names.setdefault(_tensors.identity(live[name]), name)
            if stored[first].id != stored[name].id:
                raise UsageError(f"the model ties {first!r} to {name!r}, but they differ in {ref}")
        unknown = [name for name in stored if name not in live]
        in_set = self.version.weight_sets.get(self._selection.weight_set, {})
        unfilled = [name for name in live if name not in in_set and _tensors.identity(live[name]) not in first_names]
        if strict and (unknown or unfilled) or stored and not first_names:
            message = f"{ref} does not fit the model: only the version has {some(unknown)}; only the model has {some(unfilled)}"
            raise UsageError(message, "pass strict=False to load the tensors that both have" if first_names else "")
        return list(first_names.values())

    def _source_for(self, name: str, target: Any) -> Any:
        """Returns the stored tensor, once it is sure that this can be copied into target."""
        kind, stored = _tensors.kind_of(name, target), self._selection.tensors[name]
        source = self._view(name, kind.framework)
        needs_same_dtype = isinstance(source, _tensors.RawTensor) or "F4" in (kind.dtype, stored.dtype)
        if kind.shape != stored.shape or needs_same_dtype and kind.dtype != stored.dtype:
            theirs, ours = f"{stored.dtype} {stored.shape}", f"{kind.dtype} {kind.shape}"
            raise UsageError(f"{name!r} is {theirs} in {self.version.ref}, and {ours} in the model")
        if not _tensors.is_writable(target):
            raise UsageError(f"{name!r} cannot be written in the model")
        return source

    def _lock(self) -> "threading.RLock":
        if self._replica.owner != os.getpid():
            raise UsageError("the update belongs to the process that this one was forked from")
        return self._replica.lock

    def _region(self) -> Region:
        if self._replica.current is not self._selection or self._replica.region is None:
            raise UsageError(f"the update to {self.version.ref} has been replaced", "use each update before asking for the next")
        return self._replica.region

    def _view(self, name: str, framework: str) -> Any:
        return _tensors.view(self._region().memory, self._selection.offsets[name], self._selection.kind(name, framework))

    def _mark_delivered(self) -> None:
        with self._lock():
            if self._replica.current is self._selection:
                self._replica.delivered = {name: tensor.id for name, tensor in self._selection.tensors.items()}


def follow(
    connection: Connection, ref: str, weight_set: str | None, names: list[str] | None, timeout: float | None
) -> Iterator[Update]:
    """Yields each newest version. After the first, it outlasts the failures that waiting may cure."""
    replica, have, pause = Replica(connection), None, _FIRST_PAUSE
    since = time.monotonic()
    while True:
        left = None if timeout is None else since + timeout - time.monotonic()
        try:
            version = _next_version(connection, ref, have, left)
            update = replica.fetch(Selection(version, weight_set, names))
        except TimeoutError:
            return
        except Error as error:
            if connection.closed:
                return
            if have is None or not isinstance(error, UnreachableError | CorruptError) or left is not None and left < 0:
                raise
            _log.warning("following %s: %s; trying again in %.1f s", ref, error.message, pause)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            continue
        have, pause = update.root, _FIRST_PAUSE
        yield update
        since = time.monotonic()


def _next_version(connection: Connection, ref: str, have: str | None, timeout: float | None) -> Version:
    while True:
        root = connection.child().call("wait", {"ref": ref, "have": have}, timeout=timeout).result["root"]
        with contextlib.suppress(NotFoundError):  # it has been removed meanwhile
            return Version(connection, f"{ref.partition(':')[0]}@{root}")
