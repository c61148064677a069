"""The models that the tools are compared on. Each is a folder that is alone in its parent."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
from numpy.typing import NDArray

PUBLISHED = {"smol-base": "HuggingFaceTB/SmolLM2-135M", "smol": "HuggingFaceTB/SmolLM2-135M-Instruct"}
WEIGHTS = "model.safetensors"
QUANTISED = "model.gguf"
Bits: TypeAlias = NDArray[np.uint16]


def build(top: Path) -> dict[str, Path]:
    """Fetch or generate whatever is not under top yet."""
    models = {name: top / name / name for name in [*PUBLISHED, "step-0", "step-1", "transposed", "q8_0"]}
    for name, repo in PUBLISHED.items():
        if not (models[name] / WEIGHTS).exists():
            mstore = ["mstore", "--store", str(top / "downloads")]
            filters = [f"--include={glob}" for glob in ("*.safetensors", "*.json", "*.txt")]
            subprocess.run([*mstore, "import", f"hf://{repo}", name, *filters, "--exclude=*/*"], check=True, stdout=2)
            subprocess.run([*mstore, "checkout", name, str(models[name])], check=True, stdout=2)
    if not (models["step-1"] / WEIGHTS).exists():
        write_steps(models["smol"], [models["step-0"], models["step-1"]])
    if not (models["transposed"] / WEIGHTS).exists():
        write_transposed(read(models["smol"]), models["transposed"])
    if not (models["q8_0"] / QUANTISED).exists():
        write_q8_0(read(models["smol"]), models["q8_0"])
    return models


def read(model: Path) -> dict[str, Bits]:
    """Return a BF16 model's tensors as their bits, since NumPy has no such dtype."""
    data = (model / WEIGHTS).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    values = np.frombuffer(data, "<u2", offset=start)
    return {name: values[t["data_offsets"][0] // 2 : t["data_offsets"][1] // 2].reshape(t["shape"]) for name, t in header.items()}


def write_transposed(tensors: dict[str, Bits], folder: Path) -> None:
    """Write the matrices of linear layers by columns, as Flax keeps them."""
    tensors = {name: t.T if "proj" in name else t for name, t in tensors.items()}
    header, offset = {}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [offset, offset + tensor.nbytes]}
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(len(text).to_bytes(8, "little") + text + b"".join(t.tobytes() for t in tensors.values()))


def write_q8_0(tensors: dict[str, Bits], folder: Path) -> None:
    """Quantise the matrices with llama.cpp's own Python package."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(folder / QUANTISED, "llama")
    for name, bits in tensors.items():
        values = (bits.astype("<u4") << 16).view("<f4")
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_steps(start: Path, steps: list[Path]) -> None:
    """Let F32 weights drift, and export them as BF16. As in a real run, a step changes about 1.2% of the values."""
    data = (start / WEIGHTS).read_bytes()
    header = data[: 8 + int.from_bytes(data[:8], "little")]
    random = np.random.default_rng(0)
    bits = np.frombuffer(data, "<u2", offset=len(header)).astype("<u4") << 16
    weights = (bits | random.integers(1 << 15, size=bits.size, dtype="<u4") << 1).view("<f4")
    for step in steps:
        weights = weights + 2.2e-6 * random.standard_normal(weights.size, dtype="<f4")
        shutil.copytree(start, step, dirs_exist_ok=True, ignore=shutil.ignore_patterns(WEIGHTS))
        (step / WEIGHTS).write_bytes(header + ((weights.view("<u4") + 0x8000) >> 16).astype("<u2").tobytes())
