"""Trains a tiny model with the callback from docs/guides/trainer.md.

Given a checkpoint, it resumes from that, and must arrive at the first run's weights.
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from to_mstore import ToMstore

STEPS = 6


def main(resume: str | None = None) -> None:
    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        vocab_size=500,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    rows = torch.randint(500, (2 * STEPS, 16))
    out = "out-resumed" if resume else "out"
    transformers.Trainer(
        model=transformers.LlamaForCausalLM(config),
        args=transformers.TrainingArguments(
            output_dir=out,
            max_steps=STEPS,
            per_device_train_batch_size=2,
            learning_rate=1e-4,
            logging_steps=2,
            save_steps=1,
            save_total_limit=1,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        callbacks=[ToMstore("team/run")],
    ).train(resume_from_checkpoint=resume)

    last = f"checkpoint-{STEPS}"
    assert [folder.name for folder in Path(out).glob("checkpoint-*")] == [last]
    subprocess.run(["mstore", "verify", "team/run", f"./{out}/{last}"], check=True)
    listing = subprocess.check_output(["mstore", "ls", "team/run", "--json"])
    stored = {tag: v for v in json.loads(listing)["versions"] for tag in v["tags"]}
    for step in range(1, STEPS + 1):
        assert ("loss" in stored[f"step-{step}"].get("labels", {})) == (step >= 2)
    weights = [Path(run, last, "model.safetensors") for run in ("out", out)]
    assert weights[0].read_bytes() == weights[1].read_bytes()


if __name__ == "__main__":
    main(*sys.argv[1:])
