"""Lets the ranks of a run agree on small things."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ._errors import UsageError

Value = TypeVar("Value")


class Ranks:
    """All ranks, which may be one. Each must make the same calls in the same order.

    They talk over gloo, in a group of their own, so that no GPU is made to wait.
    """

    def __init__(self, count: int) -> None:
        self.count, self.rank = count, 0
        self._group: Any = None
        if count > 1:
            if not dist.is_initialized() or dist.get_backend() == "xla":
                raise UsageError(f"the {count} processes of this run do not meet through torch.distributed")
            self.count, self.rank = dist.get_world_size(), dist.get_rank()
            self._group = dist.new_group(backend="gloo")

    def gather(self, value: Value) -> list[Value]:
        """Returns every rank's value, once all have given theirs."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self._group)
        return values

    def meet(self) -> None:
        self.on_any(False)

    def on_any(self, flag: bool) -> bool:
        """Reports whether any rank's flag is set."""
        flags = torch.tensor(int(flag), device="cpu")
        if self.count > 1:
            dist.all_reduce(flags, group=self._group)
        return bool(flags)
