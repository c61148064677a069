"""A writer and a reader for torch.distributed.checkpoint. A checkout of their version is an ordinary DCP folder."""

import dataclasses
import io
import os
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.distributed.checkpoint import filesystem
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem, SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult

from . import _archive
from ._errors import ConflictError, CorruptError, NotFoundError, UsageError
from ._results import Part, Saved
from ._store import Store

__all__ = ["Reader", "Writer"]

_METADATA = ".metadata"
# How many items a rank reads at once, and how many bytes of them may wait to be copied.
_READERS = 8
_READ_AHEAD = 256 << 20

_saving = threading.local()  # part is this rank's in the save that this thread runs


@dataclasses.dataclass
class _Assignment:
    """Takes a part from the coordinator to a rank, which has it as soon as its plan is unpickled.

    The plan that reaches write_data cannot tell it: a planner that caches plans gives that of an earlier save.
    """

    part: Part

    def __setstate__(self, state: dict[str, Part]) -> None:
        self.part = _saving.part = state["part"]


class Writer(StorageWriter):
    """Saves a checkpoint as the version ref. That appears whole when the save ends, or else not at all.

    Each rank stores its own file from memory, and the coordinator adds .metadata last. The options are those of Store.save.
    Afterwards, saved has the sizes of this rank's file, and on the coordinator also the root.
    """

    def __init__(
        self, store: Store, ref: str, *, message: str = "", labels: Mapping[str, object] | None = None, force: bool = False
    ) -> None:
        self.store, self.ref = store, ref
        self.saved: Saved | None = None
        self._message, self._labels, self._force = message, dict(labels or {}), force

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self.ref = os.fspath(checkpoint_id or self.ref)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return isinstance(checkpoint_id, str)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise UsageError("the ranks cannot agree on one version with use_collectives=False", "leave that argument out")
        self.saved = _saving.part = None

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        group = f"dcp-{uuid.uuid4()}"
        parts = [Part(group, rank, len(plans) + 1) for rank in range(len(plans))]
        _saving.part = parts[0]  # for a lone process, which pickles no plan
        return [dataclasses.replace(plan, storage_data=_Assignment(part)) for plan, part in zip(plans, parts)]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Any:
        part: Part = _saving.part
        path = f"__{part.index}_0{filesystem.DEFAULT_SUFFIX}"
        contents: list[Any] = []
        results, offset = [], 0
        for item in sorted(plan.items, key=_place_in_file):
            data = planner.resolve_data(item)
            written: list[Any] = [data.getvalue()] if isinstance(data, io.BytesIO) else _archive.of_tensor(data)
            size = sum(content.nbytes if torch.is_tensor(content) else len(content) for content in written)
            # FileSystemReader expects this class, though its name is private.
            results.append(WriteResult(item.index, size, filesystem._StorageInfo(path, offset, size)))
            contents += written
            offset += size
        self.saved = self.store.save_files({path: contents}, self.ref, part=part).result()
        return _done(results)

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        metadata.version = filesystem.CURRENT_DCP_VERSION
        metadata.storage_data = {result.index: result.storage_data for of_rank in results for result in of_rank}
        last = dataclasses.replace(_saving.part, index=len(results))
        options: dict[str, Any] = {"message": self._message, "labels": self._labels, "force": self._force}
        pending = self.store.save_files({_METADATA: pickle.dumps(metadata)}, self.ref, part=last, keep_base=False, **options)
        root = pending.result().root
        if not root:
            hint = "all ranks must reach the same store, and `mstore gc --unfinished` must not run during a save"
            raise NotFoundError(f"some ranks' parts of {self.ref} are not in the store", hint)
        self.saved = self.saved and dataclasses.replace(self.saved, root=root)


def _place_in_file(item: WriteItem) -> tuple[bool, str, tuple[int, ...]]:
    """The same order in every step lets each tensor be coded against itself a step earlier."""
    return item.tensor_data is not None, item.index.fqn, tuple(item.index.offset or ())


class Reader(StorageReader):
    """Loads a checkpoint from the version ref, on any number of ranks. Each rank reads only the ranges that it needs."""

    def __init__(self, store: Store, ref: str) -> None:
        self.store = store
        self._open(ref)

    def _open(self, ref: str) -> None:
        self.version = self.store.version(ref)
        if _METADATA not in self.version.files:
            raise UsageError(f"{ref} has no {_METADATA}, so it is no distributed checkpoint", "read it with Store.load")

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            self._open(os.fspath(checkpoint_id))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return isinstance(checkpoint_id, str)

    def read_metadata(self) -> Any:
        return pickle.loads(self.version.read(_METADATA))

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._metadata = metadata

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=self.version.root)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise ConflictError("the ranks have opened different versions", "if the tag has just moved, load again")
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Any:
        for item, value in self._read_ahead(plan.items):
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, value)
                continue
            target = planner.resolve_tensor(item).detach()
            if target.shape != value.shape:
                raise UsageError(f"{item.storage_index.fqn} has the shape {tuple(value.shape)} here, not {tuple(target.shape)}")
            target.copy_(value)
            planner.commit_tensor(item, target)
        return _done(None)

    def _read_ahead(self, items: list[ReadItem]) -> Iterator[tuple[ReadItem, Any]]:
        reading: deque[tuple[ReadItem, Future[Any], int]] = deque()
        ahead = 0
        with ThreadPoolExecutor(_READERS, "mstore-dcp") as pool:
            for item in items:
                size = self._metadata.storage_data[item.storage_index].length
                while reading and ahead + size > _READ_AHEAD:
                    oldest, future, oldest_size = reading.popleft()
                    ahead -= oldest_size
                    yield oldest, future.result()
                reading.append((item, pool.submit(self._read, item), size))
                ahead += size
            yield from ((item, future.result()) for item, future, _ in reading)

    def _read(self, item: ReadItem) -> Any:
        where = self._metadata.storage_data[item.storage_index]
        if where.transform_descriptors:
            hint = "check the version out, and load the folder with FileSystemReader"
            raise UsageError(f"{where.relative_path} was written with the extensions {where.transform_descriptors}", hint)

        def read(offset: int, size: int) -> bytes:
            data = self.version.read(where.relative_path, where.offset + offset, size)
            if len(data) < size:
                raise CorruptError(f"{where.relative_path} of {self.version.ref} is shorter than {_METADATA} says")
            return data

        if item.type == LoadItemType.BYTE_IO:
            return io.BytesIO(read(0, where.length))
        described: Any = self._metadata.state_dict_metadata[item.storage_index.fqn]
        shape = next(chunk.sizes for chunk in described.chunks if chunk.offsets == item.storage_index.offset)
        if shape == item.lengths:
            return _archive.read_whole(read, where.length)
        size = shape.numel() * described.properties.dtype.itemsize
        return _archive.read_slice(read, where.length, size, item.storage_offsets, item.lengths)


def _done(result: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return future
