"""Write a seeded model into FOLDER/source, and a copy that PyTorch quantised into a folder for each kind.

Usage: write_scaled.py write FOLDER
"""
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

Quantiser = Callable[[Tensor], dict[str, Tensor]]
Spread = Callable[[Tensor], Tensor]


def tiles(w: Tensor, height: int, width: int, reduce: Callable[..., Tensor] = torch.amax) -> tuple[Tensor, Spread]:
    """Return one number for each tile, and a function that spreads such numbers over the matrix."""
    height, width = height or w.shape[0], width or w.shape[1]
    padded = torch.nn.functional.pad(w, (0, -w.shape[1] % width, 0, -w.shape[0] % height))
    each = reduce(padded.reshape(-1, height, padded.shape[1] // width, width), (1, 3))
    return each, lambda s: s.repeat_interleave(height, 0).repeat_interleave(width, 1)[:w.shape[0], :w.shape[1]]


def symmetric(dtype: torch.dtype, top: float, height: int, width: int, wide: bool = False, multiply: bool = False) -> Quantiser:
    def make(w: Tensor) -> dict[str, Tensor]:
        w = w.float() if wide else w
        peak, spread = tiles(w.abs(), height, width)
        q = w * spread(1 / (peak / top)) if multiply else w / spread(peak / top)
        q = q.clamp(-top, top) if dtype.is_floating_point else q.round().clamp(-128, 127)
        return {"weight": q.to(dtype), "weight_scale": peak / top}
    return make


def zero_point(w: Tensor) -> dict[str, Tensor]:
    (high, _), (low, _) = tiles(w.clamp(min=0), 1, 0), tiles(w.clamp(max=0), 1, 0, torch.amin)
    scale = (high - low) / 255
    zero = (-128 - low / scale).clamp(-128, 127).round()
    codes = (w / scale + zero).clamp(-128, 127).round()
    return {"weight": codes.to(torch.int8), "weight_scale": scale, "weight_zero_point": zero.to(torch.int8)}


def packed_int4(w: Tensor) -> dict[str, Tensor]:
    peak, spread = tiles(w.abs(), 1, 32)
    codes = (w / spread(peak / 7.5)).round().clamp(-8, 7) + 8
    return {"weight_packed": words(codes), "weight_scale": peak / 7.5}


def nvfp4(w: Tensor) -> dict[str, Tensor]:
    """E2M1 codes in groups of 16, with E4M3 scales under one global scale."""
    w = w.float()
    peak, spread = tiles(w.abs(), 1, 16)
    overall = 448 * 6 / peak.max()
    scale = (peak / 6 * overall).to(torch.float8_e4m3fn)
    size = (w / spread(scale.float() / overall)).abs()
    borders = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    down, up = torch.bucketize(size, borders), torch.bucketize(size, borders, right=True)
    codes = torch.where(down % 2 == 0, down, up) + 8 * w.signbit()
    return {"weight_packed": words(codes).view(torch.uint8), "weight_scale": scale, "weight_global_scale": overall[None]}


def words(codes: Tensor, order: Iterable[int] = range(8)) -> Tensor:
    """Pack each 8 codes of a row into a word."""
    codes = codes.to(torch.uint8).reshape(len(codes), -1, 8)[..., list(order)].flatten(1)
    return (codes[:, ::2] | codes[:, 1::2] << 4).contiguous().view(torch.int32)


def grouped_int4(layout: str) -> Quantiser:
    """Plain rounding with zero points, in the layout of GPTQ or of AWQ."""
    def make(w: Tensor) -> dict[str, Tensor]:
        w = w.float()
        (high, spread), (low, _) = tiles(w, 1, 32), tiles(w, 1, 32, torch.amin)
        scale = ((high - low) / 15).half()
        zero = (-low / scale).round().clamp(1, 15)
        codes = ((w / spread(scale)).round() + spread(zero)).clamp(0, 15)
        if layout == "gptq":
            groups = torch.arange(w.shape[1], dtype=torch.int32) // 32
            return {"qweight": words(codes).T, "qzeros": words(zero.T - 1), "scales": scale.T, "g_idx": groups}
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        return {"qweight": words(codes.T, order), "qzeros": words(zero.T, order), "scales": scale.T}
    return make


KINDS: dict[str, Quantiser] = {
    "fp8-cast": lambda w: {"weight": w.to(torch.float8_e4m3fn)},
    "fp8-tensor": symmetric(torch.float8_e4m3fn, 448, 0, 0, wide=True, multiply=True),
    "fp8-row": symmetric(torch.float8_e4m3fn, 448, 1, 0),
    "fp8-tile": symmetric(torch.float8_e4m3fn, 448, 32, 32, wide=True),
    "e5m2-row": symmetric(torch.float8_e5m2, 57344, 1, 0, wide=True),
    "e4m3fnuz-row": symmetric(torch.float8_e4m3fnuz, 240, 1, 0),
    "e5m2fnuz-tensor": symmetric(torch.float8_e5m2fnuz, 57344, 0, 0, wide=True),
    "int8-row": symmetric(torch.int8, 127, 1, 0, wide=True),
    "int8-column": symmetric(torch.int8, 127.5, 0, 1),
    "int8-group": symmetric(torch.int8, 128, 1, 48),
    "int8-zero-point": zero_point,
    "int4-packed": packed_int4,
    "nvfp4": nvfp4,
    "gptq-layout": grouped_int4("gptq"),
    "awq-layout": grouped_int4("awq"),
}

if __name__ == "__main__":
    torch.manual_seed(15)
    weights = [(torch.randn(shape) * 0.05).bfloat16() for shape in ((1000, 1120), (600, 640), (512, 512))]
    KINDS["source"] = lambda w: {"weight": w}
    for kind, make in KINDS.items():
        tensors = {f"layer{i}.{k}": v.contiguous() for i, w in enumerate(weights) for k, v in make(w).items()}
        tensors["norm.weight"] = torch.linspace(0.5, 1.5, 4096).bfloat16()
        (Path(sys.argv[2]) / kind).mkdir()
        save_file(tensors, Path(sys.argv[2]) / kind / "model.safetensors")
