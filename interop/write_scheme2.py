"""Write the containers of scheme 2 with the real onnx, numpy, tarfile and msgpack packages.

    write_scheme2.py write DIR   one folder per case, and DIR/expected.json

Expectations come from the values in memory, never from parsing the files.
"""

import json
import shutil
import sys
import tarfile
import warnings
from pathlib import Path
from typing import Any

import ml_dtypes
import msgpack
import numpy as np
import onnx
import safetensors.torch
import torch
from onnx import helper, numpy_helper
from torch.distributed.checkpoint.state_dict_saver import save as save_distributed
from write_containers import Sets, Tensors, describe, entry

Arrays = dict[str, Any]


def every_dtype(*more: str) -> tuple[Arrays, Tensors]:
    """Arrays named after their dtypes, and what safetensors records for the same values."""
    names = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 complex64"
    arrays, tensors = {}, {}
    for name in [*names.split(), *more]:
        data = torch.randint(256, (3, 16), dtype=torch.uint8)
        arrays[name] = data.numpy().view(getattr(ml_dtypes, name, None) or name)
        tensors[name] = data.view(getattr(torch, name))
    for name, tensor in {"bool": torch.rand(5) > 0.5, "größe.0": torch.tensor(1.5)}.items():
        arrays[name], tensors[name] = tensor.numpy(), tensor
    return arrays, describe(tensors)


FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu")


def numpy_files(out: Path) -> Sets:
    arrays, tensors = every_dtype()
    square = np.arange(6, dtype="<f4").reshape(2, 3)
    arrays |= {"fortran": np.asfortranarray(square), "big": square.astype(">f4"), "empty": square[:0]}
    tensors |= {
        "fortran": entry("F32", [3, 2], square.T.tobytes()),
        "big": entry("F32_BE", [2, 3], square.astype(">f4").tobytes()),
        "empty": entry("F32", [0, 3], b""),
    }
    arrays |= {"records": np.zeros(2, "f4,i4"), "objects": np.array([{}]), "text": np.array(["a"])}
    for name, array in arrays.items():
        np.save(out / f"{name}.npy", array)
    np.savez(out / "stored.npz", **arrays)
    np.savez_compressed(out / "compressed.npz", **arrays)
    return {"arrays": tensors, "stored": tensors}


def onnx_files(out: Path) -> Sets:
    arrays, tensors = every_dtype(*FP8)
    floats = torch.randn(8, 8)
    tensors |= describe({name: floats for name in ("typed", "constant", "inner")})

    def model() -> Any:
        inner = helper.make_graph([], "branch", [], [], [numpy_helper.from_array(floats.numpy(), "inner")])
        nodes = [
            helper.make_node("Constant", [], ["constant"], value=numpy_helper.from_array(floats.numpy())),
            helper.make_node("Constant", [], ["axes"], value=numpy_helper.from_array(np.array([1]))),
            helper.make_node("If", ["bool"], ["y"], then_branch=inner),
        ]
        initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        initializers.append(helper.make_tensor("typed", onnx.TensorProto.FLOAT, [8, 8], floats.flatten().tolist()))
        initializers.append(helper.make_tensor("varints", onnx.TensorProto.INT64, [2], [1, 2]))
        return helper.make_model(helper.make_graph(nodes, "graph", [], [], initializers))

    (out / "each").mkdir()
    external = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model(), out / "inline.onnx")
    onnx.save(model(), out / "one.onnx", location="one.onnx_data", **external)
    onnx.save(model(), out / "each/model.onnx", all_tensors_to_one_file=False, **external)
    return dict.fromkeys(["inline", "one", "each/model"], tensors)


def flax_files(out: Path) -> Sets:
    """flax itself needs JAX, so this gives msgpack the values that flax.serialization gives it."""
    arrays, tensors = every_dtype(*FP8)

    def extension(array: Any) -> Any:
        content = msgpack.packb((array.shape, array.dtype.name, array.tobytes()))
        return msgpack.ExtType(1, content)

    large = torch.randn(300, 300)
    state = {"params": arrays, "large": large.numpy(), "step": 70_000, "rate": 0.1, "name": None}
    (out / "flax_model.msgpack").write_bytes(msgpack.packb(state, default=extension))
    return {"flax_model": {f"params.{name}": t for name, t in tensors.items()} | describe({"large": large})}


def tar_files(out: Path) -> Sets:
    state = {"layers.0.weight": torch.randn(40, 40), "bias": torch.randn(3).bfloat16()}
    members = out / "members"
    save_distributed(state, checkpoint_id=members / "sharded/model_weights")
    (members / "torch").mkdir()
    (members / "safetensors").mkdir()
    torch.save(state, members / "torch/model_weights.ckpt")
    safetensors.torch.save_file(state, members / "safetensors" / ("long" * 20 + ".safetensors"))
    formats = {"ustar": tarfile.USTAR_FORMAT, "pax": tarfile.PAX_FORMAT, "gnu": tarfile.GNU_FORMAT}
    for folder in members.iterdir():
        (folder / "model_config.yaml").write_text("layers: 1\n")
        for name, number in formats.items():
            with tarfile.open(out / f"{folder.name}-{name}.nemo", "w", format=number) as archive:
                archive.add(folder, "step-" + "1" * 40 if folder.name == "safetensors" else ".")
    shutil.rmtree(members)
    return {path.stem: describe(state) for path in out.iterdir()}


def write(root: Path) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    expected: dict[str, Sets] = {}
    for case in (numpy_files, onnx_files, flax_files, tar_files):
        out = root / case.__name__
        out.mkdir()
        expected[case.__name__] = case(out)
    (root / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    {"write": write}[sys.argv[1]](Path(sys.argv[2]))
