"""How each tool stores, restores and sends a model, and what that costs."""

import json
import mmap
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Cost:
    wall: float
    cpu: float
    memory: int
    output: str = ""


@dataclass
class Trial:
    """A tool holds base, if there is one, and is given model. work and out are empty folders."""

    base: Path | None
    model: Path
    work: Path
    out: Path


@dataclass
class Result:
    size: int | None
    store: Cost
    restore: Cost | None = None  # with none, the model arrives in out at once


def touch_memory() -> None:
    """Use some memory and free it. A virtual machine's host takes idle pages back, and the next to need them waits for it."""
    with mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


def start(*command: str | Path, cwd: Path | None = None) -> Callable[[], Cost]:
    """Start a command, and return the function that waits for it. GNU time keeps this process's memory out of its peak."""
    os.sync()
    touch_memory()
    descriptor, report = tempfile.mkstemp()
    began = time.perf_counter()
    process = subprocess.Popen(["time", "-f", "%M", "-o", report, *command], cwd=cwd, stdout=subprocess.PIPE, text=True)

    def wait() -> Cost:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        if status:
            sys.exit(f"{command[0]} failed")
        with open(descriptor) as file:
            os.remove(report)
            return Cost(wall, usage.ru_utime + usage.ru_stime, 1024 * int(file.read()), output)

    return wait


def run(*command: str | Path, cwd: Path | None = None) -> Cost:
    return start(*command, cwd=cwd)()


def size_of(folder: Path, without: str = "$^") -> int:
    return sum(p.stat().st_size for p in folder.rglob("*") if p.is_file() and not re.search(without, str(p)))


def archive(trial: Trial, store: Callable[[Path], Cost], restore: Callable[[], Cost], caches: str = "$^") -> Result:
    if trial.base:
        store(trial.base)
    before = size_of(trial.work, caches)
    stored = store(trial.model)
    return Result(size_of(trial.work, caches) - before, stored, restore())


def mstore(trial: Trial) -> Result:
    command: list[str | Path] = ["mstore", "-q", "--store", trial.work]
    return archive(
        trial,
        lambda model: run(*command, "add", model, model.name),
        lambda: run(*command, "checkout", trial.model.name, trial.out),
        caches=r"/index\.db$",
    )


def library(name: str, caches: str) -> Callable[[Trial], Result]:
    def measure(trial: Trial) -> Result:
        def call(action: str, folder: Path) -> Cost:
            cost = run(sys.executable, Path(__file__).with_name("library.py"), name, action, trial.work, folder)
            wall, cpu = json.loads(cost.output.splitlines()[-1])
            return Cost(wall, cpu, cost.memory)

        return archive(trial, lambda model: call("store", model), lambda: call("restore", trial.out), caches)

    return measure


def restic(trial: Trial) -> Result:
    command: list[str | Path] = ["restic", "-q", "--no-cache", "-r", trial.work, "--password-command", "echo bench"]
    run(*command, "init")
    return archive(
        trial,
        lambda model: run(*command, "backup", "--force", ".", cwd=model),
        lambda: run(*command, "restore", "latest", "--target", trial.out),
    )


def zstd(trial: Trial) -> Result:
    stored = run("zstd", "-q", "-T0", "--output-dir-flat", trial.work, *trial.model.iterdir())
    return Result(size_of(trial.work), stored, run("zstd", "-qd", "--output-dir-flat", trial.out, *trial.work.iterdir()))


def mstore_push(trial: Trial) -> Result:
    """To a server on loopback, whose processor time counts too. The memory is the larger of the two."""
    here: list[str | Path] = ["mstore", "--store", trial.work / "here"]
    there: list[str | Path] = ["mstore", "--store", trial.work / "there"]
    for model in filter(None, (trial.base, trial.model)):
        run(*here, "add", model, model.name)
    if trial.base:
        run(*here, "push", trial.work / "there", trial.base.name)
    listen = [*there, "serve", "-q", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(listen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            cost = run(*here, "push", server.stdout.readline().strip() if server.stdout else "", trial.model.name, "--json")
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        finally:
            server.terminate()
        usage = os.wait4(server.pid, 0)[2]
    cost.cpu, cost.memory = cost.cpu + usage.ru_utime + usage.ru_stime, max(cost.memory, 1024 * int(peak[0]))
    run(*there, "checkout", trial.model.name, trial.out)
    return Result(json.loads(cost.output)["incremental_sync_bytes"], cost)


def rsync(trial: Trial) -> Result:
    if trial.base:
        shutil.copytree(trial.base, trial.out, dirs_exist_ok=True)
    flags = ["-rzI", "--no-whole-file", "--delete", "--stats", "--no-human-readable"]
    cost = run("rsync", *flags, f"{trial.model}/", trial.out)
    return Result(sum(map(int, re.findall(r"Total bytes \w+: (\d+)", cost.output))), cost)


def copy(trial: Trial) -> Result:
    return Result(size_of(trial.model), run("cp", "--reflink=never", *trial.model.iterdir(), trial.out))


def sha256(trial: Trial) -> Result:
    return Result(None, run("openssl", "sha256", *trial.model.iterdir()))


TOOLS: dict[str, Callable[[Trial], Result]] = {
    "mstore": mstore,
    "Xet": library("xet", caches=r"^(?!.*/xorbs/(xorbs|shards)/)"),
    "lmz": library("lmz", caches="$^"),
    "restic": restic,
    "zstd": zstd,
    "mstore push": mstore_push,
    "rsync -z": rsync,
    "cp": copy,
    "SHA-256": sha256,
}
