"""Writes pairs of tensors in every dtype that diff --values reads.

Usage: write_values.py DIR

DIR/a.safetensors and DIR/b.safetensors hold torch's dtypes, and DIR/a.gguf and
DIR/b.gguf the quantised ones. What numpy makes of each pair goes to stdout, as JSON.
"""

import json
import sys
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
import numpy.typing as npt
import torch
from safetensors.torch import save_file

Values: TypeAlias = npt.NDArray[np.float64]
Figures = dict[str, dict[str, float]]

FLOATS = ["bfloat16", "float16", "float32", "float64"]
BYTES = [
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "int8",
    "uint8",
]
INTEGERS = ["bool", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
QUANTISED = [
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
]


def figures(a: Values, b: Values) -> dict[str, float]:
    changed = (a != b) & ~(np.isnan(a) & np.isnan(b))
    finite = np.isfinite(a) & np.isfinite(b)
    delta = b[finite] - a[finite]
    return {
        "compared": a.size,
        "changed": int(changed.sum()),
        "non_finite": int((changed & ~finite).sum()),
        "max_change": float(np.abs(delta).max()),
        "delta_norm": float(np.linalg.norm(delta)),
        "base_norm": float(np.linalg.norm(a[np.isfinite(a)])),
    }


def write_safetensors(folder: Path) -> Figures:
    torch.manual_seed(1)
    pairs: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
    for first in FLOATS:
        for second in FLOATS:
            x = torch.randn(1100, 511, dtype=torch.float64)  # two chunks
            y = x + 1e-3 * torch.randn_like(x)
            pairs[f"{first}-{second}"] = (
                x.to(getattr(torch, first)),
                y.to(getattr(torch, second)),
            )
    for name in BYTES:
        every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
        pairs[name] = (every, torch.randn(256))
        pairs[name + "-exact"] = (every.clone(), every.double())
        pairs[name + "-exact"][1][3] += 1
    for name in INTEGERS:
        both = torch.randint(0 if name[0] == "u" else -3, 4, (2, 999))
        first_ints, second_ints = (10_000 * both).to(getattr(torch, name))
        pairs[name] = (first_ints.clone(), second_ints.clone())
    for side, file in enumerate(["a.safetensors", "b.safetensors"]):
        save_file({name: pair[side] for name, pair in pairs.items()}, folder / file)
    return {name: figures(a.double().numpy(), b.double().numpy()) for name, (a, b) in pairs.items()}


def write_gguf(folder: Path) -> Figures:
    rng = np.random.default_rng(1)
    writers = [gguf.GGUFWriter(folder / f, "llama") for f in ["a.gguf", "b.gguf"]]
    found: Figures = {}
    for name in QUANTISED:
        kind = gguf.GGMLQuantizationType[name]
        block, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (1100, 512 // block * size), dtype=np.uint8)
        exact = gguf.dequantize(blocks, kind)
        # One value apart from the library's own reading, so that any other shows.
        moved = exact.copy()
        moved[-1, -1] = 0.5
        writers[0].add_tensor(name, blocks, raw_dtype=kind)
        writers[1].add_tensor(name, moved)
        found[name] = figures(exact.astype(np.float64), moved.astype(np.float64))
    for writer in writers:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return found


def main() -> None:
    folder = Path(sys.argv[1])
    with np.errstate(invalid="ignore"):
        found = {"safetensors": write_safetensors(folder), "gguf": write_gguf(folder)}
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
