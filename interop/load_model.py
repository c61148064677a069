"""Loads models with transformers, for the tests and the benchmark of mount.

For each folder on standard input it prints the SHA-256 of the logits for a
fixed input, and the seconds and the CPU seconds that took. Weights are mapped
lazily, so the forward pass is part of loading them.
"""

import gc
import hashlib
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def logits_digest(folder: str) -> str:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        logits = model(torch.tensor([tokenizer.encode("hello") * 4])).logits
    return hashlib.sha256(logits.float().numpy().tobytes()).hexdigest()


for line in sys.stdin:
    wall, cpu = time.perf_counter(), time.process_time()
    digest = logits_digest(line.rstrip("\n"))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    gc.collect()  # which unmaps the files
    print(digest, wall, cpu, flush=True)
