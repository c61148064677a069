"""Prints blocks.txt: what ggml makes of the seeded values of data_test.go, in each type.

Usage: quantise.py LIBGGML_BASE_SO
"""

import ctypes
import sys

import gguf
import numpy as np

TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
COUNT = 1024


def seeded(seed: int, count: int) -> list[float]:
    values = []
    for _ in range(count):
        total = 0
        for _ in range(4):
            seed = (seed * 1664525 + 1013904223) % 2**32
            total += seed >> 12
        values.append((total - 2**21) / 2**24)
    return values


def main() -> None:
    values = np.array(seeded(1, COUNT), np.float32)
    values[32:64] = 0
    values[64:96] = np.abs(values[64:96])
    values[100], values[110] = -0.125, 0.125
    values[256:512] /= 64
    values = values.astype(np.float16).astype(np.float32)
    importance = np.exp(32 * np.array(seeded(2, COUNT), np.float32))

    ggml = ctypes.CDLL(sys.argv[1])
    ggml.ggml_quantize_chunk.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    for name in TYPES.split():
        number = gguf.GGMLQuantizationType[name]
        elements, size = gguf.GGML_QUANT_SIZES[number]
        for label, matrix in (("plain", None), ("importance", importance.ctypes.data)):
            blocks = np.zeros(COUNT // elements * size, np.uint8)
            ggml.ggml_quantize_chunk(int(number), values.ctypes.data, blocks.ctypes.data, 0, 1, COUNT, matrix)
            print(name, label, blocks.tobytes().hex())


if __name__ == "__main__":
    main()
