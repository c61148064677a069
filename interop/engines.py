"""Runs the inference guide's examples for vLLM and SGLang against stand-ins, which only collect the tensors."""

import sys
from collections.abc import Iterable
from typing import Any

import sglang_follower
import torch
import vllm_follower

import mstore


class Engine(vllm_follower.Follower):
    """It is its own worker, model runner and model."""

    def __init__(self) -> None:
        self.model_runner = self.model = self
        self.weights: dict[str, Any] = {}

    def load_weights(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self.weights.update(pairs)

    def update_weights_from_tensor(self, pairs: list[tuple[str, Any]]) -> None:
        self.load_weights(pairs)

    def collective_rpc(self, method: str, args: tuple[Any, ...] = ()) -> list[Any]:
        return [getattr(self, method)(*args)]

    def reset_prefix_cache(self) -> None:
        pass


def main(url: str) -> None:
    store, vllm, sglang = mstore.Store(url, token_file="write.token"), Engine(), Engine()
    vllm.collective_rpc("follow", args=(url, "engines"))
    updates, weights = store.follow("engines"), store.load("team/chat:step-1")
    for name in ("model.norm.weight", "lm_head.weight"):
        weights[name] += 1
        root = store.save(weights, "engines").result().root
        assert vllm_follower.load_next(vllm) == [root]
        sglang_follower.load(sglang, next(updates))
        for engine in (vllm, sglang):
            torch.testing.assert_close(engine.weights, weights, rtol=0, atol=0)


if __name__ == "__main__":
    main(sys.argv[1])
