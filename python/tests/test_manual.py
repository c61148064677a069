import re
from pathlib import Path

import pytest


def examples(page):
    manual = (Path(__file__).parents[2] / "docs" / page).read_text()
    return "".join(re.findall(r"^```python\n(.*?)^```$", manual, re.MULTILINE | re.DOTALL))


def test_the_examples_run(script):
    process = script(examples("python.md"))
    out, err = process.communicate(timeout=300)
    assert (process.returncode, err) == (0, "")
    assert """b'{"width": 512}'""" in out


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_examples_of_the_integrations_run(capsys):
    names = {}
    exec(examples("python-integrations.md"), names)  # noqa: S102 - in this process, which has the libraries imported
    names["store"].close()
    assert capsys.readouterr().out == """b'{"width": 512}'\n['team/model:v1/config.json']\n"""
