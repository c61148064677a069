"""Write a seeded ONNX model into FOLDER/source, and a copy that ONNX Runtime quantised into a folder for each kind.

Usage: write_onnx_int8.py write FOLDER
"""
import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TOKENS, WIDTH, HIDDEN = 1000, 384, 1536

# The weights' type, whether each channel has a scale, and whether the codes keep to 7 bits.
KINDS = {
    "int8-tensor": ("QInt8", False, False),
    "int8-channel": ("QInt8", True, False),
    "int8-channel-reduced": ("QInt8", True, True),
    "uint8-tensor": ("QUInt8", False, False),
    "uint8-channel": ("QUInt8", True, False),
    "uint8-tensor-reduced": ("QUInt8", False, True),
}


def model() -> onnx.ModelProto:
    """Return an embedding and two layers, named as PyTorch's exporter would."""
    rng = np.random.default_rng(2)
    shapes = {"embed.weight": (TOKENS, WIDTH), "onnx::MatMul_17": (WIDTH, HIDDEN), "onnx::MatMul_18": (HIDDEN, WIDTH)}
    weights = [numpy_helper.from_array(rng.normal(0, 0.05, s).astype(np.float32), name) for name, s in shapes.items()]
    nodes = [
        helper.make_node("Gather", ["embed.weight", "ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "onnx::MatMul_17"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "onnx::MatMul_18"], ["out"]),
    ]
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["n"])
    out = helper.make_tensor_value_info("out", TensorProto.FLOAT, ["n", WIDTH])
    graph = helper.make_graph(nodes, "model", [ids], [out], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read as the library loads
    from onnxruntime.quantization import QuantType, quantize_dynamic

    folder = Path(sys.argv[2])
    source = folder / "source/model.onnx"
    source.parent.mkdir()
    onnx.save(model(), source)
    for kind, (weight_type, per_channel, reduce_range) in KINDS.items():
        (folder / kind).mkdir()
        copy = folder / kind / "model.onnx"
        quantize_dynamic(source, copy, weight_type=QuantType[weight_type], per_channel=per_channel, reduce_range=reduce_range)


if __name__ == "__main__":
    main()
