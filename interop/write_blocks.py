"""Write a seeded model into FOLDER/source, and a copy that ggml quantised into a folder for each type.

Usage: write_blocks.py write FOLDER

install.sh puts ggml's library into this Python's lib folder.
"""
import ctypes
import sys
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
SHAPES = [(704, 768), (256, 1024), (256, 512)]  # the first has two chunks

Floats: TypeAlias = NDArray[np.float32]

ggml = ctypes.CDLL(f"{sys.prefix}/lib/libggml-base.so")
ggml.ggml_quantize_chunk.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]


def quantise(values: Floats, kind: gguf.GGMLQuantizationType, importance: Floats | None) -> NDArray[np.uint8]:
    rows, cols = values.shape
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.zeros((rows, cols // elements * size), np.uint8)
    weights = None if importance is None else importance.ctypes.data
    ggml.ggml_quantize_chunk(int(kind), values.ctypes.data, blocks.ctypes.data, 0, rows, cols, weights)
    return blocks


def write_copy(folder: Path, matrices: list[Floats], name: str, importance: Floats | None) -> None:
    folder.mkdir()
    kind, writer = gguf.GGMLQuantizationType[name], gguf.GGUFWriter(folder / "model.gguf", "llama")
    for i, values in enumerate(matrices):
        writer.add_tensor(f"blk.{i}.weight", quantise(values, kind, importance), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    folder, rng = Path(sys.argv[2]), np.random.default_rng(1)
    matrices = [rng.normal(0, 0.05, shape).astype(np.float32) for shape in SHAPES]
    (folder / "source").mkdir()
    save_file({f"layers.{i}.weight": w for i, w in enumerate(matrices)}, folder / "source/model.safetensors")

    # One matrix goes through F16, as when a converted model is quantised.
    matrices[0] = matrices[0].astype(np.float16).astype(np.float32)
    importance = rng.lognormal(size=max(cols for _, cols in SHAPES)).astype(np.float32)
    for name in TYPES:
        write_copy(folder / name, matrices, name, None)
        write_copy(folder / f"{name}-importance", matrices, name, importance)


if __name__ == "__main__":
    main()
