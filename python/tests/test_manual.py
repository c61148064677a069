import re
from pathlib import Path


def test_the_examples_run(script):
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    process = script("".join(re.findall(r"^```python\n(.*?)^```$", manual, re.MULTILINE | re.DOTALL)))
    out, err = process.communicate(timeout=300)
    assert (process.returncode, err) == (0, "")
    assert """b'{"width": 512}'""" in out
