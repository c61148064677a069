"""A callback that has transformers' Trainer keep its checkpoints in a store, and resume from there."""

import json
import re
import shutil
import signal
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ._errors import NoSuchPathError, NotFoundError, UsageError
from ._ranks import Ranks
from ._results import Part, Saved
from ._store import Store

__all__ = ["Callback"]


@dataclass
class _Add:
    """This rank's share of storing one checkpoint."""

    folder: Path
    files: list[str]
    future: Future[Saved] | None  # None if it has no files


class Callback(TrainerCallback):
    """Adds each checkpoint folder to a store in the background, as name:step-N. Every rank needs one.

    It takes over save_total_limit, and deletes a folder only once that is stored. On SIGTERM it has the Trainer
    finish its step, save and stop, and sets preempted. A failed add is raised within a step of training.
    """

    def __init__(self, store: Store, name: str) -> None:
        if re.search("[:@]", name):
            raise UsageError(f"{name!r} has a tag or a root", "give the model's name alone; checkpoints are tagged step-N")
        self.store, self.name = store, name
        self.preempted = False
        self._ranks: Ranks | None = None
        self._keeps_the_folder = False  # of the ranks that share output_dir, this one checks out and deletes
        self._limit: int | None = None
        self._last: _Add | None = None
        self._stored: set[Path] = set()
        self._signalled = False
        self._earlier_handler: Any = None

    def resume(self, args: Any) -> str | None:
        """Checks the newest checkpoint out into args.output_dir, and returns its folder, or None if there is none.

        Give the result to Trainer.train as resume_from_checkpoint. Every rank must call this.
        """
        ranks = self._ranks_of(args)
        refs = ranks.gather(self._checkpoints() if ranks.rank == 0 else {})[0]
        if not refs:
            return None
        newest = next(iter(refs))
        state = json.loads(self.store.version(refs[newest]).read("trainer_state.json"))
        best = state.get("best_global_step")  # which load_best_model_at_end needs
        if self._keeps_the_folder:
            for step in {newest, best} & refs.keys():
                self.store.checkout(refs[step], _folder(args, step), force=True)
        ranks.meet()
        self._stored |= {_folder(args, step) for step in refs}
        return str(_folder(args, newest))

    def _checkpoints(self) -> dict[int, str]:
        """Returns the ref of each stored step, the newest first."""
        try:
            versions = self.store.ls(self.name)
        except NotFoundError:
            return {}
        tagged = [(re.fullmatch(r"step-(\d+)", tag), version.root) for version in versions for tag in version.tags]
        return {int(match[1]): f"{self.name}@{root}" for match, root in tagged if match}

    def _ranks_of(self, args: Any) -> Ranks:
        if self._ranks is None:
            self._ranks = Ranks(args.world_size)
            self._keeps_the_folder = _is_first_to_see(self._ranks, Path(args.output_dir))
        return self._ranks

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._ranks_of(args).rank == 0:
            self._checkpoints()  # so that a bad name or a store out of reach fails now, not at the first save
        if args.save_total_limit is not None:
            self._limit, args.save_total_limit = args.save_total_limit, None
        self.preempted = self._signalled = False
        self._last = None
        if threading.current_thread() is threading.main_thread() and not self._handles_sigterm():
            self._earlier_handler = signal.signal(signal.SIGTERM, self._on_sigterm)

    def _on_sigterm(self, *_: object) -> None:
        self._signalled = True

    def _handles_sigterm(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._on_sigterm

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._last and self._last.future and self._last.future.done():
            self._last.future.result()
        if self._ranks_of(args).on_any(self._signalled):
            self.preempted = control.should_save = control.should_training_stop = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_saved = self._last is not None and self._last.folder == _folder(args, state.global_step)
        if self.preempted:  # save_strategy="best" may have overruled the save
            control.should_save, control.should_evaluate = not is_saved, False
        elif is_saved and (control.should_save or control.should_evaluate):  # the Trainer may write that folder again
            self._wait(args)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        ranks, folder = self._ranks_of(args), _folder(args, state.global_step)
        saved = self._wait(args)  # after which all ranks have also written this checkpoint
        files, part = _share(ranks, folder)
        # A push makes deltas only against files on this side, so the earlier folder stays for it.
        is_pushed = ranks.on_any(saved is not None and saved.sent_bytes is not None)
        base = self._last if is_pushed and self._last and self._last.folder != folder else None
        self._last = _Add(folder, files, self._start_add(folder, files, part, base, state) if files else None)
        self._rotate(args, state, folder, base.folder if base else None)
        if control.should_training_stop:
            self._finish(args, state)

    def _start_add(self, folder: Path, files: list[str], part: Part | None, base: _Add | None, state: Any) -> Future[Saved]:
        options: dict[str, Any] = {"labels": _labels(state), "force": True}
        if part:
            options |= {"part": part, "include": [_pattern_for(file) for file in files]}
        if base and (not part or set(files) <= set(base.files)):
            options["base"] = str(base.folder)
        thread = ThreadPoolExecutor(1, "mstore-trainer")  # which exit waits for
        future = thread.submit(self.store.add, folder, f"{self.name}:step-{state.global_step}", **options)
        thread.shutdown(wait=False)
        return future

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._finish(args, state)
        args.save_total_limit, self._limit = self._limit, None
        if self._handles_sigterm():
            signal.signal(signal.SIGTERM, self._earlier_handler or signal.SIG_DFL)

    def _finish(self, args: Any, state: Any) -> None:
        if self._last:
            self._wait(args)
            self._rotate(args, state, self._last.folder, None)

    def _wait(self, args: Any) -> Saved | None:
        """Returns this rank's result, once all ranks are here and the last checkpoint is a version."""
        saved = self._last.future.result() if self._last and self._last.future else None
        is_whole = self._ranks_of(args).on_any(saved is not None and saved.root != "")
        if self._last and not is_whole:
            hint = "all ranks must reach the same store, and `mstore gc --unfinished` must not run during a save"
            raise NotFoundError(f"some ranks' parts of {self._last.folder} are not in the store", hint)
        if self._last:
            self._stored.add(self._last.folder)
        return saved

    def _rotate(self, args: Any, state: Any, newest: Path, base: Path | None) -> None:
        """Deletes the oldest stored folders until save_total_limit are left, the newest and the best among them."""
        if not self._limit or self._limit < 0 or not self._keeps_the_folder:
            return
        kept = {newest, _folder(args, state.best_global_step)} if state.best_global_step else {newest}
        older = sorted((folder for folder in self._stored - kept if folder.is_dir()), key=_step_of, reverse=True)
        for folder in older[max(0, self._limit - len(kept)) :]:
            if folder != base:
                shutil.rmtree(folder)


def _folder(args: Any, step: int) -> Path:
    return Path(args.output_dir, f"checkpoint-{step}").absolute()


def _step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("checkpoint-"))


def _pattern_for(file: str) -> str:
    return "/" + re.sub(r"[][*?{}\\]", r"\\\g<0>", file)


def _labels(state: Any) -> dict[str, object]:
    """Returns the step, and the last loss of training and of evaluation."""
    labels = {key: log[key] for log in state.log_history for key in ("loss", "eval_loss") if key in log}
    return {**labels, "step": state.global_step}


def _is_first_to_see(ranks: Ranks, folder: Path) -> bool:
    """Reports whether no lower rank has the same folder, which the ranks learn from each other's marks in it."""
    if ranks.count == 1:
        return True
    attempt = ranks.gather(uuid.uuid4().hex)[0]
    folder.mkdir(parents=True, exist_ok=True)
    marks = [folder / f".mstore-{attempt}-{rank}" for rank in range(ranks.rank + 1)]
    marks[-1].touch()
    ranks.meet()
    is_first = not any(mark.exists() for mark in marks[:-1])
    ranks.meet()
    marks[-1].unlink()
    return is_first


def _share(ranks: Ranks, folder: Path) -> tuple[list[str], Part | None]:
    """Returns the files that this rank stores, and its part if there are others. The ranks may share a disk or not.

    The ranks that see a file's newest copy take turns, alike in every step, so that each has its files' bases.
    """
    times = {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
    gathered = ranks.gather((uuid.uuid4(), times))
    owners = {}
    for place, file in enumerate(sorted({file for _, seen in gathered for file in seen})):
        newest = max(seen[file] for _, seen in gathered if file in seen)
        holders = [rank for rank, (_, seen) in enumerate(gathered) if seen.get(file) == newest]
        owners[file] = holders[place % len(holders)]
    if not owners:
        raise NoSuchPathError(f"the Trainer has written no checkpoint to {folder}")
    files, writers = sorted(file for file in owners if owners[file] == ranks.rank), sorted(set(owners.values()))
    if not files or len(writers) == 1:
        return files, None
    return files, Part(f"trainer-{gathered[0][0]}", writers.index(ranks.rank), len(writers))
