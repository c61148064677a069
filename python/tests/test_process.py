"""The child process beside exits, signals, forks and threads. These tests need Linux's /proc."""

import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import until

import mstore
from mstore import _child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="there is no /proc")


def child_of(store):
    return store._connection.child()._process.pid


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def finish(process):
    out, err = process.communicate(timeout=120)
    return process.returncode, out, err


def test_numpy_alone_is_enough(script):
    process = script("""
        assert "torch" not in sys.modules
        import importlib.util
        find = importlib.util.find_spec
        importlib.util.find_spec = lambda name: None if name in ("torch", "ml_dtypes") else find(name)
        store = mstore.Store("store")
        store.save({"w": np.arange(3.0), "b": mstore.RawTensor("BF16", (1,), b"ab")}, "m").result()
        live = {"w": np.zeros(3)}
        store.load_into(live, "m", names=["w"])
        print(store.load("m")["w"], live["w"], bytes(store.load("m")["b"].data), {"torch", "ml_dtypes"} & set(sys.modules))
    """)
    assert finish(process) == (0, "[0. 1. 2.] [0. 1. 2.] b'ab' set()\n", "")


def test_exit_waits_for_saves(crossing, script, store):
    process = script("""
        import atexit
        atexit.register(lambda: mstore.Store("store").save({"w": np.ones(3)}, "at-exit"))
        mstore.Store("store").save({"w": np.random.default_rng(0).random(4 << 20)}, "unreferenced")
    """)
    assert finish(process) == (0, "", "")
    assert [model.name for model in store.ls()] == ["at-exit", "unreferenced"]


FAILING_SAVE = """
    def work():
        store = mstore.Store("store")
        store.save({"w": np.ones(1)}, "m:v1")
        store.save({"w": np.zeros(1)}, "m:v1")
        print("done")
"""


@pytest.mark.parametrize(
    "start",
    [
        "work()",
        "import multiprocessing as m; p = m.get_context('fork').Process(target=work); p.start(); p.join(); sys.exit(p.exitcode)",
    ],
    ids=["main", "forked worker"],
)
def test_a_failure_at_exit_sets_the_status(script, start):
    status, out, err = finish(script(f"{FAILING_SAVE}\n    {start}"))
    assert (status, out) == (1, "done\n")
    assert "the save of m:v1 failed" in err


def test_no_child_outlives_a_killed_parent(crossing, script):
    # The fork is not made through Python, so it keeps the child's input open.
    process = script("""
        import ctypes
        store = mstore.Store("store")
        if ctypes.PyDLL(None).fork() == 0:
            os.read(0, 1)
            os._exit(0)
        print(store._connection.child()._process.pid, flush=True)
        next(store.follow("absent"))
    """)
    child = int(process.stdout.readline())
    process.kill()
    until(lambda: has_ended(child))


def test_the_child_ends_with_its_store():
    store = mstore.Store("store")
    pending, child = store.save({"w": np.ones(3)}, "m"), child_of(store)
    del store
    pending.result()
    until(lambda: gc.collect() >= 0 and has_ended(child))
    with mstore.Store("store") as store:
        child = child_of(store)
    assert has_ended(child)
    with pytest.raises(mstore.UsageError, match="closed"):
        store.save({"w": np.ones(3)}, "m")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_group_leaves_time_for_a_last_save(script, store, number):
    source = """
        import signal
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        store = mstore.Store("store")
        child = store._connection.child()
        try:
            print("ready", flush=True)
            next(store.follow("absent"))
        except KeyboardInterrupt:
            store.save({"w": np.ones(3)}, "last").result()
        assert store._connection.child() is child
    """
    process = script(source, start_new_session=True)
    process.stdout.readline()
    os.killpg(process.pid, number)
    assert finish(process) == (0, "", "")
    assert store.load("last")["w"].tolist() == [1, 1, 1]


def test_ctrl_c_during_the_copy_saves_nothing(store, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "copyto", interrupt)
        store.save({"w": np.ones(3)}, "m:1")
    store.save({"w": np.zeros(3)}, "m:2").result()
    assert [sorted(version.tags) for version in store.ls("m")] == [["2", "latest"]]


def test_a_signal_handler_can_save_in_the_middle_of_a_save(store, monkeypatch):
    copy = np.copyto

    def copy_and_save(*args, **options):
        copy(*args, **options)
        monkeypatch.setattr(np, "copyto", copy)
        store.save({"a": np.zeros(3), "b": np.zeros(3)}, "inner").result()

    monkeypatch.setattr(np, "copyto", copy_and_save)
    store.save({"a": np.ones(3), "b": np.ones(3)}, "outer").result()
    assert [[t.max() for t in store.load(ref, framework="numpy").values()] for ref in ("inner", "outer")] == [[0, 0], [1, 1]]


def test_a_fork_has_a_child_and_buffers_of_its_own(crossing, script):
    process = script("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        store = mstore.Store("store")
        store.save({"w": np.zeros(1 << 20)}, "first").result()
        loaded = store.load("first", framework="numpy")["w"]
        store.save({"w": np.ones(1 << 20)}, "parent")
        if os.fork() == 0:
            loaded += 2
            store.save({"w": loaded}, "fork")
            sys.exit()
        assert os.wait()[1] == 0
        store.wait()
        print(loaded.max(), [float(store.load(ref, framework="numpy")["w"].mean()) for ref in ("parent", "fork")])
    """)
    assert finish(process) == (0, "0.0 [1.0, 2.0]\n", "")


def test_a_child_that_dies_fails_its_requests_and_is_replaced(crossing, server):
    with server.open() as store:
        store.save({"w": np.ones(3)}, "m:1").result()
        store.load_into({"w": np.zeros(3)}, "m")
        server.process.send_signal(signal.SIGSTOP)
        pending = store.save({"w": np.zeros(3)}, "m:2")
        os.kill(child_of(store), signal.SIGKILL)
        with pytest.raises(mstore.Error, match="status -9"):
            pending.result()
        server.process.send_signal(signal.SIGCONT)
        store.save({"w": np.full(3, 3.0)}, "m:3").result()
        live = {"w": np.zeros(3)}
        store.load_into(live, "m")
        assert live["w"].tolist() == [3, 3, 3]


def test_threads_share_a_store(crossing, anywhere):
    def work(i):
        for step in range(3):
            tensors, live = {"w": np.full(1000 * (i + 1), 10.0 * i + step)}, {"w": np.zeros(1000 * (i + 1))}
            anywhere.save(tensors, f"m{i}").result()
            anywhere.load_into(live, f"m{i}")
            assert np.array_equal(live["w"], tensors["w"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize("served, copies", [(False, 1), (True, 2)])
def test_buffers_are_reused(server, served, copies):
    def mapped():
        return {
            line.split()[4] for line in Path(f"/proc/{child_of(store)}/maps").read_text().splitlines() if "memfd:mstore" in line
        }

    with server.open() if served else mstore.Store("store") as store:
        seen = set()
        for i in range(5):
            store.save({"w": np.full(1 << 18, i)}, "m", files={"state.json": "1" * 1000 * i})
            seen |= mapped()
        assert len(seen) == copies
        store.wait()
        store.load("m", framework="numpy")
        until(lambda: mapped() == seen)


def test_long_work_shows_a_bar(server, capsys):
    data = np.random.default_rng(0).bytes(1 << 20)
    Path("file").write_bytes(data)
    with server.open(progress=True, bwlimit="2M") as store:
        store.add("file", "m")
    assert "moving" in capsys.readouterr().err


def test_a_wrong_program_is_named(monkeypatch):
    threads = threading.active_count()
    monkeypatch.setattr(_child, "PROTOCOL", 99)
    with pytest.raises(mstore.UsageError, match="protocol 99"):
        mstore.Store("store")
    for binary, message in [("/bin/false", "status 1"), ("absent", "cannot be run")]:
        monkeypatch.setenv("MSTORE_BINARY", binary)
        with pytest.raises(mstore.Error, match=message):
            mstore.Store("store")
    until(lambda: threading.active_count() <= threads)
