"""The package's entry point."""

import dataclasses
import functools
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

from . import _tensors, _update
from ._child import Connection
from ._errors import UsageError
from ._results import Applied, CheckedOut, Diff, ModelInfo, Part, Saved, Transfer, VersionInfo, parse
from ._saver import Pending, Saver
from ._staging import FileContent, Layout
from ._tensors import Framework
from ._update import Replica, Update
from ._version import Selection, Version

Path = str | os.PathLike[str]


class Store:
    """A store in a folder or a bucket, or behind a server or ssh. It is safe to use from threads and after a fork.

    location is a folder, a remote or a remote's name; by default it is MSTORE_DIR, or else the user's own store.
    max_pending is how many saves may be under way, each with one copy of its tensors.
    keep_bases is how many models keep their last save in memory, as the base of deltas to a remote.
    progress shows tqdm's bar for long work: always, never, or by default on a terminal.
    The other options are those of `mstore remote add`.
    """

    def __init__(
        self,
        location: Path | None = None,
        *,
        max_pending: int = 1,
        keep_bases: int = 1,
        progress: bool | None = None,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        rsh: str | None = None,
        remote_bin: str | None = None,
        bwlimit: str | None = None,
    ) -> None:
        if max_pending < 1 or keep_bases < 0:
            raise UsageError("max_pending must be at least 1, and keep_bases at least 0")
        if location == "":
            raise UsageError("the store's location is empty", "pass None for the default store")
        named = {
            "location": location and _path_or_text(location),
            "token_file": token_file and _absolute(token_file),
            "ca_file": ca_file and _absolute(ca_file),
            "rsh": rsh,
            "remote_bin": remote_bin,
            "bwlimit": bwlimit,
        }
        self._limits = {"max_pending": max_pending, "keep_bases": keep_bases}
        self._connection = Connection({key: value for key, value in named.items() if value}, progress)
        self._connection.child()
        # Both are by process, since a fork can use neither its parent's buffers nor its threads.
        self._savers: dict[int, Saver] = {}
        self._replicas: dict[tuple[int, int, str | None], Replica] = {}

    @property
    def location(self) -> str:
        return self._connection.store["location"]

    def __repr__(self) -> str:
        return f"mstore.Store({self.location!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        options: dict[str, Any] = {**self._connection.store, **self._limits, "progress": self._connection.progress}
        return functools.partial(Store, **options), ()

    def __enter__(self) -> "Store":  # noqa: PYI034 - Python 3.10 has no Self
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def save(
        self,
        tensors: Any,
        ref: str,
        *,
        files: Mapping[str, FileContent] | None = None,
        metadata: Mapping[str, str] | None = None,
        message: str = "",
        labels: Mapping[str, object] | None = None,
        base: str | None = None,
        force: bool = False,
    ) -> Pending:
        """Stores a module's state dict, or a mapping of tensors, as model.safetensors. It returns once they are copied.

        files go beside it, as in save_files. If an earlier save has failed unnoticed, that is raised, and nothing is saved.
        """
        if files and "model.safetensors" in files:
            raise UsageError("files= cannot hold model.safetensors, which the tensors become")
        every = {"model.safetensors": _tensors.named_tensors(tensors), **(files or {})}
        return self.save_files(every, ref, metadata=metadata, message=message, labels=labels, base=base, force=force)

    def save_files(
        self,
        files: Mapping[str, FileContent],
        ref: str,
        *,
        metadata: Mapping[str, str] | None = None,
        message: str = "",
        labels: Mapping[str, object] | None = None,
        base: str | None = None,
        force: bool = False,
        part: Part | None = None,
        keep_base: bool = True,
    ) -> Pending:
        """Stores files from memory, by their paths, as save does.

        A file is bytes, text, a mapping of tensors, which becomes a safetensors file with the given
        metadata, or a list of bytes and tensors, whose bytes follow each other.
        keep_base=False leaves the model's previous save as the base of its next one.
        """
        return self._saver().save(Layout(files, metadata), _naming(ref, message, labels, base, force, part), keep_base)

    def wait(self) -> None:
        """Returns once the saves so far are durable, or raises the first failure that nobody has seen."""
        self._saver().wait()

    def close(self) -> None:
        """Waits as wait does, then frees the buffers and ends the child process."""
        self._saver().join()
        self._saver().stop()
        self._connection.close()
        self._replicas.clear()
        self.wait()

    def version(self, ref: str) -> Version:
        """Opens a version, to list and read its files and tensors."""
        return Version(self._connection, ref)

    def load(
        self,
        ref: str,
        *,
        names: Iterable[str] | None = None,
        weight_set: str | None = None,
        device: Any = None,
        framework: Framework | None = None,
    ) -> dict[str, Any]:
        """Returns a version's tensors by name, checked. They are torch's if that is installed, and otherwise NumPy's.

        Only the tensors in names are read. weight_set is needed if the version has several, and none is called "model".
        """
        return self.version(ref).load(names=names, weight_set=weight_set, device=device, framework=framework)

    def load_into(
        self,
        model: Any,
        ref: str,
        *,
        names: Iterable[str] | None = None,
        weight_set: str | None = None,
        strict: bool = True,
        keep_base: bool = True,
    ) -> Applied:
        """Fetches and checks a version, and then writes it into a module or a mapping of tensors, as Update.apply does.

        A copy stays in host memory, so that the next call moves only deltas. keep_base=False frees it.
        Each module has a copy for as long as it lives, and all mappings share one.
        """
        selection = Selection(self.version(ref), weight_set, names)
        is_module = not isinstance(model, Mapping) and hasattr(model, "state_dict")
        key = (os.getpid(), id(model) if is_module else 0, weight_set)
        if is_module and key not in self._replicas:
            weakref.finalize(model, _forget_replica, weakref.ref(self), key)
        replica = self._replicas.setdefault(key, Replica(self._connection))
        if not keep_base:
            self._replicas.pop(key, None)
        with replica.lock:
            replica.use_for(_tensors.named_tensors(model))
            return replica.fetch(selection).apply(model, strict=strict)

    def follow(
        self, ref: str, *, names: Iterable[str] | None = None, weight_set: str | None = None, timeout: float | None = None
    ) -> Iterator[Update]:
        """Yields whatever version NAME or NAME:TAG names, now and after each change, fetched and checked.

        It waits for a model that is not there yet, skips versions that it was too slow for, and follows rollbacks.
        It ends when the store is closed, or when no new version has come for timeout seconds.
        """
        return _update.follow(self._connection, ref, weight_set, _list(names), timeout)

    def add(
        self,
        path: Path,
        ref: str,
        *,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        message: str = "",
        labels: Mapping[str, object] | None = None,
        base: str | None = None,
        force: bool = False,
        part: Part | None = None,
    ) -> Saved:
        """Stores a file or a folder, and returns once it is durable."""
        args = {"path": _absolute(path), "include": _list(include), "exclude": _list(exclude)}
        return parse(Saved, self._ask("add", **args, **_naming(ref, message, labels, base, force, part)))

    def checkout(
        self,
        ref: str,
        path: Path,
        *,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        force: bool = False,
        atomic: bool = False,
    ) -> CheckedOut:
        """Writes a version's files into a folder. None appears before all are complete and checked."""
        args = {"path": _absolute(path), "include": _list(include), "exclude": _list(exclude)}
        return parse(CheckedOut, self._ask("checkout", ref=ref, force=force, atomic=atomic, **args))

    @overload
    def ls(self) -> list[ModelInfo]: ...

    @overload
    def ls(self, name: str) -> list[VersionInfo]: ...

    def ls(self, name: str | None = None) -> list[ModelInfo] | list[VersionInfo]:
        """Lists the models, or one model's versions with the newest first."""
        if name is None:
            return [parse(ModelInfo, model) for model in self._ask("ls") or []]
        return [parse(VersionInfo, version) for version in self._ask("ls", name=name) or []]

    def diff(self, a: Path, b: Path) -> Diff:
        """Says how b differs from a. Each is a ref, or a path that starts with . or /."""
        return parse(Diff, self._ask("diff", a=_path_or_text(a), b=_path_or_text(b)))

    def push(self, remote: "Path | Store", ref: str, *, force: bool = False, dry_run: bool = False) -> Transfer:
        """Sends a version and its tags from this store, which is a folder or a bucket, to another."""
        return parse(Transfer, self._ask("push", remote=_remote(remote), ref=ref, force=force, dry_run=dry_run))

    def pull(self, remote: "Path | Store", ref: str, *, force: bool = False, dry_run: bool = False) -> Transfer:
        """Fetches a version and its tags into this store, which is a folder or a bucket, from another."""
        return parse(Transfer, self._ask("pull", remote=_remote(remote), ref=ref, force=force, dry_run=dry_run))

    def _ask(self, op: str, **args: Any) -> Any:
        return self._connection.ask(op, **args)

    def _saver(self) -> Saver:
        if os.getpid() not in self._savers:
            saver = self._savers.setdefault(os.getpid(), Saver(self._connection, **self._limits))
            weakref.finalize(self, _stop_saver, saver, os.getpid()).atexit = False
        return self._savers[os.getpid()]


def _stop_saver(saver: Saver, owner: int) -> None:
    if os.getpid() == owner:
        saver.stop()


def _forget_replica(store: "weakref.ref[Store]", key: tuple[int, int, str | None]) -> None:
    if alive := store():
        alive._replicas.pop(key, None)


def _naming(
    ref: str, message: str, labels: Mapping[str, object] | None, base: str | None, force: bool, part: Part | None
) -> dict[str, Any]:
    if not isinstance(ref, str):
        raise UsageError(f"the ref is a {type(ref).__name__}, not a string", "it comes after what is to be stored")
    texts = {key: str(value.item() if hasattr(value, "item") else value) for key, value in (labels or {}).items()}
    naming = {"ref": ref, "message": message, "labels": texts, "base": base and _path_or_text(base), "force": force}
    return {**naming, "part": part and dataclasses.asdict(part)}


def _absolute(path: Path) -> str:
    """The child keeps the working folder that it was started in."""
    if not os.fspath(path):
        raise UsageError("a path is empty", "write . for the working folder")
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def _path_or_text(location: Path) -> str:
    return location if isinstance(location, str) and not location.startswith((".", "~")) else _absolute(location)


def _remote(remote: "Path | Store") -> dict[str, str]:
    return remote._connection.store if isinstance(remote, Store) else {"location": _path_or_text(remote)}


def _list(texts: Iterable[str] | None) -> list[str] | None:
    if texts is None:
        return None
    return [texts] if isinstance(texts, str) else list(texts)
