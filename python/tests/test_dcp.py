"""torch.distributed.checkpoint, on real ranks."""

import contextlib
import os
import pickle
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import models
import pytest
import ranks
import seaweed
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor

import mstore
from mstore import _archive

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with seaweed.bucket(tmp_path_factory.mktemp("seaweed")) as variables:
        yield variables


@pytest.fixture(params=["folder", "server", "s3"])
def place(request, tmp_path, monkeypatch):
    """A store, which is opened anew wherever it is unpickled, and the location at which gc reaches its files."""
    if request.param == "server":
        server = request.getfixturevalue("server")
        store, files = server.open(), server.folder
    elif request.param == "s3":
        for name, value in request.getfixturevalue("bucket").items():
            monkeypatch.setenv(name, value)
        store = mstore.Store(files := f"s3://models/{tmp_path.name}")
    else:
        store = mstore.Store(files := tmp_path / "store")
    with store:
        yield SimpleNamespace(store=store, files=files, kind=request.param)


def weights(step, width=1024):
    model = models.new_model(width=width)
    for seed in range(step):
        model = models.step(model, seed)
    return model


def sharded(tensors):
    """The first layer is cut by columns, the other matrices by rows, and the rest is on every rank."""
    mesh = DeviceMesh("cpu", list(range(dist.get_world_size())))
    cuts = {name: Shard(int(name == "layers.0.weight")) if t.ndim > 1 else Replicate() for name, t in tensors.items()}
    return {name: distribute_tensor(t, mesh, [cuts[name]], src_data_rank=None) for name, t in tensors.items()}


def load_whole(reader, like):
    state = {"model": models.zeros_like(like), "step": -1}
    dcp.load(state, storage_reader=reader)
    return state


def assert_holds(reader, step, width=1024):
    want = weights(step, width)
    state = load_whole(reader, want)
    models.assert_same(state["model"], want)
    assert state["step"] == step


def save_steps(store, steps, **options):
    saved = []
    for step in steps:
        state = {"model": sharded(weights(step)), "step": step}
        writer = mstore.dcp.Writer(store, f"run:step-{step}", labels={"loss": step})
        future = dcp.async_save(state, storage_writer=writer, **options)
        for tensor in state["model"].values():
            tensor.to_local().zero_()  # training goes on
        future.result()
        saved.append(writer.saved)
    return saved


def count_reads(reader):
    sizes, read = [], reader.version.read

    def counted(*args):
        sizes.append(len(data := read(*args)))
        return data

    reader.version.read = counted
    return sizes


def load_step(store, step):
    state = {"model": sharded(models.zeros_like(weights(step))), "step": -1}
    dcp.load(state, storage_reader=mstore.dcp.Reader(store, f"run:step-{step}"))
    models.assert_same({name: t.full_tensor() for name, t in state["model"].items()}, weights(step))
    assert state["step"] == step


def test_four_ranks_save_and_three_load(place, cli, tmp_path):
    saved = ranks.succeed(4, save_steps, place.store, [0, 1, 2])
    assert [path.name for path in tmp_path.rglob("*.distcp")] == []
    assert [(v.tags[-1], v.root, v.labels) for v in reversed(place.store.ls("run"))] == [
        (f"step-{step}", saved[0][step].root, {"loss": str(step)}) for step in range(3)
    ]
    size = sum(tensor.nbytes for tensor in weights(0).values())
    for step in (1, 2):
        sent = sum(of_rank[step].sent_bytes or 0 for of_rank in saved)
        assert sent < (0.07 if place.kind == "s3" else 0.015) * size  # with a bucket, each rank's requests add some 80 kB
    usage = cli("--store", place.files, "du")
    assert usage["delta_stored_bytes"] < 2 * 0.01 * size and usage["new_bytes"] < 1.01 * size
    ranks.succeed(3, load_step, place.store, 1)

    place.store.checkout("run:step-2", "out")
    assert sorted(path.name for path in Path("out").glob("*.*") if not path.name.startswith(".mstore")) == [
        ".metadata",
        *(f"__{rank}_0.distcp" for rank in range(4)),
    ]
    assert_holds(dcp.FileSystemReader("out"), 2)
    assert place.store.add("out", "again").root == saved[0][2].root


def save_with_cached_plans(store):
    return save_steps(store, [0, 1, 2], planner=dcp.DefaultSavePlanner(enable_plan_caching=True))


def test_a_planner_that_caches_plans_gets_a_new_group_for_each_save(store):
    ranks.succeed(2, save_with_cached_plans, store)
    for step in range(3):
        assert_holds(mstore.dcp.Reader(store, f"run:step-{step}"), step)


def test_a_writer_can_be_pickled(store):
    writer = pickle.loads(pickle.dumps(mstore.dcp.Writer(store, "run:v1")))
    dcp.save({"model": weights(0, 64), "step": 0}, storage_writer=writer)
    assert_holds(mstore.dcp.Reader(store, "run:v1"), 0, 64)


def die_in_save(store, call, moment, delay):
    """Kills this rank and its child before, during or after a call of save_files: 0 is for its file, and 1 for .metadata."""
    save_files, calls = store.save_files, []

    def die():
        os.kill(store._connection.child()._process.pid, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    def dying(*args, **options):
        calls.append(None)
        if len(calls) <= call:
            return save_files(*args, **options)
        if moment != "before":
            pending = save_files(*args, **options)
            time.sleep(delay) if moment == "during" else pending.result()
        die()

    store.save_files = dying


def rerun_then_die(store, step, kill):
    """Saves the step at which the last run was killed, and is killed at the next."""
    for saving in (step - 1, step) if kill else (step - 1,):
        if saving == step and kill[0] == dist.get_rank():
            die_in_save(store, *kill[1:])
        state = {"model": sharded(weights(saving, 256)), "step": saving}
        dcp.save(state, storage_writer=mstore.dcp.Writer(store, f"run:step-{saving}"))
        dist.barrier()


@contextlib.contextmanager
def collecting(cli, files):
    """Runs gc again and again."""
    stop = threading.Event()

    def loop():
        while not stop.wait(0.1):
            cli("--store", files, "gc")

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(loop)
        try:
            yield
        finally:
            stop.set()
        running.result()


def test_a_killed_rank_leaves_the_version_whole_or_absent(place, cli):
    draw = random.Random(place.kind)
    kills = [(draw.randrange(4), 0, moment, draw.uniform(0, 0.03)) for moment in ("before", "during", "after")]
    kills += [(0, 1, moment, draw.uniform(0, 0.03)) for moment in ("before", "during", "after")]
    place.store.save_files({"a.txt": "so that gc finds a store"}, "other").result()
    with collecting(cli, place.files):
        for step, kill in enumerate(kills, 1):
            results = ranks.run(4, rerun_then_die, place.store, step, kill)
            assert results[kill[0]] == -signal.SIGKILL, (kill, results)
            assert_holds(mstore.dcp.Reader(place.store, f"run:step-{step - 1}"), step - 1, 256)
            if any(f"step-{step}" in version.tags for version in place.store.ls("run")):
                assert kill[1:3] in [(1, "during"), (1, "after")]
                assert_holds(mstore.dcp.Reader(place.store, f"run:step-{step}"), step, 256)
            else:
                assert kill[1:3] != (1, "after")
        ranks.succeed(4, rerun_then_die, place.store, len(kills) + 1, None)
    cli("--store", place.files, "gc")
    cli("--store", place.files, "verify")
    assert len(place.store.ls("run")) == len(kills) + 1


def load_rows(store, ref):
    state = sharded({"rows": torch.zeros(6144, 512), "transposed": torch.zeros(1536, 512)})
    reader = mstore.dcp.Reader(store, ref)
    sizes = count_reads(reader)
    dcp.load({"rows": state["rows"]}, storage_reader=reader)
    size = sum(sizes)
    dcp.load({"transposed": state["transposed"]}, storage_reader=reader)
    models.assert_same({name: t.full_tensor() for name, t in state.items()}, large_tensors())
    return [size, state["rows"].to_local().nbytes]


def large_tensors():
    return {"rows": torch.arange(6144 * 512.0).view(6144, 512), "transposed": torch.arange(1536 * 512.0).view(512, 1536).T}


@pytest.mark.parametrize("written_by", ["mstore", "torch"])
def test_a_rank_reads_only_its_rows(store, written_by):
    if written_by == "mstore":
        dcp.save(large_tensors(), storage_writer=mstore.dcp.Writer(store, "m"))
    else:
        dcp.save(large_tensors(), checkpoint_id="folder")
        store.add("folder", "m")
    for read, needed in ranks.succeed(3, load_rows, store, "m"):
        assert needed < read < needed + 10_000


def odd_tensors():
    base = torch.arange(600.0).view(20, 30)
    return {
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 4),
        "whole": base,
        "tied": base,
        "slice": base[3:9, 4:20:2],
        "expanded": base[0].expand(4, 30),
        "conjugate": torch.complex(base, base).conj(),
        "wide complex": torch.complex(base, base).to(torch.complex128),
        "bool": base > 7,
        "fp8": base.to(torch.float8_e5m2),
        "parameter": torch.nn.Parameter(base + 1),
    }


def test_odd_tensors_load_with_both_readers(store):
    dcp.save(odd_tensors(), storage_writer=mstore.dcp.Writer(store, "m"))
    store.checkout("m", "out")
    for reader in (mstore.dcp.Reader(store, "m"), dcp.FileSystemReader("out")):
        state = {name: torch.zeros(t.shape, dtype=t.dtype) for name, t in odd_tensors().items()}
        dcp.load(state, storage_reader=reader)
        models.assert_same(state, odd_tensors())


def test_the_file_is_the_one_that_torch_writes(store):
    state = {"a": torch.arange(100_000.0), "b": torch.ones(3, 5, dtype=torch.bfloat16)}
    dcp.save(state, storage_writer=mstore.dcp.Writer(store, "m"))
    dcp.save(state, checkpoint_id="folder")
    assert store.version("m").read("__0_0.distcp") == Path("folder/__0_0.distcp").read_bytes()


def test_an_archive_holds_no_copy_of_its_tensors():
    tensor = torch.arange(100_000.0)
    for contents in (_archive.of_tensor(tensor), _archive.of_value({"state": [tensor]})):
        assert [content.data_ptr() for content in contents if torch.is_tensor(content)] == [tensor.data_ptr()]


def test_mistakes_are_refused(store):
    dcp.save({"a": torch.ones(2)}, storage_writer=mstore.dcp.Writer(store, "m:v1"))
    with pytest.raises(dcp.CheckpointException, match="ConflictError"):
        dcp.save({"a": torch.zeros(2)}, storage_writer=mstore.dcp.Writer(store, "m:v1"))
    dcp.save({"a": torch.zeros(2)}, storage_writer=mstore.dcp.Writer(store, "m:v1", force=True))
    assert len(store.ls("m")) == 2
    with pytest.raises(mstore.UsageError, match="use_collectives"):
        dcp.save({"a": torch.ones(2)}, storage_writer=mstore.dcp.Writer(store, "m:v2"), use_collectives=False)
    with pytest.raises(mstore.NotFoundError):
        mstore.dcp.Reader(store, "m:v2")
    store.save({"a": torch.ones(2)}, "plain").result()
    with pytest.raises(mstore.UsageError, match="no distributed checkpoint"):
        mstore.dcp.Reader(store, "plain")


def load_own_version(store):
    dcp.load({"a": torch.ones(2)}, storage_reader=mstore.dcp.Reader(store, f"m:v{dist.get_rank()}"))


def test_ranks_that_opened_different_versions_load_nothing(store):
    for i in range(2):
        dcp.save({"a": torch.full([2], i * 1.0)}, storage_writer=mstore.dcp.Writer(store, f"m:v{i}"))
    assert ["different versions" in str(result) for result in ranks.run(2, load_own_version, store)] == [True, True]
