"""The child process, and the frames of docs/python-protocol.md."""

import contextlib
import io
import itertools
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
import weakref
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import IO, Any, cast

from . import _errors
from ._binary import find_binary
from ._errors import Error, UsageError

PROTOCOL = 1
MAX_PAYLOAD = 16 << 20
_LENGTHS = struct.Struct("<II")


@dataclass
class Reply:
    header: dict[str, Any]
    payload: bytes = b""

    @property
    def result(self) -> Any:
        return self.header.get("result")


@dataclass
class _Request:
    header: bytes
    payload: bytes | memoryview
    descriptor: io.FileIO | None  # sent first, and closed then


class Child:
    """One running mstore. Only its own two threads touch the pipes, so Ctrl-C never cuts a frame in two."""

    def __init__(self) -> None:
        self.alive = True
        self._numbers = itertools.count(1)
        self._outbox: SimpleQueue[_Request | None] = SimpleQueue()
        self._inboxes: dict[int, SimpleQueue[Reply | None]] = {}
        self._socket: socket.socket | None = None
        with contextlib.ExitStack() as theirs:
            passed = []
            if sys.platform == "linux" and os.environ.get("MSTORE_SHARED_MEMORY") != "0":
                self._socket, far_end = socket.socketpair()
                passed = [theirs.enter_context(far_end).fileno()]
            self._process = _start(passed)
        self._input, self._output = cast(IO[bytes], self._process.stdin), cast(io.RawIOBase, self._process.stdout)
        self._reader = threading.Thread(target=self._read_replies, name="mstore-reader", daemon=True)
        _running.add(self)
        threading.Thread(target=self._write_requests, name="mstore-writer", daemon=True).start()
        self._reader.start()

    @property
    def shares_memory(self) -> bool:
        return self._socket is not None

    def next_number(self) -> int:
        return next(self._numbers)

    def call(
        self,
        op: str,
        args: dict[str, Any],
        *,
        payload: bytes | memoryview = b"",
        descriptor: io.FileIO | None = None,
        progress: bool | None = False,
        timeout: float | None = None,
    ) -> Reply:
        """Makes a request and waits for its reply. If the wait is interrupted, the request is cancelled."""
        number = self.next_number()
        request = _Request(_encode(number, op, args), payload, descriptor)
        inbox = self._inboxes[number] = SimpleQueue()
        try:
            self._outbox.put(request)
            reply = _await_reply(inbox, progress, timeout) if self.alive else None
        except BaseException:
            self.tell("cancel", {"request": number})
            raise
        finally:
            self._inboxes.pop(number, None)
        if reply is None:
            status = self._process.returncode
            message = f"the mstore process ended with status {status}" if status else "the store was closed"
            raise Error(message, "see its messages on standard error; the next call starts another" if status else "")
        if "error" in reply.header:
            raise _errors.from_json(reply.header["error"])
        return reply

    def tell(self, op: str, args: dict[str, Any]) -> None:
        """Makes a request whose reply does not matter. It takes no lock, so a finalizer may call it."""
        self._outbox.put(_Request(_encode(0, op, args), b"", None))

    def stop(self) -> None:
        """Closes the child's input, which ends it. A finalizer may call this too."""
        self._outbox.put(None)

    def close(self) -> None:
        self.stop()
        if self.alive:
            self._reader.join()

    def _write_requests(self) -> None:
        with contextlib.suppress(OSError):  # the child has gone, which the reader reports
            while request := self._outbox.get():
                self._write(request)
                del request  # its payload may pin a region
        self._input.close()
        if self._socket:
            self._socket.close()

    def _write(self, request: _Request) -> None:
        if request.descriptor and self._socket:
            with request.descriptor:
                socket.send_fds(self._socket, [b"\0"], [request.descriptor.fileno()])
        for part in (_LENGTHS.pack(len(request.header), len(request.payload)) + request.header, request.payload):
            rest = memoryview(part)
            while rest:
                rest = rest[self._input.write(rest) :]

    def _read_replies(self) -> None:
        try:
            while True:
                header_size, payload_size = _LENGTHS.unpack(self._read(_LENGTHS.size))
                if payload_size > MAX_PAYLOAD:
                    raise ValueError("this is no frame")
                header = json.loads(self._read(header_size))
                self._deliver(Reply(header, self._read(payload_size)))
        except EOFError:
            pass
        except (OSError, ValueError, KeyError):
            self._process.kill()
        self.stop()
        self._process.wait()
        self._output.close()
        self.alive = False
        for inbox in list(self._inboxes.values()):
            inbox.put(None)

    def _deliver(self, reply: Reply) -> None:
        if inbox := self._inboxes.get(reply.header["id"]):
            inbox.put(reply)

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            part = self._output.read(min(size, 1 << 20))
            if not part:
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def _leave_to_parent(self) -> None:
        """Lets go of a child that this process has inherited by a fork."""
        self.alive = False
        self._process.returncode = 0  # it is not ours to wait for
        for end in (self._input, self._output, self._socket):
            if end:
                end.close()


def _start(passed: list[int]) -> "subprocess.Popen[bytes]":
    command = [find_binary(), "serve-python", *map(str, passed)]
    flags = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # which keeps Ctrl-C away on Windows
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, pass_fds=passed, creationflags=flags)
    except OSError as error:
        raise Error(f"{command[0]} cannot be run: {error.strerror}", "check MSTORE_BINARY, or install mstore again") from error


def _encode(number: int, op: str, args: dict[str, Any]) -> bytes:
    try:
        return json.dumps({"id": number, "op": op, "args": args}, ensure_ascii=False).encode()
    except (TypeError, UnicodeError) as error:
        raise UsageError(f"an argument of {op} is not text in Unicode: {error}") from None


def _await_reply(inbox: "SimpleQueue[Reply | None]", progress: bool | None, timeout: float | None) -> Reply | None:
    deadline = None if timeout is None else time.monotonic() + timeout
    with contextlib.closing(_Bar(progress)) as bar:
        while True:
            try:
                reply = inbox.get(timeout=0.1)  # on Windows, Ctrl-C ends no wait
            except Empty:
                if deadline is not None and time.monotonic() > deadline:
                    raise TimeoutError from None
                continue
            if reply is None or "progress" not in reply.header:
                return reply
            bar.show(**reply.header["progress"])


class _Bar:
    """tqdm's bar for each phase of a request. enabled=None shows it on a terminal."""

    def __init__(self, enabled: bool | None) -> None:
        self._enabled = enabled
        self._phase: tuple[str, int] | None = None
        self._tqdm: Any = None

    def show(self, phase: str, done: int, total: int) -> None:
        if self._enabled is False:
            return
        if (phase, total) != self._phase:
            from tqdm.auto import tqdm  # type: ignore[import-untyped, unused-ignore]

            self.close()
            self._phase = (phase, total)
            disable = None if self._enabled is None else False
            self._tqdm = tqdm(desc=phase, initial=done, total=total, unit="B", unit_scale=True, leave=False, disable=disable)
        self._tqdm.update(done - self._tqdm.n)

    def close(self) -> None:
        if self._tqdm is not None:
            self._tqdm.close()


class Connection:
    """A store's child. It starts another after a fork or a crash, and ends the child when it is collected."""

    def __init__(self, store: dict[str, str], progress: bool | None) -> None:
        self.store, self.progress = store, progress
        self.is_folder = self.closed = False
        self._child: Child | None = None
        self._locks: dict[int, threading.RLock] = {}  # by process, since a fork may inherit one that is held

    def child(self) -> Child:
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if self.closed:
                raise UsageError("the store is closed")
            if self._child is None or not self._child.alive:
                self._child = self._open()
            return self._child

    def _open(self) -> Child:
        child = Child()
        weakref.finalize(self, child.stop).atexit = False
        try:
            opened = child.call("open", {"protocol": PROTOCOL, "store": self.store}).result
        except BaseException:
            child.stop()
            raise
        self.store, self.is_folder = {**self.store, "location": opened["location"]}, opened["folder"]
        return child

    def ask(self, op: str, **args: Any) -> Any:
        return self.child().call(op, args, progress=self.progress).result

    def close(self) -> None:
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            self.closed = True
        if self._child:
            self._child.close()


_running: "weakref.WeakSet[Child]" = weakref.WeakSet()


def close_all() -> None:
    for child in list(_running):
        child.close()


def _after_fork() -> None:
    for child in list(_running):
        child._leave_to_parent()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
