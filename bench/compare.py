"""Compare mstore with other tools: compare.py FOLDER [RUNS]. It prints Markdown, and draws FOLDER/compare.svg."""

import filecmp
import os
import statistics
import sys
import tempfile
from pathlib import Path

import inputs
from matplotlib import rcParams
from matplotlib.figure import Figure
from tools import TOOLS, Cost, Result, Trial, size_of

CASES = {
    "A lone model": (None, "smol-base"),
    "A fine-tune, given its base": ("smol-base", "smol"),
    "A training step, given the one before": ("step-0", "step-1"),
    "A transposed copy, given its source": ("smol", "transposed"),
    "A Q8_0 copy, given its source": ("smol", "q8_0"),
}


def trial(tool: str, base: Path | None, model: Path, top: Path) -> Result:
    with tempfile.TemporaryDirectory(dir=top) as scratch:
        work, out = Path(scratch, "work"), Path(scratch, "out")
        work.mkdir()
        out.mkdir()
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
        result = TOOLS[tool](Trial(base, model, work, out))
        names = os.listdir(model)
        if result.size is not None and filecmp.cmpfiles(model, out, names, shallow=False)[0] != names:
            sys.exit(f"{tool} did not give {model} back")
        return result


def median(costs: list[Cost]) -> Cost:
    wall, cpu = statistics.median(c.wall for c in costs), statistics.median(c.cpu for c in costs)
    return Cost(wall, cpu, max(c.memory for c in costs))


def measure(base: Path | None, model: Path, top: Path, runs: int) -> dict[str, Result]:
    """Take turns among the tools, so that a slow minute of the machine hits them all."""
    rounds = [{tool: trial(tool, base, model, top) for tool in TOOLS} for _ in range(runs)]
    results = {}
    for tool in TOOLS:
        restores = [cost for r in rounds if (cost := r[tool].restore)]
        store = median([r[tool].store for r in rounds])
        results[tool] = Result(rounds[0][tool].size, store, median(restores) if restores else None)
    return results


def print_table(title: str, size: int, results: dict[str, Result]) -> None:
    def cells(c: Cost | None) -> str:
        return f"{c.wall:.2f} | {c.cpu:.2f} | {c.memory / 2**20:.0f}" if c else "| |"

    print(f"| {title} ({size / 1e6:.0f} MB) | Bytes | Store or send, s | CPU, s | MiB | Restore, s | CPU, s | MiB |")
    print("| --- |" + " ---: |" * 7)
    for tool, r in results.items():
        print(f"| {tool} | {f'{r.size / size:.2%}' if r.size else ''} | {cells(r.store)} | {cells(r.restore)} |")
    print(flush=True)


def draw(path: Path, cases: dict[str, tuple[int, dict[str, Result]]]) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mstore", "font.size": 9, "font.family": "sans-serif"})
    figure = Figure(figsize=(10, 2.1 * len(cases)), layout="constrained")
    for row, (title, (size, results)) in zip(figure.subfigures(len(cases)), cases.items(), strict=True):
        row.suptitle(title, x=0.01, ha="left", weight="bold")
        rivals = {tool: r for tool, r in results.items() if tool not in ("cp", "SHA-256")}
        panels = {
            "% of the model (less is better)": {t: 100 * r.size / size for t, r in rivals.items() if r.size},
            "Store or send, MB/s": {t: size / 1e6 / r.store.wall for t, r in rivals.items()},
            "Restore, MB/s": {t: size / 1e6 / r.restore.wall for t, r in rivals.items() if r.restore},
        }
        for axes, (label, values) in zip(row.subplots(1, len(panels)), panels.items(), strict=True):
            colours = ["#2563eb" if tool.startswith("mstore") else "#b8bec9" for tool in values]
            axes.bar_label(axes.barh(list(values), list(values.values()), color=colours), fmt=short, padding=3)
            axes.set(title=label, xticks=[], ylim=(len(rivals) - 0.5, -0.5), xmargin=0.15, frame_on=False)
            axes.tick_params(length=0)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def short(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def main() -> None:
    top, runs = Path(sys.argv[1]).absolute(), int(sys.argv[2]) if len(sys.argv) > 2 else 3
    models, cases = inputs.build(top), {}
    for title, (base, name) in CASES.items():
        cases[title] = size_of(models[name]), measure(models[base] if base else None, models[name], top, runs)
        print_table(title, *cases[title])
    draw(top / "compare.svg", cases)


if __name__ == "__main__":
    main()
