"""Writes a small Llama with random weights as DIR/model-F16.gguf, which llama.cpp and ollama can run."""

import sys
from pathlib import Path

import gguf
import numpy as np

WIDTH, HIDDEN, LAYERS, HEADS = 256, 1024, 2, 4


def write(path: Path) -> None:
    tokens = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    kinds = [gguf.TokenType.UNKNOWN] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256
    words = [f"\u2581w{i}" for i in range(4096 - len(tokens))]
    tokens, kinds = tokens + words, kinds + [gguf.TokenType.NORMAL] * len(words)

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_size_label("4M")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(kinds)

    matrices = {"token_embd": (len(tokens), WIDTH), "output": (len(tokens), WIDTH)}
    norms = ["output_norm"]
    for i in range(LAYERS):
        matrices |= {f"blk.{i}.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
        matrices |= {f"blk.{i}.ffn_{name}": (HIDDEN, WIDTH) for name in ("gate", "up")}
        matrices[f"blk.{i}.ffn_down"] = (WIDTH, HIDDEN)
        norms += [f"blk.{i}.attn_norm", f"blk.{i}.ffn_norm"]
    random = np.random.default_rng(1)
    for name, shape in matrices.items():
        writer.add_tensor(name + ".weight", random.normal(0, 0.02, shape).astype(np.float16))
    for name in norms:
        writer.add_tensor(name + ".weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(Path(sys.argv[2]) / "model-F16.gguf")
