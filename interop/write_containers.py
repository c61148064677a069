"""Write model files with the real safetensors, torch and gguf packages.

    write_containers.py write DIR   one folder per case, and DIR/expected.json
    write_containers.py judge DIR   print the reference reader's view of each file

Expectations come from the values in memory, never from parsing the files.
"""

import hashlib
import json
import sys
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import gguf
import numpy as np
import safetensors.torch
import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import (
    FileSystemWriter,
    SerializationFormat,
)
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex
from torch.distributed.checkpoint.planner import (
    SavePlan,
    TensorWriteData,
    WriteItem,
    WriteItemType,
)
from torch.distributed.checkpoint.state_dict_saver import save as save_distributed


class Tensor(TypedDict):
    dtype: str
    shape: list[int]
    sha256: str


Tensors = dict[str, Tensor]
Sets = dict[str, Tensors]


def entry(dtype: str, shape: list[int], data: bytes) -> Tensor:
    return {"dtype": dtype, "shape": shape, "sha256": hashlib.sha256(data).hexdigest()}


def describe(tensors: Mapping[str, torch.Tensor]) -> Tensors:
    """Return what safetensors itself records for these tensors."""
    copies = {
        name: t.detach().clone(memory_format=torch.contiguous_format)
        for name, t in tensors.items()
    }
    return read_safetensors(safetensors.torch.save(copies))


def read_safetensors(content: bytes) -> Tensors:
    deserialize: Callable[[bytes], list[tuple[str, Any]]] = safetensors.deserialize
    return {
        name: entry(t["dtype"], t["shape"], bytes(t["data"]))
        for name, t in deserialize(content)
    }


def every_dtype() -> dict[str, torch.Tensor]:
    names = (
        "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint64 uint32 uint16 "
        "uint8 complex64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz "
        "float8_e8m0fnu float4_e2m1fn_x2"
    )
    tensors = {
        name: torch.randint(256, (3, 16), dtype=torch.uint8).view(getattr(torch, name))
        for name in names.split()
    }
    return tensors | {
        "bool": torch.rand(5) > 0.5,
        "scalar": torch.tensor(1.5),
        "empty": torch.zeros(2, 0),
        "größe.0": torch.randn(2, 1, 3),
    }


def network() -> torch.nn.Module:
    embed, head = torch.nn.Embedding(10, 4), torch.nn.Linear(4, 10)
    head.weight = embed.weight
    return torch.nn.Sequential(embed, torch.nn.BatchNorm1d(4), head)


def same_state_everywhere(out: Path) -> Sets:
    state = every_dtype()
    safetensors.torch.save_file(state, out / "model.safetensors", {"format": "pt"})
    for protocol in (1, 2, 4, 5):
        torch.save(state, out / f"zip{protocol}.pt", pickle_protocol=protocol)
    for protocol in (2, 4):
        torch.save(
            state,
            out / f"legacy{protocol}.pt",
            pickle_protocol=protocol,
            _use_new_zipfile_serialization=False,
        )
    torch.serialization.set_crc32_options(False)
    torch.save(state, out / "nocrc.dat")
    torch.serialization.set_crc32_options(True)
    return {path.stem: describe(state) for path in out.iterdir()}


def shards(out: Path) -> Sets:
    state = {f"layers.{i}.weight": torch.randn(4, 4) for i in range(3)}
    weight_map = {name: f"part{i}.safetensors" for i, name in enumerate(state)}
    for i, (name, tensor) in enumerate(state.items()):
        safetensors.torch.save_file({name: tensor}, out / weight_map[name])
        torch.save({name: tensor}, out / f"pytorch_model-{i + 1:05}-of-00003.bin")
    index = json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2)
    (out / "model.safetensors.index.json").write_text(
        index, encoding="utf-8-sig", newline="\r\n"
    )
    return {"model": describe(state), "pytorch_model": describe(state)}


def modules(out: Path) -> Sets:
    model = network()
    torch.save(model.state_dict(), out / "state.pt")
    torch.save(model.state_dict(keep_vars=True), out / "parameters.pt")
    torch.save(model, out / "module.pt")
    torch.save(model, out / "legacy.pt", _use_new_zipfile_serialization=False)
    return {path.stem: describe(model.state_dict()) for path in out.iterdir()}


def training_state(out: Path) -> Sets:
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(8)).sum().backward()
    optimizer.step()
    state = optimizer.state_dict()
    torch.save(state, out / "optimizer.pt")
    tagged = torch.randn(3)
    tagged.__dict__["tag"] = "a tensor with attributes"
    extras = {"numpy": np.arange(40000), "set": {1}, "size": torch.Size([2])}
    torch.save({"list": [extras, tagged], "big": 2**70}, out / "extras.pt")
    torch.save(tagged, out / "bare.pt")
    torch.save({"lr": 0.1}, out / "training_args.bin")
    moments = {
        f"state.{i}.{name}": tensor
        for i, fields in state["state"].items()
        for name, tensor in fields.items()
    }
    return {
        "optimizer": describe(moments),
        "extras": describe({"list.1": tagged}),
        "bare": describe({"tensor": tagged}),
    }


def views(out: Path) -> Sets:
    flat, square, shared = torch.randn(20), torch.randn(3, 3), torch.randn(8)
    complex_ = torch.randn(2, dtype=torch.complex64)
    regular = {
        "a": flat[:6].view(2, 3),
        "b": flat[8:],
        "ids": torch.arange(5).expand(1, -1),
    }
    irregular = {"t": square.T, "x": shared[:5], "y": shared[3:], "c": complex_.conj()}
    torch.save(regular | irregular, out / "views.pt")
    storages = {"t": square.flatten(), "x": shared, "y": shared, "c": complex_}
    flattened = {f"{name}#storage": t for name, t in storages.items()}
    return {"views": describe(regular | flattened)}


def rezipped(out: Path) -> Sets:
    state = {"a": torch.randn(4), "b": torch.randn(5)}
    torch.save(state, out / "original.pt")
    rules: dict[str, Callable[[str], bool]] = {
        "stored": lambda _: False,
        "partly": lambda name: name.endswith("data/0"),
        "deflated": lambda _: True,
    }
    with zipfile.ZipFile(out / "original.pt") as source:
        for stem, deflate in rules.items():
            with zipfile.ZipFile(out / f"{stem}.pt", "w") as target:
                for name in reversed(source.namelist()):
                    item = zipfile.ZipInfo(name)
                    if deflate(name):
                        item.compress_type = zipfile.ZIP_DEFLATED
                    with target.open(item, "w", force_zip64=True) as stream:
                        stream.write(source.read(name))
    whole = describe(state)
    return {"original": whole, "stored": whole, "partly": {"b": whole["b"]}}


class Halves(DefaultSavePlanner):
    """Saves the tensor "w" in two pieces, as two ranks would."""

    def create_local_plan(self) -> SavePlan:
        whole = super().create_local_plan().items[0].tensor_data
        assert whole is not None
        pieces = [
            ChunkStorageMetadata(torch.Size([row, 0]), torch.Size([2, 3]))
            for row in (0, 2)
        ]
        return SavePlan(
            [
                WriteItem(
                    MetadataIndex("w", piece.offsets),
                    WriteItemType.SHARD,
                    tensor_data=TensorWriteData(piece, whole.properties, whole.size),
                )
                for piece in pieces
            ],
            planner_data=self.mappings,
        )

    def resolve_data(self, write_item: WriteItem) -> torch.Tensor:
        assert write_item.index.offset is not None
        row = write_item.index.offset[0]
        piece: torch.Tensor = self.state_dict["w"][row : row + 2].clone()
        return piece


def distributed(out: Path) -> Sets:
    model = {"w": torch.randn(200, 200), "b": torch.randn(3).bfloat16()}
    state = {"model": model, "step": 7}
    save_distributed(
        state, storage_writer=FileSystemWriter(out / "two", thread_count=2)
    )
    payloads = FileSystemWriter(
        out / "payloads", serialization_format=SerializationFormat.SAFETENSORS
    )
    save_distributed(state, storage_writer=payloads)
    w = torch.randn(4, 3)
    save_distributed({"w": w}, checkpoint_id=out / "halves", planner=Halves())
    save_distributed({"w": w}, checkpoint_id=out / "unnamed", planner=Halves())
    (out / "unnamed" / ".metadata").unlink()
    named = describe({f"model.{name}": t for name, t in model.items()})
    return {
        "two": named,
        "payloads": named,
        "halves": describe({"w@0,0": w[:2], "w@2,0": w[2:]}),
        "unnamed": describe({"__0_0.0": w[:2], "__0_0.1": w[2:]}),
    }


def finish_gguf(writer: gguf.GGUFWriter) -> None:
    writer.add_token_list(["a", "bc", "é"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_files(out: Path) -> Sets:
    random = np.random.default_rng(0)
    writers = {
        "plain": gguf.GGUFWriter(out / "plain.gguf", "llama"),
        "aligned": gguf.GGUFWriter(out / "aligned.gguf", "llama"),
        "split": gguf.GGUFWriter(out / "split.gguf", "llama", split_max_tensors=10),
    }
    writers["aligned"].add_custom_alignment(4096)
    tensors: Tensors = {}
    for kind, (elements, size) in gguf.GGML_QUANT_SIZES.items():
        if kind.name == "Q8_1":  # Python says 40 bytes a block; ggml's C struct has 36
            continue
        data = random.integers(256, size=(3, 2 * size), dtype=np.uint8)
        name = f"blk.{kind.value}.weight"
        tensors[name] = entry(kind.name, [3, 2 * elements], data.tobytes())
        for writer in writers.values():
            writer.add_tensor(name, data, raw_dtype=kind)
    values = random.random((2, 3), dtype=np.float32)
    swapped = entry("F32_BE", [2, 3], values.astype(">f4").tobytes())
    big = gguf.GGUFWriter(out / "big.gguf", "llama", endianess=gguf.GGUFEndian.BIG)
    big.add_tensor("w", values)
    for writer in [*writers.values(), big]:
        finish_gguf(writer)
    return dict.fromkeys(writers, tensors) | {"big": {"w": swapped}}


def write(root: Path) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    expected: dict[str, Sets] = {}
    for case in (
        same_state_everywhere,
        shards,
        modules,
        training_state,
        views,
        rezipped,
        distributed,
        gguf_files,
    ):
        out = root / case.__name__
        out.mkdir()
        expected[case.__name__] = case(out)
    (root / "expected.json").write_text(json.dumps(expected))


def judge(root: Path) -> None:
    verdicts: dict[str, Tensors | None] = {}
    for path in root.iterdir():
        try:
            verdicts[path.name] = read_safetensors(path.read_bytes())
        except safetensors.SafetensorError:
            verdicts[path.name] = None
    json.dump(verdicts, sys.stdout)


if __name__ == "__main__":
    {"write": write, "judge": judge}[sys.argv[1]](Path(sys.argv[2]))
