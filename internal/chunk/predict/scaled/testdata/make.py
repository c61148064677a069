"""Write the frozen inputs: one seeded matrix, and what real quantisers make of it.

Needs torch, safetensors, bitsandbytes, mlx and onnxruntime. Run it in this folder, with ORT_DISABLE_TELEMETRY=1.
"""
import sys

import mlx.core as mx
import numpy as np
import torch
from bitsandbytes.functional import int8_vectorwise_quant, quantize_4bit
from onnx import TensorProto
from onnxruntime.quantization.quant_utils import quantize_data
from safetensors.torch import save_file
from torch import Tensor

sys.path.insert(0, "../../../../../interop")
from write_scaled import KINDS, Quantiser


def bnb4(kind: str, block: int, nested: bool) -> Quantiser:
    def make(w: Tensor) -> dict[str, Tensor]:
        codes, state = quantize_4bit(w, blocksize=block, quant_type=kind, compress_statistics=nested)
        return {"weight": codes} | {"weight." + k: v for k, v in state.as_dict(packed=True).items() if "map" not in k}
    return make


def llm_int8(w: Tensor) -> dict[str, Tensor]:
    codes, peaks, _ = int8_vectorwise_quant(w.half())
    return {"weight": codes, "SCB": peaks}


def mlx(bits: int, group: int) -> Quantiser:
    def make(w: Tensor) -> dict[str, Tensor]:
        dtype = {torch.bfloat16: mx.bfloat16, torch.float16: mx.float16, torch.float32: mx.float32}[w.dtype]
        codes, scales, biases = mx.quantize(mx.array(w.float().numpy()).astype(dtype), group_size=group, bits=bits)
        scales, biases = (torch.from_numpy(np.array(a.astype(mx.float32))).to(w.dtype) for a in (scales, biases))
        return {"weight": torch.from_numpy(np.array(codes)), "scales": scales, "biases": biases}
    return make


def mlx_micro(mode: str) -> Quantiser:
    def make(w: Tensor) -> dict[str, Tensor]:
        codes, scales = mx.quantize(mx.array(w.float().numpy()).astype(mx.bfloat16), mode=mode)
        return {"weight": torch.from_numpy(np.array(codes)), "scales": torch.from_numpy(np.array(scales))}
    return make


def onnx(signed: bool, per_channel: bool) -> Quantiser:
    def make(w: Tensor) -> dict[str, Tensor]:
        w = w.float().numpy()
        parts = [quantize_data(p, TensorProto.INT8 if signed else TensorProto.UINT8, signed) for p in (w if per_channel else [w.ravel()])]
        zeros, scales, codes = (torch.from_numpy(np.stack(column)) for column in zip(*parts))
        return {"weight_quantized": codes.reshape(w.shape).T, "weight_scale": scales.squeeze(), "weight_zero_point": zeros.squeeze()}
    return make


KINDS = KINDS | {
    "nf4": bnb4("nf4", 64, False), "nf4-nested": bnb4("nf4", 64, True), "fp4-128": bnb4("fp4", 128, False), "llm-int8": llm_int8,
    "mlx2-32": mlx(2, 32), "mlx3-64": mlx(3, 64), "mlx4-64": mlx(4, 64), "mlx5-32": mlx(5, 32), "mlx6-128": mlx(6, 128), "mlx8-64": mlx(8, 64),
    "mlx-mxfp4": mlx_micro("mxfp4"), "mlx-mxfp8": mlx_micro("mxfp8"), "mlx-nvfp4": mlx_micro("nvfp4"),
    "onnx-i8-tensor": onnx(True, False), "onnx-u8-tensor": onnx(False, False),
    "onnx-i8-channel": onnx(True, True), "onnx-u8-channel": onnx(False, True),
}

if __name__ == "__main__":
    torch.manual_seed(15)
    w = (torch.randn(48, 128) * (0.02 + 0.05 * torch.rand(48, 1))).bfloat16()
    tensors = {"source.weight": w} | {f"{kind}.{k}": v for kind, make in KINDS.items() for k, v in make(w).items()}
    save_file({k: v.contiguous().clone() for k, v in tensors.items()}, "made.safetensors")
