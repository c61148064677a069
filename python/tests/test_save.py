import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from models import assert_same, new_model, step

import mstore

TORCH_DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"""


def every_dtype():
    generator = torch.Generator().manual_seed(1)
    tensors = {}
    for name in TORCH_DTYPES.split():
        noise = torch.randint(2 if name == "bool" else 256, (3, 24), dtype=torch.uint8, generator=generator)
        tensors[name] = noise.view(getattr(torch, name))
    odd = {
        "l.10": torch.ones(3),
        "l.2": torch.tensor(2.5),
        "empty": torch.ones(0, 4),
        'é<"\\\n\x7f😀': torch.ones(1),
        "": torch.ones(2),
    }
    return tensors | odd


@pytest.fixture
def root_of_folder(cli):
    def add(files, metadata=None, save_file=safetensors.torch.save_file):
        for path, content in files.items():
            path = Path("folder", path)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                save_file(content, path, metadata)
        return cli("add", "folder", "m", "--store", "reference")["root"]

    return add


@pytest.mark.parametrize("metadata", [None, {}, {"format": "pt"}])
def test_every_dtype_gives_the_root_of_save_file_and_add(crossing, store, root_of_folder, metadata):
    tensors = every_dtype()
    saved = store.save(tensors, "m:v1", metadata=metadata).result()
    assert saved.root == root_of_folder({"model.safetensors": tensors}, metadata)
    assert_same(store.load("m:v1"), tensors)


def test_numpy_arrays_give_that_root_too(store, root_of_folder):
    grid = np.arange(24).reshape(4, 6)
    arrays = {name: grid.astype(name) for name in ["bool", "int8", "uint16", "float16", "complex64", "int64"]}
    arrays |= {"bf16": grid.astype(ml_dtypes.bfloat16), "scalar": np.array(1.5), "empty": np.ones((2, 0))}
    given = arrays | {"big": grid.astype(">f4"), "transposed": grid.T, "number": np.float32(3)}
    plain = arrays | {"big": grid.astype("<f4"), "transposed": grid.T.copy(), "number": np.array(3, "f4")}
    assert store.save(given, "m").result().root == root_of_folder({"model.safetensors": plain}, None, safetensors.numpy.save_file)
    loaded = store.load("m", framework="numpy")
    assert {name: (a.dtype, a.shape, a.tobytes()) for name, a in loaded.items()} == {
        name: (a.dtype, a.shape, a.tobytes()) for name, a in plain.items()
    }


def test_dtypes_that_no_framework_has_are_raw_tensors(store):
    raw = {"a": mstore.RawTensor("F6_E2M3", (2, 4), b"abcdef"), "b": mstore.RawTensor("F6_E3M2", (4,), b"xyz")}
    store.save(raw, "m").result()
    assert store.load("m") == raw
    written = safetensors.deserialize(store.version("m").read("model.safetensors"))
    assert {name: (t["dtype"], bytes(t["data"])) for name, t in written} == {n: (t.dtype, t.data) for n, t in raw.items()}


def test_tied_and_strided_tensors_are_saved_as_their_copies_would_be(crossing, store, root_of_folder):
    weight = torch.nn.Parameter(torch.randn(64, 48))
    complex_ = torch.randn(5, dtype=torch.complex64)
    tensors = {
        "embed": weight, "head": weight.detach(), "transposed": weight.T, "rows": weight[3:9], "columns": weight[:, ::5],
        "expanded": weight[0].expand(7, 48), "complex": complex_, "conjugate": complex_.conj(), "flags": (weight > 0).T,
    }  # fmt: skip
    copies = {name: t.detach().resolve_conj().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    assert store.save(tensors, "m").result().root == root_of_folder({"model.safetensors": copies})


def test_other_files_go_along(crossing, store, root_of_folder):
    model = new_model()
    files = {"config.json": json.dumps({"é": 1}).encode(), "empty": b"", "vae/model.safetensors": new_model(1, width=64)}
    saved = store.save(model, "m", files=files, message="first", labels={"loss": torch.tensor(0.25), "step": 3}).result()
    assert saved.root == root_of_folder({"model.safetensors": model, **files})
    [info] = store.ls("m")
    assert (info.message, info.labels) == ("first", {"loss": "0.25", "step": "3"})
    assert_same(store.load("m"), model)
    assert_same(store.load("m", weight_set="vae/model"), files["vae/model.safetensors"])


def test_a_file_can_be_joined_from_bytes_and_tensors(store):
    store.save_files(
        {"a.bin": [b"head", torch.arange(3, dtype=torch.uint8), memoryview(b"t-a-i-l")[::2]], "b": "é"}, "m"
    ).result()
    version = store.version("m")
    assert (version.read("a.bin"), version.read("b")) == (b"head\0\1\2tail", "é".encode())


@pytest.mark.parametrize("max_pending", [1, 3])
def test_saves_are_snapshots_and_keep_their_order(crossing, max_pending):
    weights = torch.zeros(1 << 20)
    with mstore.Store("store", max_pending=max_pending) as store:
        pending = []
        for i in range(6):
            pending.append(store.save({"w": weights}, f"run:step-{i}"))
            weights += 1
            assert store.ls() or i < max_pending
            assert i < max_pending or len(store.ls("run")) > i - max_pending
        store.wait()
        assert [v.root for v in store.ls("run")] == [p.result(0).root for p in reversed(pending)]
        assert [store.load(f"run:step-{i}")["w"].unique().tolist() for i in range(6)] == [[i] for i in range(6)]


def test_a_step_is_stored_as_a_delta(store):
    model = new_model()
    store.save(model, "run:0")
    saved = store.save(step(model, 1), "run:1").result()
    assert saved.stored_bytes < 0.007 * saved.logical_bytes


def test_a_failure_is_raised_once_by_the_result_or_else_by_the_next_call(store):
    one, two = {"w": torch.ones(1)}, {"w": torch.zeros(1)}
    store.save(one, "m:v1")
    with pytest.raises(mstore.ConflictError, match="m:v1"):
        store.save(two, "m:v1").result()
    for notice in (lambda: store.save(one, "other"), store.wait, store.close):
        store.save(two, "m:v1")
        with pytest.raises(mstore.ConflictError, match="the save of m:v1 failed"):
            notice()
    assert [model.name for model in mstore.Store("store").ls()] == ["m"]


@pytest.mark.parametrize(
    "value",
    [3, torch.ones(2, device="meta"), torch.eye(2).to_sparse(), torch.ones(2, dtype=torch.complex128), np.array(["a"]),
     mstore.RawTensor("F32", (2,), b"abc"), mstore.RawTensor("Q9", (1,), b"a")],
    ids=range(7),
)  # fmt: skip
def test_what_is_no_plain_tensor_is_refused_at_once(store, value):
    with pytest.raises(mstore.UsageError, match="'bad'"):
        store.save({"good": torch.ones(2), "bad": value}, "m")


@pytest.mark.parametrize("paths", [["../x"], ["/x"], ["a//b"], [""], ["a", "a/b"], [".git/config"]])
def test_paths_that_no_folder_could_hold_are_refused(store, paths):
    with pytest.raises(mstore.UsageError):
        store.save_files(dict.fromkeys(paths, b"x"), "m").result()
    assert store.ls() == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_tensors(store):
    model = new_model()
    on_gpu = {name: tensor.cuda() for name, tensor in model.items()}
    first = store.save(on_gpu | {"strided": on_gpu["embed.weight"].T}, "m:strided")
    for tensor in on_gpu.values():
        tensor.zero_()
    first.result()
    assert_same(store.load("m:strided"), model | {"strided": model["embed.weight"].T})
    store.save(model, "m:plain").result()
    store.load_into(on_gpu, "m:plain")
    assert_same(on_gpu, model)
    assert all(tensor.is_cuda for tensor in store.load("m:plain", device="cuda").values())
