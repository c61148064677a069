"""Drives the Hugging Face clients for upstream_test.go, against HF_ENDPOINT.

Each line on standard input starts a round. Every client begins with an empty cache.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub as hub
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

REPO = "team/model"


def contents(folder: str) -> dict[Path, bytes]:
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def load(revision: str, folder: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        got = AutoModelForCausalLM.from_pretrained(
            REPO, revision=revision, cache_dir=cache
        ).state_dict()
        want = AutoModelForCausalLM.from_pretrained(folder).state_dict()
        assert got.keys() == want.keys()
        assert all(torch.equal(got[name], want[name]) for name in want)
        words = AutoTokenizer.from_pretrained(REPO, revision=revision, cache_dir=cache)
        assert words.encode("hello") == [1]


def snapshot(folder: str) -> str:
    """Downloads the main branch, and returns its commit."""
    with tempfile.TemporaryDirectory() as cache:
        path = hub.snapshot_download(REPO, cache_dir=cache)
        assert contents(path) == contents(folder)
        return Path(path).name


def main(base: str, tuned: str) -> None:
    for _ in sys.stdin:
        load("v1", base)
        with ThreadPoolExecutor(8) as clients:
            (commit,) = set(clients.map(snapshot, [tuned] * 8))
        print(commit, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
