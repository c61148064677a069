"""Compares the Python package with a plain copy, safetensors, dcp.async_save and the route through folders.

    MSTORE_BINARY=bin/mstore PYTHONPATH=python python bench/python.py STEPS [--make-from MODEL]

STEPS holds the folders step-0, step-1 and so on, each with a model.safetensors. It needs Linux, torch and safetensors.
Times are medians. The first two steps make buffers and connections, and are not counted.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import secrets
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

import mstore

WEIGHTS = "model.safetensors"
WARM_UP = 2
Tensors = dict[str, Any]


class Figures:
    """Measurements by name, one for each step."""

    def __init__(self) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.values[name].append(time.monotonic() - start)

    def median(self, name: str) -> float:
        return statistics.median(self.values[name][WARM_UP:])

    def print_times(self, title: str, against: str) -> None:
        print(f"\n{title}")
        for name in self.values:
            print(f"  {name:48} {1000 * self.median(name):8.1f} ms {self.median(name) / self.median(against):7.2f} x")


def make_steps(model: Path, top: Path, count: int) -> None:
    """Each step moves 1% of the 16-bit values up or down by one unit in the last place."""
    tensors, generator = read(model), torch.Generator().manual_seed(0)
    for i in range(count):
        (top / f"step-{i}").mkdir(parents=True, exist_ok=True)
        save_file(tensors, top / f"step-{i}" / WEIGHTS)
        for tensor in tensors.values():
            draw, bits = torch.rand(tensor.shape, generator=generator), tensor.view(torch.int16)
            bits += (draw < 0.005).to(torch.int16) - (draw > 0.995).to(torch.int16)


def read(folder: Path) -> Tensors:
    """Returns tensors in ordinary memory, as a trainer has them."""
    return {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}


def states(steps: list[Path]) -> Iterator[tuple[int, Tensors]]:
    """Yields the same tensors again and again, with each step's values."""
    state = read(steps[0])
    for i, step in enumerate(steps):
        for name, tensor in load_file(step / WEIGHTS).items():
            state[name].copy_(tensor)
        yield i, state


def run(*args: object) -> Any:
    return json.loads(
        subprocess.run([mstore.find_binary(), "--json", *map(str, args)], stdout=subprocess.PIPE, check=True).stdout
    )


@contextlib.contextmanager
def serving(folder: Path, token: Path) -> Iterator[str]:
    command = [mstore.find_binary(), "serve", "-q", "--store", str(folder), "--listen", "127.0.0.1:0", "--token-file", str(token)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()  # its URL, once it listens
        finally:
            server.terminate()


def blocking(steps: list[Path], work: Path, token: Path) -> None:
    figures, buffers = Figures(), read(steps[0])
    with (
        serving(work / "served", token) as url,
        mstore.Store(url, token_file=token) as remote,
        mstore.Store(work / "store") as local,
    ):
        for i, state in states(steps):
            with figures.timing("a plain copy into buffers that exist"):
                for name, tensor in state.items():
                    buffers[name].copy_(tensor)
            for title, store in {"save, to a folder": local, "save, to a server": remote}.items():
                with figures.timing(title):
                    pending = store.save(state, f"run:step-{i}")
                pending.result()
            with figures.timing("dcp.async_save"):
                future = dcp.async_save(state, checkpoint_id=work / "dcp", no_dist=True)
            future.result()
            shutil.rmtree(work / "dcp")
            with figures.timing("safetensors' save_file"):
                save_file(state, work / WEIGHTS)
            (work / WEIGHTS).unlink()
    figures.print_times("How long the trainer waits", "a plain copy into buffers that exist")


def host(url: str, token: Path, first: Path, trainer: Connection) -> None:
    """Applies each version, and tells when it was done."""
    live = {name: tensor.zero_() for name, tensor in read(first).items()}
    for update in mstore.Store(url, token_file=token).follow("run"):
        update.apply(live)
        trainer.send((time.monotonic(), update.moved_bytes))
        step = trainer.recv()
        trainer.send(all(torch.equal(live[name].view(torch.uint8), t.view(torch.uint8)) for name, t in read(step).items()))


def delivery(steps: list[Path], work: Path, token: Path) -> None:
    figures, shares, size = Figures(), Figures(), (steps[0] / WEIGHTS).stat().st_size
    by_folders = "save_file, push, pull -o and load_file"
    with (
        serving(work / "one", token) as url,
        serving(work / "other", token) as other_url,
        mstore.Store(url, token_file=token) as store,
    ):
        pipe, far_end = multiprocessing.Pipe()
        follower = multiprocessing.get_context("spawn").Process(target=host, args=(url, token, steps[0], far_end), daemon=True)
        follower.start()
        far_end.close()
        for i, state in states(steps):
            folder, previous = work / f"step-{i}", work / f"step-{i - 1}"
            folder.mkdir()
            with figures.timing(by_folders):
                save_file(state, folder / WEIGHTS)
                base = ["--base", previous] if i else []
                pushed = run("push", other_url, folder, "--as", f"run:step-{i}", *base, "--token-file", token)
                pulled = run("pull", other_url, "run", "-o", work / "pulled", "--token-file", token)
                load_file(work / "pulled" / WEIGHTS)
            shutil.rmtree(previous, ignore_errors=True)

            start = time.monotonic()
            saved = store.save(state, f"run:step-{i}").result()
            done, moved = pipe.recv()
            figures.values["save, follow and apply"].append(done - start)
            pipe.send(steps[i])
            if not pipe.recv() or saved.root != pushed["root"]:
                raise SystemExit(f"step {i} arrived wrong")
            sent = {"push": pushed["incremental_sync_bytes"], "pull -o": pulled["incremental_sync_bytes"]}
            for name, count in {**sent, "save": saved.sent_bytes, "follow": moved}.items():
                shares.values[name].append(count / size)
        follower.terminate()
    figures.print_times("From one process's tensors to another's, through serve", by_folders)
    print("\nWhat a step moves: the median, and the most")
    for name, values in shares.values.items():
        print(f"  {name:48} {shares.median(name):8.3%} {max(values[1:]):8.3%}")


def loading(steps: list[Path], work: Path, token: Path) -> None:
    with mstore.Store(work / "store") as store:
        for i, step in enumerate(steps):
            store.add(step / WEIGHTS, f"run:step-{i}")
    for ref in ("run:step-0", f"run:step-{len(steps) - 1}"):
        figures = Figures()
        for _ in range(WARM_UP + 5):
            with figures.timing("checkout"):
                run("checkout", ref, work / "out", "--store", work / "store")
            with figures.timing("safetensors' load_file, and a copy into memory"):
                tensors = read(work / "out")
            del tensors
            shutil.rmtree(work / "out")
            with figures.timing("a new Store, and load"):
                store = mstore.Store(work / "store")
                tensors = store.load(ref)
            store.close()
            del tensors
        figures.print_times(f"Reading {ref}", "checkout")


def proc_field(pid: str, file: str, field: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def footprint(steps: list[Path], location: str, token: Path, parent: Connection) -> None:
    """Sends the most memory that saves add to a fresh process and its child, and the most that one step writes."""
    state, peak, done = read(steps[0]), 0, threading.Event()
    before = proc_field("self", "smaps_rollup", "Pss")
    store = mstore.Store(location, token_file=token)
    pids = ["self", str(store._connection.child()._process.pid)]

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.01):
            with reading:
                peak = max(peak, sum(proc_field(pid, "smaps_rollup", "Pss") for pid in pids))

    reading, written = threading.Lock(), [0]
    watcher = threading.Thread(target=watch)
    watcher.start()
    for i, step in enumerate(steps):
        with reading:  # the step's file is mapped meanwhile
            for name, tensor in load_file(step / WEIGHTS).items():
                state[name].copy_(tensor)
            del tensor
        store.save(state, f"run:step-{i}").result()
        written.append(sum(proc_field(pid, "io", "write_bytes") for pid in pids))
    done.set()
    watcher.join()
    parent.send((1024 * (peak - before), max(b - a for a, b in itertools.pairwise(written[1:]))))


def memory(steps: list[Path], work: Path, token: Path) -> None:
    size = (steps[0] / WEIGHTS).stat().st_size
    print("\nWhat saving adds to memory, and writes to disk for a step, as shares of the model")
    with serving(work / "served", token) as url:
        for title, location in {"save, to a folder": str(work / "store"), "save, to a server": url}.items():
            pipe, far_end = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(target=footprint, args=(steps, location, token, far_end))
            process.start()
            far_end.close()
            extra, written = pipe.recv()
            process.join()
            print(f"  {title:48} {extra / size:8.2f} x {written / size:8.2%}")


def main() -> None:
    parts = {part.__name__: part for part in (blocking, delivery, loading, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=Path)
    parser.add_argument("--make-from", type=Path, metavar="MODEL", help="first write eight steps from this BF16 model")
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    if options.make_from:
        make_steps(options.make_from, options.steps, 8)
    steps = sorted(options.steps.resolve().glob("step-[0-9]*"), key=lambda step: int(step.name.removeprefix("step-")))
    if len(steps) <= WARM_UP:
        parser.error(f"{options.steps} has fewer than {WARM_UP + 1} steps")
    warnings.filterwarnings("ignore", module="torch.distributed")
    print(f"{len(steps)} steps of {(steps[0] / WEIGHTS).stat().st_size / 1e6:.0f} MB, with {torch.get_num_threads()} threads")
    for name in options.only or parts:
        with tempfile.TemporaryDirectory() as work:
            token = Path(work, "token")
            token.write_text(secrets.token_hex(32))
            parts[name](steps, Path(work), token)


if __name__ == "__main__":
    main()
