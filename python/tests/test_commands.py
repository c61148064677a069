import hashlib
import os
import pickle
from pathlib import Path

import pytest
import safetensors.torch
from models import assert_same, new_model, step

import mstore


@pytest.fixture
def folders():
    model = new_model(width=256)
    for name, tensors in {"v1": model, "v2": step(model, 1)}.items():
        os.mkdir(name)
        safetensors.torch.save_file(tensors, f"{name}/model.safetensors")
        Path(name, "config.json").write_text("{}")


def test_add_ls_diff_and_checkout(anywhere, folders, cli):
    store = anywhere
    assert store.ls() == []
    first, second = store.add("v1", "m:v1", labels={"a": 1}), store.add(Path("v2"), "m:v2", message="next", base="m:v1")
    assert first.root == cli("add", "v1", "m", "--store", "reference")["root"]
    assert second.delta_bytes > 0.9 * second.logical_bytes
    [model] = store.ls()
    assert (model.name, model.version_count, model.latest) == ("m", 2, second.root)
    newest, oldest = store.ls("m")
    assert (set(newest.tags), newest.message, oldest.labels) == ({"v2", "latest"}, "next", {"a": "1"})
    assert oldest.created <= newest.created
    diff = store.diff("m:v1", "m:v2")
    assert (diff.changed_files, diff.unchanged_tensors) == (["model.safetensors"], ["layers.0.norm", "layers.1.norm"])
    assert store.diff("m:v1", "./v1").identical and not diff.identical
    assert store.checkout("m:v1", "out", exclude="*.json").root == first.root
    assert os.listdir("out") == ["model.safetensors"]
    assert Path("out/model.safetensors").read_bytes() == Path("v1/model.safetensors").read_bytes()


def test_files_are_listed_and_read_in_ranges(anywhere):
    model = new_model()
    model["tied"] = model["layers.0.weight"].clone()
    data = safetensors.torch.save(model)
    anywhere.save_files({"sub/model.safetensors": data, "empty": b"", "long": data * 2}, "m").result()
    version = anywhere.version("m")
    anywhere.save_files({"other": b"x"}, "m").result()
    path = "sub/model.safetensors"
    assert version.files[path] == mstore.FileInfo(path, len(data), hashlib.sha256(data).hexdigest())
    assert version.weight_sets["sub/model"]["tied"].shape == (1024, 1024)
    for offset, size in [(0, 8), (100, 3 << 20), (len(data) - 5, 100), (len(data) + 1, 1), (7, 0), (5 << 20, len(data))]:
        same = version.read(path, offset, size) == data[offset : offset + size]
        assert same, (offset, size)
    assert hashlib.sha256(version.read("long")).hexdigest() == version.files["long"].sha256
    assert version.read("empty") == b""
    with version.open(path, buffer_size=64) as file:
        file.seek(-100, os.SEEK_END)
        assert (file.read(10), file.tell(), file.read()) == (data[-100:-90], len(data) - 90, data[-90:])
    with pytest.raises(mstore.NotFoundError):
        version.read("other")


def test_push_and_pull(store, server, folders):
    roots = [store.add(name, f"m:{name}").root for name in ("v1", "v2")]
    with server.open() as remote, mstore.Store("second") as second:
        assert store.push(remote, "m:v1", dry_run=True).root == roots[0] and remote.ls() == []
        store.push(remote, "m:v1")
        pushed = store.push(remote, "m:v2")
        assert pushed.incremental_sync_bytes < 0.05 * pushed.full_sync_bytes
        assert second.pull(remote, "m:v2").root == roots[1]
        assert second.pull("./store", "m:v1").root == roots[0]
        assert_same(second.load("m:v2"), safetensors.torch.load_file("v2/model.safetensors"))
        with pytest.raises(mstore.UsageError):
            remote.push("./store", "m:v1")


def test_errors_have_kinds(store, server, folders):
    store.add("v1", "m:v1")
    Path("v2/cut.safetensors").write_bytes(Path("v1/model.safetensors").read_bytes()[:-1])
    calls = {
        mstore.UsageError: lambda: store.load("not a ref"),
        mstore.NotFoundError: lambda: store.load("m:v9"),
        mstore.NoSuchPathError: lambda: store.add("absent", "m"),
        mstore.ConflictError: lambda: store.add("v1", "m:v1", exclude="*.json"),
        mstore.CorruptError: lambda: store.add("v2", "m"),
        mstore.DeniedError: lambda: mstore.Store(server.url).ls(),
    }
    for kind, call in calls.items():
        with pytest.raises(kind) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), str(copy)) == (kind, str(caught.value))
    with pytest.raises(mstore.UsageError):
        mstore.Store("ftp://127.0.0.1/x")


def test_locations(tmp_path, monkeypatch, server, cli):
    cli("remote", "add", "team", server.url, "--token-file", server.token_file)
    monkeypatch.setenv("MSTORE_DIR", "by-variable")
    stores = {
        "by-variable": mstore.Store(),
        "plain": mstore.Store("plain"),
        "home/m": mstore.Store("~/m"),
        "served": mstore.Store("team"),
    }
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    for folder, store in stores.items():
        with store, pickle.loads(pickle.dumps(store)) as copy:
            copy.save_files({"a": b"a"}, "m")
        assert [model["name"] for model in cli("ls", "--store", tmp_path / folder)["models"]] == ["m"]
