"""Fixtures with the real program. MSTORE_BINARY names it; `make python` sets that."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

PACKAGE_ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(PACKAGE_ROOT))

import mstore


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MSTORE_BINARY", mstore.find_binary())
    for name in [name for name in os.environ if name.startswith(("XDG_", "AWS_"))] + ["MSTORE_DIR", "MSTORE_TOKEN"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE_ROOT))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["shared memory", "pipe"])
def crossing(request, monkeypatch):
    """Runs a test once for each way in which tensors reach the child."""
    monkeypatch.setenv("MSTORE_SHARED_MEMORY", "0" if request.param == "pipe" else "1")


@pytest.fixture
def store(tmp_path):
    with mstore.Store(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def cli():
    """Runs a command, and returns its JSON."""

    def run(*args):
        return json.loads(
            subprocess.run([mstore.find_binary(), "--json", *map(str, args)], stdout=subprocess.PIPE, check=True).stdout
        )

    return run


@pytest.fixture
def script():
    """Starts Python on some source, with mstore and NumPy imported."""
    started = []

    def start(source, *args, **options):
        source = "import os, sys, time, numpy as np, mstore\n" + textwrap.dedent(source)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-c", source, *map(str, args)], text=True, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """`mstore serve` on loopback. Anyone with the token may write."""

    def __init__(self, folder):
        self.folder, self.port, self.token_file = folder / "served", free_port(), folder / "token"
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / "serve.log"
        self.token_file.write_text("hf_" + "a" * 64)
        self.start()

    def start(self):
        flags = ["--store", self.folder, "--listen", f"127.0.0.1:{self.port}", "--token-file", self.token_file]
        with self.log.open("a") as log:
            self.process = subprocess.Popen([mstore.find_binary(), "serve", *flags], stdout=subprocess.DEVNULL, stderr=log)
        until(lambda: listens(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None

    def stop(self):
        self.process.kill()
        self.process.wait()

    def paths_asked_for(self):
        return [json.loads(line).get("path") for line in self.log.read_text().splitlines() if line.startswith("{")]

    def open(self, **options):
        return mstore.Store(self.url, token_file=self.token_file, **options)


@pytest.fixture(params=["folder", "server", "ssh"])
def anywhere(request, tmp_path):
    """A store of each kind. The far end of ssh is real, and a shell on this host stands in for the login."""
    if request.param == "server":
        opened = request.getfixturevalue("server").open()
    elif request.param == "ssh":
        rsh = tmp_path / "rsh"
        rsh.write_text('#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n')
        rsh.chmod(0o755)
        opened = mstore.Store(f"far:{tmp_path}/store", rsh=str(rsh), remote_bin=mstore.find_binary())
    else:
        opened = mstore.Store("store")
    with opened:
        yield opened


@pytest.fixture
def server(tmp_path):
    started = Server(tmp_path)
    yield started
    started.stop()
