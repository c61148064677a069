"""Runs saves in the background, in order, and sees to it that every failure is raised."""

import atexit
import contextlib
import multiprocessing.util
import os
import re
import sys
import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from . import _child
from ._child import Connection
from ._errors import Error, UsageError
from ._results import Saved, parse
from ._staging import Buffer, Layout


class Pending(Future[Saved]):
    """A save whose tensors have been copied. result() returns once the version is durable, or raises what went wrong.

    A failure that nobody has asked for is raised by the store's next save, wait or close, or else reported at exit.
    """

    def __init__(self, ref: str) -> None:
        super().__init__()
        self.ref = ref
        self._owner = os.getpid()
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> Saved:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if os.getpid() != self._owner and not self.done():
            raise UsageError(f"the save of {self.ref} belongs to the process that this one was forked from")
        error = super().exception(timeout)
        _unreported.pop(self, None)
        return error


@dataclass
class _Job:
    pending: Pending
    buffer: Buffer
    size: int
    args: dict[str, Any]
    keep_base: bool


class Saver:
    """The saves of one store in one process."""

    def __init__(self, connection: Connection, max_pending: int, keep_bases: int) -> None:
        self._connection, self._max_pending = connection, max_pending
        self._keep_bases = 0 if connection.is_folder else keep_bases  # a folder's own chunks are near enough
        self._copying = threading.RLock()  # a signal handler may save in the middle of a save
        self._filling: list[Buffer] = []
        self._changed = threading.Condition()  # guards the rest
        self._jobs: deque[_Job] = deque()  # the first is running
        self._buffers: list[Buffer] = []
        self._bases: dict[str, Buffer] = {}  # each model's last save, the newest last
        self._last: Pending | None = None
        self._failed: list[Pending] = []
        self._thread: threading.Thread | None = None
        self._stopping = False

    def save(self, layout: Layout, args: dict[str, Any], keep_base: bool) -> Pending:
        self._check_not_in_callback()
        pending = Pending(args["ref"])
        with self._copying:
            with self._changed:
                self._changed.wait_for(lambda: len(self._jobs) < self._max_pending)
                self._raise_failure()
            buffer = self._free_buffer(layout.size)
            interrupted = self._filling
            try:
                self._filling = [*interrupted, buffer]
                buffer.fill(layout)
                self._enqueue(_Job(pending, buffer, layout.size, {**args, "files": layout.extents}, keep_base))
            finally:
                self._filling = interrupted
        if _exiting.is_set():  # nobody would wait for it
            pending.result()
        return pending

    def wait(self) -> None:
        """Returns once the saves so far have ended, and raises the first failure that nobody has seen."""
        self.join()
        with self._changed:
            self._raise_failure()

    def join(self) -> None:
        self._check_not_in_callback()
        with self._changed:
            last = self._jobs[-1].pending if self._jobs else self._last
        if last is not None:
            Future.exception(last)  # which does not count as having seen it

    def stop(self) -> None:
        """Frees the thread and the buffers, once the saves have ended."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def _check_not_in_callback(self) -> None:
        if threading.current_thread() is self._thread:
            raise UsageError("a save's callback cannot save or wait, since it holds up the store's other saves")

    def _raise_failure(self) -> None:
        while self._failed:
            if error := _unreported.pop(self._failed.pop(0), None):
                raise error

    def _free_buffer(self, size: int) -> Buffer:
        """Returns the smallest free buffer that is large enough, or else a new one in place of the free ones."""
        child = self._connection.child()
        with self._changed:
            taken = [job.buffer for job in self._jobs] + list(self._bases.values()) + self._filling
            fitting = [b for b in self._buffers if b not in taken and b.region.child is child and b.region.size >= size]
            if fitting:
                return min(fitting, key=lambda b: b.region.size)
            self._buffers = [b for b in self._buffers if b in taken]
        buffer = Buffer(child, size)
        self._buffers.append(buffer)
        return buffer

    def _enqueue(self, job: _Job) -> None:
        if self._thread is None or not self._thread.is_alive():
            _savers.add(self)
            _wait_at_worker_exit()
            self._thread = threading.Thread(target=self._run, name="mstore-saver", daemon=True)
            self._thread.start()
        with self._changed:
            self._changed.notify_all()
            self._jobs.append(job)  # last, so that Ctrl-C leaves the job either queued and announced, or absent

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._stopping)
                if not self._jobs:
                    self._buffers, self._bases = [], {}
                    _savers.discard(self)
                    return
            self._finish(self._jobs[0])

    def _finish(self, job: _Job) -> None:
        model = re.split("[:@]", job.pending.ref)[0]
        outcome: Saved | Exception
        try:
            outcome = self._store(job, self._bases.get(model) or next(reversed(self._bases.values()), None))
        except Error as error:
            outcome = type(error)(f"the save of {job.pending.ref} failed: {error.message}", error.hint)
        except Exception as error:  # noqa: BLE001 - it is raised in the caller's thread
            outcome = error
        with self._changed:
            if isinstance(outcome, Exception):
                _unreported[job.pending] = outcome
                self._failed.append(job.pending)
            elif job.keep_base:
                self._keep_as_base(model, job.buffer)
            self._last = self._jobs.popleft().pending
            self._changed.notify_all()
        if isinstance(outcome, Exception):
            job.pending.set_exception(outcome)
        else:
            job.pending.set_result(outcome)

    def _store(self, job: _Job, base: Buffer | None) -> Saved:
        region = job.buffer.region
        region.send(0, job.size)
        base_number = base.region.number if base and base.region.child is region.child else 0
        args = {**job.args, "region": region.number, "base_region": base_number, "keep": job.keep_base and self._keep_bases > 0}
        return parse(Saved, region.child.call("save", args).result)

    def _keep_as_base(self, model: str, buffer: Buffer) -> None:
        self._bases.pop(model, None)
        self._bases[model] = buffer
        while len(self._bases) > self._keep_bases:
            del self._bases[next(iter(self._bases))]


_savers: set[Saver] = set()
_unreported: dict[Pending, Exception] = {}
_exiting = threading.Event()
_worker_exits: set[int] = set()


def _at_exit() -> None:
    _exiting.set()
    failures = []
    try:
        for saver in list(_savers):
            saver.join()
    except KeyboardInterrupt:
        failures.append("interrupted before the last save was done")
    failures += [str(error) for error in _unreported.values()]
    _child.close_all()
    if not failures:
        return
    # An exception from here would leave the exit status at 0.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        print("\n".join(f"mstore: {failure}" for failure in failures), file=sys.stderr, flush=True)
        sys.stdout.flush()
    os._exit(1)


def _wait_at_worker_exit() -> None:
    """A process that multiprocessing has forked runs only that module's exit handlers."""
    if multiprocessing.parent_process() and os.getpid() not in _worker_exits:
        _worker_exits.add(os.getpid())
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=-100)


def _after_fork() -> None:
    _savers.clear()
    _unreported.clear()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
