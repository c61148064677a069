"""A plugin that has Lightning keep its checkpoints in a store."""

import os
import re
from typing import Any

import torch
from lightning.fabric import plugins

from . import _archive
from ._errors import NotFoundError, UsageError
from ._store import Path, Store

__all__ = ["CheckpointIO"]

_FILE = "checkpoint.ckpt"


class CheckpointIO(plugins.CheckpointIO):
    """Saves each checkpoint from memory, in the background, as a version of the model name.

    The file name that Lightning chooses becomes the tag: epoch=0-step=10.ckpt is name:epoch-0-step-10.
    """

    def __init__(self, store: Store, name: str) -> None:
        if re.search("[:@]", name):
            raise UsageError(f"{name!r} has a tag or a root", "give the model's name alone; checkpoints get their own tags")
        self.store, self.name = store, name

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Path, storage_options: Any = None) -> None:
        """storage_options may hold the message and the labels of Store.save."""
        options = dict(storage_options or {})
        counters = {"epoch": checkpoint.get("epoch"), "step": checkpoint.get("global_step")}
        labels = {key: value for key, value in counters.items() if value is not None} | options.pop("labels", {})
        # Lightning overwrites files such as last.ckpt, so their tags must move.
        self.store.save_files({_FILE: _archive.of_value(checkpoint)}, self._ref(path), labels=labels, force=True, **options)

    def load_checkpoint(self, path: Path, map_location: Any = "cpu", weights_only: bool | None = None) -> Any:
        """path is a file that exists, or else a path that Lightning has saved to, or else any ref with a tag or a root."""
        if os.path.isfile(path):
            return torch.load(path, map_location=map_location, weights_only=weights_only)
        self.store.wait()
        text = os.fspath(path)
        is_ref = re.fullmatch(r"[\w./-]+[:@][\w.-]+", text) and not text.endswith(".ckpt")
        with self.store.version(text if is_ref else self._ref(path)).open(_FILE) as file:
            return torch.load(file, map_location=map_location, weights_only=weights_only)

    def remove_checkpoint(self, path: Path) -> None:
        """Keeps the version, since neighbours cost little. `mstore prune` thins a run out."""

    def teardown(self) -> None:
        self.store.wait()

    def resume(self) -> str | None:
        """Returns the ckpt_path of the newest checkpoint, or None if there is none."""
        self.store.wait()
        try:
            return self.store.version(self.name).ref
        except NotFoundError:
            return None

    def _ref(self, path: Path) -> str:
        stem = os.path.basename(path).removesuffix(".ckpt")
        return f"{self.name}:{re.sub(r'[^A-Za-z0-9_.-]', '-', stem)}"
