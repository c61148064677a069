import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from models import assert_same, new_model, step, zeros_like

import mstore

MATRICES = ["embed.weight", "layers.0.weight", "layers.1.weight"]


def damage_newest_pack(folder, older_packs):
    [pack] = set(Path(folder, "packs").iterdir()) - older_packs
    data = bytearray(pack.read_bytes())
    data[len(data) // 2] ^= 1
    pack.chmod(0o644)
    pack.write_bytes(data)


def test_load(crossing, anywhere):
    model = new_model(layers=8)
    anywhere.save(model, "m").result()
    loaded = anywhere.load("m", device="cpu")
    assert_same(loaded, model)
    loaded["embed.weight"] += 1
    assert_same(anywhere.load("m", names=["embed.weight"]), {"embed.weight": model["embed.weight"]})
    assert anywhere.load("m", names=[]) == {}
    with pytest.raises(mstore.NotFoundError, match="'absent'"):
        anywhere.load("m", names=["embed.weight", "absent"])
    anywhere.close()
    assert_same({"w": loaded["layers.7.weight"]}, {"w": model["layers.7.weight"]})


def test_load_reads_other_containers(store):
    model = new_model(width=64)
    Path("folder").mkdir()
    torch.save(model, "folder/a.pt")
    torch.save(zeros_like(model), "folder/b.pt")
    store.add("folder", "m")
    assert_same(store.load("m", weight_set="a"), model)
    with pytest.raises(mstore.UsageError, match="several weight sets"):
        store.load("m")


def test_sparse_steps_move_as_deltas_both_ways(crossing, server):
    # A change to exactly 1% of the values, at random, has an entropy of 0.57%, and the codec takes 0.60%.
    model = new_model(layers=0, width=2560)
    live = zeros_like(model)
    with server.open() as trainer, server.open() as host:
        trainer.save(model, "run:0").result()
        host.load_into(live, "run")
        for i in (1, 2):
            model = step(model, i)
            reads = server.paths_asked_for().count("/sync/v1/send")
            saved = trainer.save(model, f"run:{i}").result()
            assert server.paths_asked_for().count("/sync/v1/send") == reads > 0
            assert saved.sent_bytes <= 0.0063 * saved.logical_bytes
            assert 0 < host.load_into(live, "run").moved_bytes <= 0.0063 * saved.logical_bytes
            assert_same(live, model)


def test_bases_are_kept_by_model(server):
    models = {"a": new_model(1, width=256), "b": new_model(2, width=256)}
    for keep_bases, deltas in [(0, False), (2, True)]:
        with server.open(keep_bases=keep_bases) as store:
            for i in range(2):
                models = {name: step(model, keep_bases + i) for name, model in models.items()}
                results = [store.save(model, name).result() for name, model in models.items()]
            assert [r.sent_bytes < 0.05 * r.logical_bytes for r in results] == [deltas, deltas]


class Tied(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.norm = torch.nn.Embedding(300, 32), torch.nn.BatchNorm1d(32)
        self.head = torch.nn.Linear(32, 300, bias=False)
        self.head.weight = self.embed.weight


def test_load_into_a_module_is_in_place(store):
    trained, live = Tied(1), Tied(2)
    store.save(trained, "m:both")
    store.save({name: t for name, t in trained.state_dict().items() if name != "head.weight"}, "m:one").result()
    for ref in ("m:both", "m:one"):
        live = Tied(2)
        address = live.embed.weight.data_ptr()
        assert store.load_into(live, ref).restored == []
        assert_same(live.state_dict(), trained.state_dict())
        assert live.head.weight.data_ptr() == address and live.head.weight.requires_grad
    halved = Tied(3).half()
    store.load_into(halved, "m", keep_base=False)
    assert_same(halved.state_dict(), trained.half().state_dict())


def test_a_model_that_was_changed_meanwhile_is_noticed_and_put_right(crossing, anywhere):
    first = new_model(width=256)
    second, live = step(first, 1), zeros_like(first)
    anywhere.save(first, "m:1")
    anywhere.save(second, "m:2").result()
    anywhere.load_into(live, "m:1")
    live["layers.0.norm"][5] += 1
    live["embed.weight"][7] = 0
    applied = anywhere.load_into(live, "m:2")
    assert (applied.changed, applied.restored) == (MATRICES, ["layers.0.norm"])
    assert_same(live, second)
    again = anywhere.load_into(live, "m:2")
    assert again.changed == again.restored == []


def test_tensors_may_trade_places_and_change_size(crossing, anywhere):
    a, b, c = (np.random.default_rng(seed).random(600_000, "f4") for seed in range(3))
    versions = [(a, b, a), (b, a, c), (c, c, c), (a, b, c), (a[:5], np.tile(b, 2), c), (a, b, a)]
    updates = anywhere.follow("m")
    for tensors in versions:
        anywhere.save(dict(zip("xyz", tensors)), "m").result()
        got = dict(next(updates).tensors(changed_only=False, framework="numpy"))
        assert all(np.array_equal(got[name], want) for name, want in zip("xyz", tensors))


def test_a_model_that_does_not_fit_is_left_alone(store):
    model = new_model(width=64)
    store.save(model, "m").result()
    shared = torch.zeros(64, 64, dtype=torch.bfloat16)
    misfits = [
        {"layers.1.weight": torch.zeros(64, 65)},
        {"extra": torch.zeros(1)},
        {"layers.0.weight": shared, "layers.1.weight": shared},
        {"layers.1.weight": torch.zeros(64).expand(64, 64)},
    ]
    for misfit in misfits:
        live = zeros_like(model) | misfit
        with pytest.raises(mstore.UsageError):
            store.load_into(live, "m")
        assert_same(live, zeros_like(live))
    live = {"embed.weight": torch.zeros(64, 192, dtype=torch.bfloat16).T, "extra": torch.zeros(1)}
    store.load_into(live, "m", strict=False)
    assert_same(live, {"embed.weight": model["embed.weight"], "extra": torch.zeros(1)})


@pytest.mark.parametrize("served", [False, True])
def test_a_damaged_update_changes_no_weight(crossing, server, served):
    first = new_model()
    second, live = step(first, 1), zeros_like(first)
    with server.open() if served else mstore.Store(server.folder) as store:
        store.save(first, "m:1").result()
        store.load_into(live, "m:1")
        older_packs = set(Path(server.folder, "packs").iterdir())
        with mstore.Store(server.folder) as direct:
            direct.save(second, "m:2")
        damage_newest_pack(server.folder, older_packs)
        for load in (lambda: store.load_into(live, "m:2"), lambda: store.load("m:2")):
            with pytest.raises(mstore.CorruptError):
                load()
        assert_same(live, first)
        assert store.load_into(live, "m:1").restored == []
        assert_same(live, first)


def test_follow(crossing, anywhere):
    models = [new_model(width=256)]
    for i in range(1, 4):
        models.append(step(models[-1], i))
    live, updates = zeros_like(models[0]), anywhere.follow("run")
    threading.Timer(0.1, anywhere.save, (models[0], "run:0")).start()
    first = next(updates)
    first.apply(live)
    assert_same(live, models[0])
    anywhere.save(models[1], "run:1")
    anywhere.save(models[2], "run:2").result()
    update = next(updates)
    assert "2" in update.version.info.tags
    pairs = list(update.tensors())
    assert_same(dict(pairs), {name: models[2][name] for name in MATRICES})
    assert_same(live, models[0])
    with pytest.raises(mstore.UsageError, match="replaced"):
        first.apply(live)
    anywhere.save(models[0], "run").result()
    assert next(updates).root == first.root
    assert_same(dict(pairs), {name: models[2][name] for name in MATRICES})
    threading.Timer(0.1, anywhere.close).start()
    assert list(updates) == []


def test_an_update_that_is_passed_over_loses_nothing(store):
    updates = store.follow("m")
    changed = []
    for a, b, taken in [(0, 0, 2), (1, 0, 0), (1, 1, 1), (0, 0, 2), (0, 2, 2)]:
        store.save({"a": np.array(a), "b": np.array(b)}, "m").result()
        update = next(updates)
        changed.append("".join(update.changed))
        pairs = update.tensors()
        for _ in range(taken + (taken == 2)):
            next(pairs, None)
    assert changed == ["ab", "a", "ab", "a", "b"]


def test_follow_ends_after_its_timeout(anywhere):
    assert list(anywhere.follow("absent", timeout=0.1)) == []
    assert anywhere.ls() == []


def test_follow_outlasts_a_restart_of_the_server(server):
    with server.open() as host, mstore.Store(server.folder) as trainer:
        updates = host.follow("m")
        trainer.save({"w": np.zeros(3)}, "m").result()
        next(updates)
        server.stop()
        root = trainer.save({"w": np.ones(3)}, "m").result().root
        restart = threading.Timer(0.3, server.start)
        restart.start()
        assert next(updates).root == root
        restart.join()
