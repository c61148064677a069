"""Memory that both this process and its child can reach."""

import io
import mmap
import os
import sys
import weakref
from collections.abc import Iterator

from ._child import MAX_PAYLOAD, Child

# Each tensor starts on a cache line.
_ALIGNMENT = 64


def aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


class Region:
    """Shared memory on Linux. Elsewhere the child has a copy, which send and receive bring up to date.

    Views of memory stay valid after the Region has gone. If it is private, what this
    process writes reaches neither the child nor a fork.
    """

    def __init__(self, child: Child, size: int, *, private: bool = False) -> None:
        self.child, self.size, self.number = child, max(size, 1), child.next_number()
        self._pinned = False
        file = None
        if sys.platform == "linux" and child.shares_memory:
            file = io.FileIO(os.memfd_create("mstore"), "r+")
            file.truncate(self.size)
            self.memory = mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_COPY if private else mmap.ACCESS_WRITE)
        else:
            self.memory = mmap.mmap(-1, self.size, access=mmap.ACCESS_COPY)
        weakref.finalize(self, child.tell, "drop", {"region": self.number}).atexit = False
        child.call("map", {"region": self.number, "size": self.size}, descriptor=file)

    def send(self, offset: int, size: int) -> None:
        """Lets the child see what this process has written."""
        for start, end in self._frames(offset, size):
            args = {"region": self.number, "extent": [start, end - start]}
            self.child.call("put", args, payload=memoryview(self.memory)[start:end])

    def receive(self, offset: int, size: int) -> None:
        """Lets this process see what the child has written."""
        for start, end in self._frames(offset, size):
            self.memory[start:end] = self.child.call("get", {"region": self.number, "extent": [start, end - start]}).payload

    def _frames(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        if not self.child.shares_memory:
            for start in range(offset, offset + size, MAX_PAYLOAD):
                yield start, min(start + MAX_PAYLOAD, offset + size)

    def pin(self) -> None:
        """Locks the pages in place, once, so that a GPU copies to and from them directly."""
        if self._pinned:
            return
        import torch

        for_every_device = 1  # cudaHostRegisterPortable
        address = torch.frombuffer(self.memory, dtype=torch.uint8).data_ptr()
        torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(address, self.size, for_every_device))
        weakref.finalize(self, _unpin, address, self.memory, os.getpid()).atexit = False
        self._pinned = True


def _unpin(address: int, still_mapped: mmap.mmap, owner: int) -> None:
    if os.getpid() == owner:  # a fork must not call CUDA
        sys.modules["torch"].cuda.cudart().cudaHostUnregister(address)
