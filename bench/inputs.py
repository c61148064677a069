"""The models that the tools are compared on. Each is a folder that is alone in its parent."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

PUBLISHED = {"smol-base": "HuggingFaceTB/SmolLM2-135M", "smol": "HuggingFaceTB/SmolLM2-135M-Instruct"}
WEIGHTS = "model.safetensors"


def build(top: Path) -> dict[str, Path]:
    """Fetch or generate whatever is not under top yet."""
    models = {name: top / name / name for name in [*PUBLISHED, "step-0", "step-1"]}
    for name, repo in PUBLISHED.items():
        if not (models[name] / WEIGHTS).exists():
            mstore = ["mstore", "--store", str(top / "downloads")]
            filters = [f"--include={glob}" for glob in ("*.safetensors", "*.json", "*.txt")]
            subprocess.run([*mstore, "import", f"hf://{repo}", name, *filters, "--exclude=*/*"], check=True, stdout=2)
            subprocess.run([*mstore, "checkout", name, str(models[name])], check=True, stdout=2)
    if not (models["step-1"] / WEIGHTS).exists():
        write_steps(models["smol"], [models["step-0"], models["step-1"]])
    return models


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
